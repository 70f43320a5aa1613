package engine

import (
	"context"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Skip makes a dead letter of the first item, which must have failed, and returns it.
// If only is not nil, the first item must have that id.
func (s *Subqueue) Skip(ctx context.Context, only *queue.ID) (queue.Item, error) {
	r, err := s.call(ctx, command{Op: opSkip, Only: only})
	if err != nil {
		return queue.Item{}, err
	}
	return *r.Item, nil
}

func (w *worker) skipOnly(only *queue.ID) (*queue.Item, error) {
	// A job holds this for as long as it runs. It may be about to move the same item.
	if !w.areaMu[waitingArea].TryLock() {
		return nil, fault.New(fault.Conflict, "another command is taking items out of %s; try again after it", w.sub.name)
	}
	defer w.areaMu[waitingArea].Unlock()
	resume := w.pause()
	defer resume()
	item, err := w.skip(only)
	return &item, err
}

// Pop removes and returns the first item of a subqueue that is not sending.
func (s *Subqueue) Pop(ctx context.Context) (queue.Item, error) {
	r, err := s.call(ctx, command{Op: opPop})
	if err != nil {
		return queue.Item{}, err
	}
	s.queue.engine.resize(s.queue)
	return *r.Item, nil
}

// Clear removes every waiting item of a subqueue that is not sending, and
// returns how many. Dead letters stay, and keep an orphan in being.
func (s *Subqueue) Clear(ctx context.Context) (uint64, error) {
	defer s.queue.engine.resize(s.queue)
	r, err := s.call(ctx, command{Op: opClear})
	return r.Count, err
}

// whileStopped runs do exclusively, but only in a subqueue that is stopped or orphaned.
func (w *worker) whileStopped(ctx context.Context, do func() error) error {
	if w.queue.Configured() && w.Mode() != queue.Stopped {
		return fault.New(fault.Conflict, "%s is running; stop it first with `hubctl stop %[1]s`", w.sub.name)
	}
	return w.exclusively(ctx, waitingArea, do)
}

// eachWaitingBacklog calls use for the backlogs of the waiting items, the deferred ones first.
func (w *worker) eachWaitingBacklog(use func(*queue.Backlog) error) error {
	backlogs, err := w.backlogs()
	if err != nil {
		return err
	}
	for _, backlog := range backlogs {
		if err := use(backlog); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) pop(ctx context.Context) (popped *queue.Item, err error) {
	popFrom := func(b *queue.Backlog) error {
		if popped != nil {
			return nil
		}
		first, err := b.Peek(nil, queue.Mark{}, queue.Mark{Items: 1})
		if err != nil || len(first) == 0 {
			return err
		}
		// It has left the queue even if the cursor cannot be saved, so the operator must see it.
		removed, _ := w.remove(b, "popped", queue.Spans(first))
		if removed == 0 {
			return fault.New(fault.Conflict, "the first item of %s was dropped meanwhile; try again", w.sub.name)
		}
		popped = &first[0]
		return nil
	}
	err = w.whileStopped(ctx, func() error { return w.eachWaitingBacklog(popFrom) })
	if err == nil && popped == nil {
		err = fault.New(fault.NotFound, "%s is empty", w.sub.name)
	}
	return popped, err
}

func (w *worker) clear(ctx context.Context) (cleared uint64, err error) {
	clearOne := func(b *queue.Backlog) error {
		removed, err := w.remove(b, "cleared", []queue.Span{{To: b.End()}})
		cleared += removed
		return err
	}
	err = w.whileStopped(ctx, func() error { return w.eachWaitingBacklog(clearOne) })
	return cleared, err
}

func (w *worker) remove(from *queue.Backlog, how string, spans []queue.Span) (uint64, error) {
	removed, err := from.Settle(spans, true)
	w.queue.count.removed.Add(removed.Items)
	w.logger.Info("an operator removed items", "how", how, "items", removed.Items, "error", err)
	return removed.Items, err
}
