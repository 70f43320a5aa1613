package websub

import (
	"context"
	"errors"

	"github.com/bulkhub/bulkhub/queue"
)

// latestPushes keeps each topic's latest content after it is delivered, if it
// was pushed: unlike fetched content, it cannot be had again for a resend. It
// has a log of its own, or it would pin other topics' updates. holder.sweeping guards it.
type latestPushes struct {
	log    queue.Log
	cursor *queue.Cursor
	spans  map[string]queue.Span // by topic
}

func openLatestPushes(log queue.Log) (*latestPushes, error) {
	cursor, err := log.Cursor()
	if err != nil {
		return nil, err
	}
	l := &latestPushes{log: log, cursor: cursor, spans: map[string]queue.Span{}}
	for it, err := range queue.Items(log, 0) {
		if err != nil {
			return nil, err
		}
		topic := topicOf(it.Meta)
		l.drop(topic) // A crash may have left two.
		l.spans[topic] = queue.Span{From: it.At, To: it.End()}
	}
	return l, nil
}

// drop reports whether the topic had content.
func (l *latestPushes) drop(topic string) bool {
	span, found := l.spans[topic]
	l.cursor.Settle(span)
	delete(l.spans, topic)
	return found
}

// get returns nil if the topic has no content.
func (l *latestPushes) get(topic string) (*queue.Item, error) {
	span, found := l.spans[topic]
	if !found {
		return nil, nil
	}
	for it, err := range queue.Items(l.log, span.From.Items) {
		if err != nil || it.At != span.From {
			return nil, err
		}
		return &it, nil
	}
	return nil, nil
}

// latestCopy is a push on its way into the log.
type latestCopy struct {
	topic  string
	amount queue.Mark
	commit queue.Commit
}

// latestLimit leaves most of a small disk or stream to new pushes, which alone can replace the latest ones.
func (h *holder) latestLimit() int64 {
	if spaces := queue.Spaces(h.backend); len(spaces) > 0 && spaces[0].Total > 0 {
		return min(maxLatest, spaces[0].Total/latestShare)
	}
	return maxLatest
}

// keepLatest copies the pushes that a sweep is about to settle, and drops the content that they replace.
func (h *holder) keepLatest(s *sweep) {
	l, dropped := h.latest, false
	for _, t := range s.unwanted {
		dropped = l.drop(t.name) || dropped
	}
	var copies []latestCopy
	var err error
	room := h.latestLimit() - l.log.Size()
	for topic, u := range s.newest {
		dropped = l.drop(topic) || dropped
		if u.fetched || u.size() > room {
			continue
		}
		room -= u.size()
		err = errors.Join(err, h.contents.use(h.closing, u, func(it *queue.Item) {
			copies = append(copies, latestCopy{topic, u.To.Sub(u.From), l.log.Append(queue.Encode([]queue.Item{*it}))})
		}))
	}
	for _, c := range copies {
		at, appendErr := c.commit.Wait()
		if appendErr == nil {
			l.spans[c.topic] = queue.Span{From: at, To: at.Add(c.amount)}
		}
		err = errors.Join(err, appendErr)
	}
	if dropped {
		err = errors.Join(err, l.log.SaveCursor(l.cursor, true))
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		h.warnStore.Do(func() { h.logger.Warn("cannot keep a WebSub topic's latest push for a resend", "error", err) })
	}
}
