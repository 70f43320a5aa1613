package engine

import (
	"errors"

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
	s.queue.count.delivered.Add(s.settle(from, items))
	if report := s.queue.engine.Delivered; report != nil {
		report(s.queue.id, items)
	}
}

// Reject implements batcher.Store.
func (s loopStore) Reject(from batcher.Place, items []queue.Item) error {
	if _, err := s.submitMove(from, s.queue.deadLog(), items); err != nil {
		return err
	}
	s.queue.count.rejected.Add(s.settle(from, items))
	return nil
}

// Defer implements batcher.Store.
func (s loopStore) Defer(from, to batcher.Place, items []queue.Item) (batcher.Log, error) {
	target, err := s.deferredLog(to)
	if err != nil {
		return nil, err
	}
	// Whoever counts the waiting items must not find these in both logs.
	s.deferred.moveMu.Lock()
	defer s.deferred.moveMu.Unlock()
	if s.queue.engine.shared != nil {
		// Appends are not fenced, so a node that may have lost the lease must not begin one.
		if _, err := s.backlogAt(from).Settle(nil, false); errors.Is(err, queue.ErrLeaseLost) {
			s.cursorSaved(err)
			return nil, err
		}
	}
	err = target.receive(items, func() (queue.Mark, error) { return s.submitMove(from, target.log, items) })
	if err != nil {
		return nil, err
	}
	s.settle(from, items)
	return target, nil
}

// submitMove stores items in another log, and returns the place of the first. On
// one machine the same durable step takes them out of their own.
func (s loopStore) submitMove(from batcher.Place, to queue.Log, items []queue.Item) (queue.Mark, error) {
	source := s.sub.log
	if from != batcher.MainLog {
		source = s.deferred.get(from).log
	}
	return queue.Submit(s.queue.engine.Backend, queue.Write{
		Appends:  []queue.Append{{Log: to, Blocks: queue.Encode(items)}},
		Reserved: true, Source: source, Settled: queue.Spans(items),
	}).Wait()
}

// settle returns how many of the items still waited.
func (s loopStore) settle(from batcher.Place, items []queue.Item) uint64 {
	settled, err := s.backlogAt(from).Settle(queue.Spans(items), from != batcher.MainLog)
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
