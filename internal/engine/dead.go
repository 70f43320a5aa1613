package engine

import (
	"bytes"
	"context"
	"iter"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// DeadLetters are the items that a queue's destination has rejected.
type DeadLetters struct{ queue *Queue }

// Dead returns the queue's dead letters.
func (q *Queue) Dead() DeadLetters { return DeadLetters{q} }

// Items yields the dead letters, oldest first, each with its Meta.Rejection.
func (d DeadLetters) Items(ctx context.Context) iter.Seq2[queue.Item, error] {
	return itemsOf(ctx, d.queue.deadLog())
}

// Replay puts dead letters back at the end of the queue, with their ids, and
// returns how many. nil means all. An unknown id changes nothing.
func (d DeadLetters) Replay(ctx context.Context, ids []queue.ID) (uint64, error) {
	r, err := d.queue.Subqueues()[0].call(ctx, command{Op: opReplay, IDs: ids})
	return r.Count, err
}

// Purge deletes dead letters, which it takes as Replay does.
func (d DeadLetters) Purge(ctx context.Context, ids []queue.ID) (uint64, error) {
	defer d.queue.engine.resize(d.queue)
	r, err := d.queue.Subqueues()[0].call(ctx, command{Op: opPurge, IDs: ids})
	return r.Count, err
}

// withDead lends the dead letters' backlog, whose cursor belongs to the worker of the first subqueue.
func (w *worker) withDead(use func(*queue.Backlog) error) error {
	w.deadMu.Lock()
	defer w.deadMu.Unlock()
	dead, err := queue.OpenBacklog(w.queue.deadLog(), queue.BacklogEvents{Damaged: func(lost queue.Mark) {
		w.queue.count.damaged.Add(lost.Items)
		w.logger.Error("dead letters were lost to damage on disk", "items", lost.Items)
	}})
	if err != nil {
		return err
	}
	defer dead.Close()
	return use(dead)
}

// takeDead takes dead letters out, and with replay stores them in the queue first.
func (w *worker) takeDead(ctx context.Context, ids []queue.ID, replay bool) (n uint64, err error) {
	err = w.withDead(func(dead *queue.Backlog) error {
		if ids == nil && replay {
			n, err = transfer(ctx, dead, w.replay)
			return err
		}
		spans := []queue.Span{{To: dead.End()}}
		if ids != nil {
			items, err := w.findDead(ctx, ids)
			if err == nil && replay {
				err = w.replay(items)
			}
			if err != nil {
				return err
			}
			spans = queue.Spans(items)
		}
		settled, err := dead.Settle(spans, true)
		n = settled.Items
		return err
	})
	w.logger.Info("an operator took dead letters out", "replayed", replay, "items", n, "error", err)
	return n, err
}

func (w *worker) findDead(ctx context.Context, ids []queue.ID) (items []queue.Item, err error) {
	found := make(map[queue.ID]bool, len(ids))
	for _, id := range ids {
		found[id] = false
	}
	for it, err := range w.queue.Dead().Items(ctx) {
		if err != nil {
			return nil, err
		}
		if _, wanted := found[it.ID]; wanted {
			found[it.ID] = true
			it.Data = bytes.Clone(it.Data) // Or each would keep its whole block in memory.
			items = append(items, it)
		}
	}
	for _, id := range ids {
		if !found[id] {
			return nil, fault.New(fault.NotFound, "%s has no dead letter %s; `hubctl dead list %[1]s` lists them",
				w.queue.id, id)
		}
	}
	return items, nil
}

func (w *worker) replay(items []queue.Item) error {
	return w.queue.engine.Requeue(w.queue.id, items, Replayed)
}
