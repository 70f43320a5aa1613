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

// Delivered implements batcher.Store.
func (s loopStore) Delivered(from batcher.Place, items []queue.Item) {
	s.retain(items)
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
	letters := queue.Append{Log: s.queue.deadLog(), Blocks: queue.Encode(items)}
	settled, err := s.move(from, queue.Spans(items), letters, func() error {
		_, err := appendReserved(s.queue.engine.Backend, letters)
		return err
	})
	s.queue.count.rejected.Add(settled)
	return err
}

// Defer implements batcher.Store.
func (s loopStore) Defer(from, to batcher.Place, items []queue.Item) (batcher.Log, error) {
	return s.Split(from, to, nil, items)
}

// Split implements batcher.Splitter.
func (s loopStore) Split(from, to batcher.Place, delivered, deferred []queue.Item) (batcher.Log, error) {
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
	s.retain(delivered)

	// Whoever counts the waiting items must not find these in both logs.
	s.deferred.moveMu.Lock()
	defer s.deferred.moveMu.Unlock()
	deferred = s.withoutDropped(from, deferred)
	spans := joinSpans(queue.Spans(delivered), queue.Spans(deferred))
	if len(deferred) == 0 {
		s.countDelivered(delivered, s.settle(from, spans))
		return target, nil
	}
	copies := queue.Append{Log: target.log, Blocks: queue.Encode(deferred)}
	settled, err := s.move(from, spans, copies, func() error { return target.receive(s.queue.engine.Backend, copies) })
	if err != nil {
		return nil, err
	}
	s.countDelivered(delivered, settled-min(settled, uint64(len(deferred))))
	return target, nil
}

// withoutDropped leaves out the items that drop_oldest took while they were being sent.
func (s loopStore) withoutDropped(from batcher.Place, items []queue.Item) []queue.Item {
	if storage, _ := s.queue.settings(); !storage.DropOldest {
		return items
	}
	log := s.sub.log
	if from != batcher.MainLog {
		log = s.deferred.get(from).log
	}
	cursor, err := log.Cursor()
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

// move stores items in another log, settles spans in the log that they come from, and returns how many
// items of the spans still waited. On one machine that is one durable step. In a cluster,
// appendFirst stores the items, and the cursor is saved afterwards.
func (s loopStore) move(
	from batcher.Place, spans []queue.Span, to queue.Append, appendFirst func() error,
) (uint64, error) {
	if s.queue.engine.shared != nil {
		if err := appendFirst(); err != nil {
			return 0, err
		}
		return s.settle(from, spans), nil
	}
	settled, err := s.backlogAt(from).Move(s.queue.engine.Backend, spans, to)
	if settled.Items == 0 {
		return 0, err
	}
	s.cursorSaved(err) // The items have moved, so it is not the write that failed.
	return settled.Items, nil
}

// appendReserved stores items that only move, and returns the place of the first.
func appendReserved(backend queue.Backend, to queue.Append) (queue.Mark, error) {
	return queue.Submit(backend, queue.Write{Appends: []queue.Append{to}, Reserved: true}).Wait()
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
