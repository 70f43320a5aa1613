package websub

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// sweep is what one look at the holder's memory found to store or delete.
type sweep struct {
	settled  []queue.Span
	progress []shardProgress
	ended    []endedLease
	unwanted []*topic
}

type shardProgress struct {
	shard int
	progress
}

type endedLease struct {
	*subscriber
	lease *subscription
}

// keepSweeping sweeps whenever there is cause, and once more at the end.
func (h *holder) keepSweeping(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	var unsettled []queue.Span
	for last := false; !last; {
		select {
		case <-tick.C:
		case <-ctx.Done():
			last = true
		}
		s := h.survey(time.Now())
		if s == nil {
			continue
		}
		s.settled = append(s.settled, unsettled[:min(1, len(unsettled))]...) // One is enough to have the cursor saved again.
		err := h.saveProgress(s)
		if unsettled = nil; err != nil {
			unsettled = s.settled
		}
		unlessStopping := func(write func() error) error {
			if ctx.Err() != nil {
				return nil
			}
			return write()
		}
		err = errors.Join(err,
			together(s.ended, func(e endedLease) error {
				return unlessStopping(func() error { return h.replace(e.subscriber, nil, e.lease) })
			}),
			together(s.unwanted, func(t *topic) error { return unlessStopping(func() error { return h.forget(t) }) }))
		if err != nil {
			h.storeFailed(err)
			h.mu.Lock()
			for _, p := range s.progress {
				h.unsaved[p.shard] = true
			}
			h.sweepSoon()
			h.mu.Unlock()
		}
	}
}

// survey returns nil if no sweep is due.
func (h *holder) survey(now time.Time) *sweep {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Before(h.sweepAt) {
		return nil
	}
	s := new(sweep)
	nextSweep := time.Hour
	if h.shed(crowded, now) {
		nextSweep = keepFetched
	}
	h.sweepAt = now.Add(nextSweep)
	for _, t := range h.topics {
		needed := uint64(math.MaxUint64)
		for sub := range t.subscribers {
			needed = min(needed, sub.next)
			switch lease := sub.subscription; {
			case lease == nil:
			case !lease.Expires.After(now):
				s.ended = append(s.ended, endedLease{sub, lease})
			case lease.Expires.Before(h.sweepAt):
				h.sweepAt = lease.Expires
			}
		}
		kept := t.from(needed)
		for _, u := range t.updates[:len(t.updates)-len(kept)] {
			s.settled = append(s.settled, u.Span)
		}
		if t.updates = kept; len(kept) == 0 {
			t.updates = nil
		}
		if len(t.subscribers) == 0 {
			s.unwanted = append(s.unwanted, t)
		}
	}
	for shard, unsaved := range h.unsaved {
		if !unsaved {
			continue
		}
		p := progress{UpTo: h.indexed.Items, Behind: map[string]uint64{}}
		for id, sub := range h.subscribers[shard] {
			if len(sub.waiting()) > 0 {
				p.Behind[id] = sub.next
			}
		}
		s.progress, h.unsaved[shard] = append(s.progress, shardProgress{shard, p}), false
	}
	return s
}

// shed lets fetched updates expire early while they, or the log, take more than
// limit: otherwise one dead subscriber would stop the hub for all. Each topic
// keeps an equal share and always its newest, so every subscriber still gets the
// present content. Pushed updates do not replace each other, and all stay.
// It reports whether the limit was passed.
func (h *holder) shed(limit int64, now time.Time) bool {
	type load struct {
		*topic
		weight int64
	}
	var loads []load
	var total int64
	for _, t := range h.topics {
		l := load{topic: t}
		for _, u := range t.updates {
			if !u.fetched {
				break
			}
			l.weight += u.weight()
		}
		if l.weight > 0 {
			loads, total = append(loads, l), total+l.weight
		}
	}
	size := max(total, h.log.Size())
	if size <= limit {
		return false
	}
	limit = total * limit / size
	slices.SortFunc(loads, func(a, b load) int { return cmp.Compare(a.weight, b.weight) })
	for i, l := range loads {
		var to uint64
		for _, u := range l.updates[:len(l.updates)-1] {
			if l.weight <= max(0, limit)/int64(len(loads)-i) || now.Sub(time.Unix(0, u.time)) < keepFetched {
				break
			}
			l.weight, to = l.weight-u.weight(), u.number()+1
		}
		limit -= l.weight
		for s := range l.subscribers {
			h.skip(s, to, "expired")
		}
	}
	return true
}

// saveProgress saves the cursor first, which fails on a node that has lost the
// lease: its progress would speak for subscribers that it does not know.
func (h *holder) saveProgress(s *sweep) error {
	if len(s.settled)+len(s.progress) == 0 {
		return nil
	}
	slices.SortFunc(s.settled, func(a, b queue.Span) int { return cmp.Compare(a.From.Items, b.From.Items) })
	if _, err := h.backlog.Settle(s.settled, false); err != nil {
		return err
	}
	return together(s.progress, func(p shardProgress) error { return save(h, progressKey+strconv.Itoa(p.shard), &p.progress) })
}

// forget drops a topic, unless it has found a subscriber meanwhile.
func (h *holder) forget(t *topic) error {
	t.write.Lock()
	defer t.write.Unlock()
	h.mu.Lock()
	unwanted, stored := len(t.subscribers) == 0, t.state != fetchState{}
	h.mu.Unlock()
	if !unwanted {
		return nil
	}
	if stored {
		if err := save[fetchState](h, topicKey+idOf(t.name), nil); err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	t.state = fetchState{}
	t.cancelFetch()
	if len(t.subscribers)+len(t.updates) == 0 {
		delete(h.topics, t.name)
	}
	return nil
}
