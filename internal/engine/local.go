package engine

import (
	"context"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// QueueOf returns the id of the queue that a log belongs to, or "" if it belongs to none.
func QueueOf(log string) string {
	id, _ := ownerOf(log)
	return id
}

// Share returns this node's share of the queue's status, and calls no other
// node: its own counters, and the subqueues that it holds. What belongs to the
// whole queue goes with the first subqueue, so all nodes' shares add up.
func (q *Queue) Share(ctx context.Context) (ctl.Queue, error) {
	share := ctl.Queue{ID: q.id, Counters: q.Counters()}
	for _, sub := range q.Subqueues() {
		h := sub.holder.Load()
		if h == nil {
			continue
		}
		r, err := h.do(ctx, command{Op: opStatus})
		if err != nil {
			return share, err
		}
		share.Subqueues = append(share.Subqueues, r.Status)
		if sub.index > 0 {
			continue
		}
		if log := q.deadLog(); log.End().Items > 0 { // In a cluster, asking costs a round trip.
			dead, err := queue.Waiting(log)
			if err != nil {
				return share, err
			}
			share.Dead = dead.Items
		}
		share.DiskBytes = q.size()
		if config := q.Config(); config != nil {
			share.MaxSize = int64(config.MaxSize)
		}
	}
	return share, nil
}
