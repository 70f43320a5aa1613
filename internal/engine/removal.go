package engine

import (
	"context"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// halted returns nil once it is safe to take the first items out from under the loop.
func (h *holder) halted() error {
	if h.queue.Config() != nil && h.Mode() != queue.Stopped {
		return fault.New(fault.Conflict, "%s is running; stop it first with `hubctl stop %[1]s`", h.sub.name)
	}
	<-h.loop.Land(stopGrace)
	return nil
}

func (h *holder) pop() (*queue.Item, error) {
	h.commandMu.Lock()
	defer h.commandMu.Unlock()
	if err := h.halted(); err != nil {
		return nil, err
	}
	first, err := h.Peek(nil, queue.Mark{}, queue.Mark{Items: 1})
	if err != nil {
		return nil, err
	}
	if len(first) == 0 {
		return nil, fault.New(fault.NotFound, "%s is empty", h.sub.name)
	}
	// It has left the queue even if the cursor cannot be saved, so the operator must see it.
	removed, _ := h.remove("popped", queue.Spans(first))
	if removed == 0 {
		return nil, fault.New(fault.Conflict, "the first item of %s was dropped meanwhile; try again", h.sub.name)
	}
	return &first[0], nil
}

func (h *holder) clear() (uint64, error) {
	h.commandMu.Lock()
	defer h.commandMu.Unlock()
	if err := h.halted(); err != nil {
		return 0, err
	}
	return h.remove("cleared", []queue.Span{{To: h.End()}})
}

func (h *holder) remove(how string, spans []queue.Span) (uint64, error) {
	removed, err := h.Settle(spans, true)
	h.queue.count.removed.Add(removed.Items)
	h.logger.Info("an operator removed items", "how", how, "items", removed.Items, "error", err)
	return removed.Items, err
}

// move pauses the loop, so that no item is both sent and moved.
func (h *holder) move(ctx context.Context, target string) (moved uint64, err error) {
	to, err := h.queue.engine.Queue(target)
	if err != nil {
		return 0, err
	}
	h.commandMu.Lock()
	defer h.commandMu.Unlock()
	h.pause(true)
	defer h.pause(false)
	<-h.loop.Land(stopGrace)

	moved, err = transfer(ctx, h.Backlog, func(items []queue.Item) error {
		config := to.Config()
		if config == nil {
			return to.errOrphaned()
		}
		for i := range items {
			if err := Accepts(config, &items[i]); err != nil {
				return err
			}
		}
		return Publish(items, to)
	})
	h.queue.count.removed.Add(moved)
	h.logger.Info("an operator moved items", "to", target, "items", moved, "error", err)
	return moved, err
}

func (h *holder) pause(paused bool) {
	h.mu.Lock()
	h.paused = paused
	h.mu.Unlock()
	h.order()
}

// transfer hands what waits now to store, a page at a time, and settles each
// page after store has made it durable elsewhere.
func transfer(ctx context.Context, from *queue.Backlog, store func([]queue.Item) error) (moved uint64, err error) {
	var items []queue.Item
	for end := from.End().Items; err == nil; err = ctx.Err() {
		if items, err = from.Peek(items, queue.Mark{}, page); err != nil {
			break
		}
		items = slices.DeleteFunc(items, func(it queue.Item) bool { return it.At.Items >= end })
		if len(items) == 0 {
			_, err = from.Settle(nil, true)
			break
		}
		if err = store(items); err != nil {
			break
		}
		settled, err := from.Settle(queue.Spans(items), false)
		if moved += settled.Items; err != nil {
			return moved, err
		}
	}
	return moved, err
}

// drop removes about so many bytes of the first items, or of the first dead letters.
func (h *holder) drop(dead bool, bytes uint64) error {
	from := func(b *queue.Backlog) error {
		items, err := b.Peek(nil, queue.Mark{}, queue.Mark{Items: page.Items, Bytes: bytes})
		if err != nil {
			return err
		}
		dropped, err := b.Settle(queue.Spans(items), true)
		if !dead { // A dead letter is already counted as rejected.
			h.queue.count.dropped.Add(dropped.Items)
		}
		h.warnDrop.Do(func() {
			h.logger.Warn("the queue is at its max_size and drops its oldest items", "dead_letters", dead, "dropped", h.queue.count.dropped.Load())
		})
		return err
	}
	if dead {
		return h.withDead(from)
	}
	return from(h.Backlog)
}
