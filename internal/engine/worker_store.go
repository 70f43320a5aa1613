package engine

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// loopStore is a worker as its loop's batcher.Store.
type loopStore struct{ *worker }

// Log implements batcher.Store.
func (s loopStore) Log(place batcher.Place) (batcher.Log, error) {
	if place == batcher.MainLog {
		return s.Backlog, nil
	}
	log, err := s.existingDeferredLog(place)
	if log == nil {
		return nil, err
	}
	return log, nil
}

// backlogAt returns the backlog that the loop has read items from.
func (s loopStore) backlogAt(place batcher.Place) *queue.Backlog {
	if place == batcher.MainLog {
		return s.Backlog
	}
	return s.deferred.get(place).Backlog
}

// logAt returns the log of that backlog.
func (s loopStore) logAt(place batcher.Place) queue.Log {
	if place == batcher.MainLog {
		return s.sub.log
	}
	return s.deferred.get(place).log
}

// Delivered implements batcher.Store.
func (s loopStore) Delivered(from batcher.Place, items []queue.Item) {
	s.retain(items)
	s.settleDelivered(from, items)
}

func (s loopStore) settleDelivered(from batcher.Place, items []queue.Item) {
	s.countDelivered(items, s.settle(from, queue.Spans(items)))
}

func (s loopStore) countDelivered(items []queue.Item, settled uint64) {
	s.queue.count.delivered.Add(settled)
	if report := s.queue.engine.Delivered; report != nil && len(items) > 0 {
		report(s.queue.id, items)
	}
}

// Reject implements batcher.Store.
func (s loopStore) Reject(from batcher.Place, items []queue.Item) error {
	dead, err := s.queue.openDeadLog()
	if err != nil {
		return err
	}
	spans := queue.Spans(items)
	if _, err := s.submitMove(from, spans, dead, queue.Encode(items)); err != nil {
		return err
	}
	s.queue.count.rejected.Add(s.settle(from, spans))
	return nil
}

// Defer implements batcher.Store.
func (s loopStore) Defer(from, to batcher.Place, items []queue.Item) (batcher.Log, error) {
	return s.settleAndDefer(from, to, nil, items)
}

// Split implements batcher.Splitter.
func (s loopStore) Split(from, to batcher.Place, delivered, deferred []queue.Item) (batcher.Log, error) {
	s.retain(delivered)
	log, err := s.settleAndDefer(from, to, delivered, deferred)
	if err != nil {
		s.settleDelivered(from, delivered)
	}
	return log, err
}

// settleAndDefer settles both lists in one step, and stores the second in a deferred log.
// After an error it has settled nothing.
func (s loopStore) settleAndDefer(from, to batcher.Place, delivered, deferred []queue.Item) (batcher.Log, error) {
	target, err := s.deferredLog(to)
	if err != nil {
		return nil, err
	}
	if s.queue.engine.shared != nil {
		// Appends are not fenced, so a node that may have lost the lease must not begin one.
		if _, err := s.backlogAt(from).Settle(nil, false); errors.Is(err, queue.ErrLeaseLost) {
			s.cursorSaved(err)
			return nil, err
		}
	}

	// Whoever counts the waiting items must not find these in both logs.
	s.deferred.moveMu.Lock()
	defer s.deferred.moveMu.Unlock()
	deferred = s.withoutDropped(from, deferred)
	spans := joinSpans(queue.Spans(delivered), queue.Spans(deferred))
	if len(deferred) == 0 {
		s.countDelivered(delivered, s.settle(from, spans))
		return target, nil
	}
	blocks := queue.Encode(deferred)
	err = target.receive(blocks, func() (queue.Mark, error) { return s.submitMove(from, spans, target.log, blocks) })
	if err != nil {
		return nil, err
	}
	settled := s.settle(from, spans)
	s.countDelivered(delivered, settled-min(settled, uint64(len(deferred))))
	return target, nil
}

// withoutDropped leaves out the items that drop_oldest took while they were being sent.
func (s loopStore) withoutDropped(from batcher.Place, items []queue.Item) []queue.Item {
	if storage, _ := s.queue.settings(); !storage.DropOldest {
		return items
	}
	cursor, err := s.logAt(from).Cursor()
	if err != nil { // To keep them is safe.
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), func(it queue.Item) bool {
		return cursor.Covers(it.At.Items, it.At.Items+1)
	})
}

// dropBetweenMoves is drop at a moment when no item is on its way to a deferred log.
func (w *worker) dropBetweenMoves(dead bool, bytes uint64) error {
	w.deferred.moveMu.Lock()
	defer w.deferred.moveMu.Unlock()
	return w.drop(dead, bytes)
}

// joinSpans returns the spans of both lists in order, with those that touch made one.
func joinSpans(a, b []queue.Span) []queue.Span {
	all := append(a, b...)
	slices.SortFunc(all, func(x, y queue.Span) int { return cmp.Compare(x.From.Items, y.From.Items) })
	joined := all[:0]
	for _, span := range all {
		if n := len(joined); n > 0 && joined[n-1].To == span.From {
			joined[n-1].To = span.To
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}

// submitMove stores blocks in another log, and returns the place of their first item. On
// one machine the same durable step settles the spans in the log that they come from.
func (s loopStore) submitMove(
	from batcher.Place, spans []queue.Span, to queue.Log, blocks []*queue.Block,
) (queue.Mark, error) {
	return queue.Submit(s.queue.engine.Backend, queue.Write{
		Appends:  []queue.Append{{Log: to, Blocks: blocks}},
		Reserved: true, Source: s.logAt(from), Settled: spans,
	}).Wait()
}

// settle returns how many items of the spans still waited.
func (s loopStore) settle(from batcher.Place, spans []queue.Span) uint64 {
	settled, err := s.backlogAt(from).Settle(spans, from != batcher.MainLog)
	s.cursorSaved(err)
	return settled.Items
}

// cursorSaved deals with the result of saving a cursor.
func (w *worker) cursorSaved(err error) {
	if errors.Is(err, queue.ErrLeaseLost) { // Another node may be sending already.
		w.stopForGood()
	} else if err != nil {
		w.warnCursor.Do(func() {
			w.logger.Warn("cannot save the cursor; a restart would send items again", "error", err)
		})
	}
}

// Gone implements batcher.Store.
func (s loopStore) Gone(cause batcher.Outcome, revision string) { s.stopAsGone(cause, revision) }
