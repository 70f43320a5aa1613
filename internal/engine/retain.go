package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// retainedSuffix names the log of a queue's delivered items. Like the dead
// letters, it belongs to the first subqueue, and every worker appends to it.
const retainedSuffix = queue.RetainedSuffix

func (q *Queue) retainedLog() (queue.Log, error) { return q.Subqueues()[0].sideLog(retainedSuffix) }

// openRetainedLog returns nil for a queue that has never retained anything.
func (q *Queue) openRetainedLog() queue.Log {
	first := q.Subqueues()[0]
	first.sideMu.Lock()
	defer first.sideMu.Unlock()
	return first.side[retainedSuffix]
}

// retain stores copies of items that have just been delivered, if the queue has
// `retain`. It is called before they are settled, so that a crash cannot leave
// one delivered but not retained. Where there is no room, delivery goes on without.
func (w *worker) retain(items []queue.Item) {
	if len(items) == 0 || !w.retains() {
		return
	}
	now := time.Now()
	err := w.queue.appendRetained(w.retention.blocksFor(items, now))
	if err != nil && w.retention.warnedAt < now.Add(-time.Minute).UnixNano() {
		w.retention.warnedAt = now.UnixNano()
		w.logger.Warn("cannot retain delivered items, so they cannot be resent", "error", err)
	}
}

func (w *worker) retains() bool {
	storage, _ := w.queue.settings()
	return storage.Retain > 0
}

// retainedBlocks encodes items as they are retained. It changes the slice.
func retainedBlocks(items []queue.Item, delivered time.Time) []*queue.Block {
	queue.EditMeta(items, func(m *queue.Meta) {
		m.Delivered = delivered.UnixNano()
		m.Queued, m.Attempts, m.Deferral = 0, 0, nil
	})
	return compressAll(queue.Encode(items))
}

// appendRetained stores blocks. If nearly full storage refuses them, the oldest retained items give way.
func (q *Queue) appendRetained(blocks []*queue.Block) error {
	const nearlyFull = 64 << 20
	log, err := q.retainedLog()
	if err != nil {
		return err
	}
	_, err = log.Append(blocks).Wait()
	if err == nil {
		return nil
	}
	var size int64
	for _, b := range blocks {
		size += int64(len(b.Payload))
	}
	space := q.spaceAmong(queue.Spaces(q.engine.Backend))
	if space != nil && space.Free < nearlyFull && q.ReleaseRetained(context.Background(), size) {
		_, err = log.Append(blocks).Wait()
	}
	return err
}

// compressAll compresses blocks side by side. Retained items stay, so storage would
// compress them anyway, but one block after another while the next batch waits.
func compressAll(blocks []*queue.Block) []*queue.Block {
	var others sync.WaitGroup
	for i := 1; i < len(blocks); i++ {
		others.Go(func() { blocks[i] = blocks[i].Compressed() })
	}
	blocks[0] = blocks[0].Compressed()
	others.Wait()
	return blocks
}

// withRetained lends the retained items' backlog, whose cursor belongs to the worker of the first subqueue.
func (w *worker) withRetained(use func(*queue.Backlog) error) error {
	log, err := w.queue.retainedLog()
	if err != nil {
		return err
	}
	w.retainedMu.Lock()
	defer w.retainedMu.Unlock()
	retained, err := queue.OpenBacklog(log, queue.BacklogEvents{Damaged: func(lost queue.Mark) {
		w.logger.Warn("retained items were lost to damage on disk", "items", lost.Items)
	}})
	if err != nil {
		return err
	}
	defer retained.Close()
	return use(retained)
}

// ReleaseRetained deletes the oldest retained items until so many bytes of
// storage are given back, or none is left. It reports whether it deleted any.
func (q *Queue) ReleaseRetained(ctx context.Context, bytes int64) bool {
	log := q.openRetainedLog()
	if log == nil || log.Size() == 0 || !holdsItems(log) {
		return false
	}
	r, err := q.Subqueues()[0].call(ctx, command{Op: opRelease, Bytes: uint64(max(bytes, 1))})
	q.warn("cannot delete retained items to make room", err)
	return r.Count > 0
}

func (w *worker) releaseRetained(ctx context.Context, bytes uint64) (released uint64, _ error) {
	log, err := w.queue.retainedLog()
	if err != nil {
		return 0, err
	}
	// Storage comes back a segment at a time, so small steps would only cost more syncs.
	step := queue.Mark{Items: 8 * page.Items, Bytes: min(max(bytes, uint64(log.Size())/32), 4*page.Bytes)}
	err = w.withRetained(func(retained *queue.Backlog) error {
		var items []queue.Item
		for freed := uint64(0); freed < bytes && ctx.Err() == nil; {
			items, err = retained.Peek(items, queue.Mark{}, step)
			if err != nil || len(items) == 0 {
				return err
			}
			before := log.Size()
			settled, err := retained.Settle(queue.Spans(items), true)
			released += settled.Items
			if err != nil {
				return err
			}
			freed += uint64(max(0, before-log.Size()))
		}
		return ctx.Err()
	})
	return released, err
}

// expireRetained deletes a page of the items that were delivered before a time.
// It returns the delivery time of the oldest item that may be left, or 0 if none is.
func (w *worker) expireRetained(before int64) (oldest int64, err error) {
	err = w.withRetained(func(retained *queue.Backlog) error {
		items, err := retained.Peek(nil, queue.Mark{}, page)
		if err != nil || len(items) == 0 {
			return err
		}
		expired := items
		oldest = deliveredAt(&items[len(items)-1])
		if i := slices.IndexFunc(items, func(it queue.Item) bool { return deliveredAt(&it) >= before }); i >= 0 {
			expired, oldest = items[:i], deliveredAt(&items[i])
		}
		if len(expired) > 0 {
			_, err = retained.Settle(queue.Spans(expired), false)
		}
		return err
	})
	return oldest, err
}

func deliveredAt(it *queue.Item) int64 {
	if it.Meta == nil || it.Meta.Delivered == 0 {
		return max(it.Time, 1)
	}
	return it.Meta.Delivered
}
