package engine

import (
	"context"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// page bounds the items that a command holds in memory at once.
var page = queue.Mark{Items: 8192, Bytes: 2 << 20}

// Pop removes and returns the first item of a subqueue that is not sending.
func (s *Subqueue) Pop(ctx context.Context) (queue.Item, error) {
	r, err := s.call(ctx, command{Op: opPop})
	if err != nil {
		return queue.Item{}, err
	}
	s.queue.engine.resize(s.queue)
	return *r.Item, nil
}

// Clear removes every item of a subqueue that is not sending, and returns how
// many. An orphan whose last items go is removed, with its dead letters.
func (s *Subqueue) Clear(ctx context.Context) (uint64, error) {
	q := s.queue
	r, err := s.call(ctx, command{Op: opClear})
	if err == nil && q.orphaned() && !slices.ContainsFunc(q.Subqueues(), (*Subqueue).hasWaiting) {
		_, err = q.Dead().Purge(ctx, nil)
	}
	return r.Count, err
}

// MoveTo moves the waiting items into another queue, with their ids, and returns how many.
func (q *Queue) MoveTo(ctx context.Context, to *Queue) (moved uint64, err error) {
	if to == q {
		return 0, fault.New(fault.Invalid, "cannot move %s into itself", q.id)
	}
	if !to.Configured() {
		return 0, to.errOrphaned()
	}
	defer q.engine.resize(q)
	for _, sub := range q.Subqueues() {
		r, err := sub.call(ctx, command{Op: opMove, To: to.id})
		if err != nil && !sub.exists() { // It was empty, and has gone meanwhile.
			continue
		}
		moved += r.Count
		if err != nil {
			return moved, err
		}
	}
	return moved, nil
}

// requireStopped returns nil once it is safe to take the first items out from under the loop.
func (w *worker) requireStopped() error {
	if w.queue.Configured() && w.Mode() != queue.Stopped {
		return fault.New(fault.Conflict, "%s is running; stop it first with `hubctl stop %[1]s`", w.sub.name)
	}
	w.awaitBatch()
	return nil
}

func (w *worker) pop() (*queue.Item, error) {
	w.waitingMu.Lock()
	defer w.waitingMu.Unlock()
	if err := w.requireStopped(); err != nil {
		return nil, err
	}
	first, err := w.Peek(nil, queue.Mark{}, queue.Mark{Items: 1})
	if err != nil {
		return nil, err
	}
	if len(first) == 0 {
		return nil, fault.New(fault.NotFound, "%s is empty", w.sub.name)
	}
	// It has left the queue even if the cursor cannot be saved, so the operator must see it.
	removed, _ := w.remove("popped", queue.Spans(first))
	if removed == 0 {
		return nil, fault.New(fault.Conflict, "the first item of %s was dropped meanwhile; try again", w.sub.name)
	}
	return &first[0], nil
}

func (w *worker) clear() (uint64, error) {
	w.waitingMu.Lock()
	defer w.waitingMu.Unlock()
	if err := w.requireStopped(); err != nil {
		return 0, err
	}
	return w.remove("cleared", []queue.Span{{To: w.End()}})
}

func (w *worker) remove(how string, spans []queue.Span) (uint64, error) {
	removed, err := w.Settle(spans, true)
	w.queue.count.removed.Add(removed.Items)
	w.logger.Info("an operator removed items", "how", how, "items", removed.Items, "error", err)
	return removed.Items, err
}

// move pauses the loop, so that no item is both sent and moved.
func (w *worker) move(ctx context.Context, to string) (uint64, error) {
	w.waitingMu.Lock()
	defer w.waitingMu.Unlock()
	w.setPaused(true)
	defer w.setPaused(false)
	w.awaitBatch()

	moved, err := transfer(ctx, w.Backlog, func(items []queue.Item) error {
		return w.queue.engine.Requeue(to, items, Moved)
	})
	w.queue.count.removed.Add(moved)
	w.logger.Info("an operator moved items", "to", to, "items", moved, "error", err)
	return moved, err
}

// transfer gives what waits now to store, a page at a time, and settles each
// page after store has made it durable elsewhere.
func transfer(ctx context.Context, from *queue.Backlog, store func([]queue.Item) error) (moved uint64, err error) {
	var items []queue.Item
	end := from.End().Items
	for ctx.Err() == nil {
		items, err = from.Peek(items, queue.Mark{}, page)
		if err != nil {
			return moved, err
		}
		items = slices.DeleteFunc(items, func(it queue.Item) bool { return it.At.Items >= end })
		if len(items) == 0 {
			_, err = from.Settle(nil, true) // This syncs the cursor.
			return moved, err
		}
		if err := store(items); err != nil {
			return moved, err
		}
		settled, err := from.Settle(queue.Spans(items), false)
		moved += settled.Items
		if err != nil {
			return moved, err
		}
	}
	return moved, ctx.Err()
}
