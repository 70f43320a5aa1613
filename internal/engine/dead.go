package engine

import (
	"context"
	"iter"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// DeadLetters yields the queue's dead letters, oldest first, each with its Meta.Rejection.
func (q *Queue) DeadLetters(ctx context.Context) iter.Seq2[queue.Item, error] {
	return itemsOf(ctx, q.deadLog())
}

// Replay puts dead letters back at the end of the queue, with their ids, and
// returns how many. nil means all. An unknown id changes nothing.
func (q *Queue) Replay(ctx context.Context, ids []queue.ID) (uint64, error) {
	r, err := q.Subqueues()[0].call(ctx, command{Op: opReplay, IDs: ids})
	return r.Count, err
}

// Purge deletes dead letters, which it takes as Replay does.
func (q *Queue) Purge(ctx context.Context, ids []queue.ID) (uint64, error) {
	defer q.engine.reshape(q)
	r, err := q.Subqueues()[0].call(ctx, command{Op: opPurge, IDs: ids})
	return r.Count, err
}

// withDead lends the dead letters' backlog, whose cursor belongs to the holder of the first subqueue.
func (h *holder) withDead(use func(*queue.Backlog) error) error {
	h.deadMu.Lock()
	defer h.deadMu.Unlock()
	dead, err := queue.OpenBacklog(h.queue.deadLog(), queue.BacklogEvents{Damaged: func(lost queue.Mark) {
		h.queue.count.damaged.Add(lost.Items)
		h.logger.Error("dead letters were lost to damage on disk", "items", lost.Items)
	}})
	if err != nil {
		return err
	}
	defer dead.Close()
	return use(dead)
}

// exhume takes dead letters out, and with replay stores them in the queue first.
func (h *holder) exhume(ctx context.Context, ids []queue.ID, replay bool) (n uint64, err error) {
	err = h.withDead(func(dead *queue.Backlog) error {
		spans := []queue.Span{{To: dead.End()}}
		switch {
		case ids != nil:
			items, err := h.findDead(ctx, ids)
			if err == nil && replay {
				err = h.requeue(items)
			}
			if spans = queue.Spans(items); err != nil {
				return err
			}
		case replay:
			n, err = transfer(ctx, dead, h.requeue)
			return err
		}
		settled, err := dead.Settle(spans, true)
		n = settled.Items
		return err
	})
	h.logger.Info("an operator took dead letters out", "replayed", replay, "items", n, "error", err)
	return n, err
}

func (h *holder) findDead(ctx context.Context, ids []queue.ID) (items []queue.Item, err error) {
	found := make(map[queue.ID]bool, len(ids))
	for _, id := range ids {
		found[id] = false
	}
	for it, err := range h.queue.DeadLetters(ctx) {
		if err != nil {
			return nil, err
		}
		if _, wanted := found[it.ID]; wanted {
			found[it.ID] = true
			it.Data = append([]byte{}, it.Data...) // Or each would keep its whole block in memory.
			items = append(items, it)
		}
	}
	for _, id := range ids {
		if !found[id] {
			return nil, fault.New(fault.NotFound, "%s has no dead letter %s; `hubctl dead list %[1]s` lists them", h.queue.id, id)
		}
	}
	return items, nil
}

func (h *holder) requeue(items []queue.Item) error {
	var buried, revived *queue.Meta
	for i := range items {
		if items[i].Meta != buried {
			buried, revived = items[i].Meta, items[i].Meta.WithRejection(nil)
		}
		items[i].Meta = revived
	}
	p := Publication{replay: true}
	if err := p.Add(items, h.queue); err != nil {
		return err
	}
	return p.Commit()
}
