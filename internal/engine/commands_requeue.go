package engine

import (
	"bytes"
	"context"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// drainPatience is how long a command waits for a full queue to deliver anything, before it gives up.
const drainPatience = 2 * time.Second

// requeuer gathers items, and stores them in a queue a page at a time.
type requeuer struct {
	to     *Queue
	origin Origin
	limit  queue.Mark
	items  []queue.Item
	bytes  uint64
}

func newRequeuer(to *Queue, origin Origin) *requeuer {
	r := &requeuer{to: to, origin: origin, limit: page}
	if storage, _ := to.settings(); storage.MaxSize > 0 { // A page must fit in a small queue.
		r.limit.Bytes = min(page.Bytes, uint64(storage.MaxSize)/16)
	}
	// On a full disk, a replayed page must fit in the room that is kept from publishers.
	if space := to.spaceAmong(queue.Spaces(to.engine.Backend)); space != nil && space.Total > 0 {
		r.limit.Bytes = min(r.limit.Bytes, uint64(space.Total)/64)
	}
	return r
}

// add reports whether the page is now full.
func (r *requeuer) add(it *queue.Item) (full bool) {
	kept := *it
	kept.Data = bytes.Clone(it.Data) // Or scattered items would each keep a whole block in memory.
	r.items = append(r.items, kept)
	r.bytes += uint64(len(it.Data))
	return uint64(len(r.items)) >= r.limit.Items || r.bytes >= r.limit.Bytes
}

// flush stores the page durably, and returns how many items it had. It waits
// for room for as long as the queue goes on delivering.
func (r *requeuer) flush(ctx context.Context) (uint64, error) {
	n := uint64(len(r.items))
	if n == 0 {
		return 0, nil
	}
	for {
		settled := r.to.settledItems()
		err := r.to.engine.Requeue(r.to.id, r.items, r.origin)
		if err == nil {
			break
		}
		noRoom := fault.Is(err, fault.QueueFull) || fault.Is(err, fault.Unavailable)
		if !noRoom || !r.to.awaitSettledBeyond(ctx, settled) {
			return 0, err
		}
	}
	r.reset()
	return n, nil
}

// reset empties the page.
func (r *requeuer) reset() {
	clear(r.items)
	r.items, r.bytes = r.items[:0], 0
}

// settledItems counts the items that have ever left the queue's main logs, as far as it can read their cursors.
func (q *Queue) settledItems() (n uint64) {
	for _, sub := range q.Subqueues() {
		if cursor, err := sub.log.Cursor(); err == nil {
			n += cursor.Settled().Items
		}
	}
	return n
}

// awaitSettledBeyond reports whether settledItems passes n within drainPatience.
func (q *Queue) awaitSettledBeyond(ctx context.Context, n uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, drainPatience)
	defer cancel()
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-poll.C:
			if q.settledItems() > n {
				return true
			}
		}
	}
}

// Import stores items that have their ids and arrival times. It returns how many it stored, also after an error.
func (q *Queue) Import(ctx context.Context, items []queue.Item) (stored uint64, _ error) {
	if !q.Configured() {
		return 0, q.errOrphaned()
	}
	copies := newRequeuer(q, Imported)
	for i := range items {
		full := copies.add(&items[i])
		if !full && i < len(items)-1 {
			continue
		}
		n, err := copies.flush(ctx)
		if err != nil {
			return stored, err
		}
		stored += n
	}
	return stored, nil
}
