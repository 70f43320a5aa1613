package engine

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// counters count a queue's items on this node. ctl.Counters says what each means.
type counters struct {
	published, replayed, delivered, rejected, removed, dropped, damaged atomic.Uint64
}

// Counters returns what this node has counted.
func (q *Queue) Counters() ctl.Counters {
	c := &q.count
	return ctl.Counters{
		Published: c.published.Load(), Replayed: c.replayed.Load(),
		Delivered: c.delivered.Load(), Rejected: c.rejected.Load(),
		Removed: c.removed.Load(), Dropped: c.dropped.Load(), Damaged: c.damaged.Load(),
	}
}

// Status returns the subqueue's status.
func (s *Subqueue) Status(ctx context.Context) (ctl.Subqueue, error) {
	r, err := s.call(ctx, command{Op: opStatus})
	return r.Status, err
}

// Status asks each subqueue's worker. One that does not answer shows why as its error.
func (q *Queue) Status(ctx context.Context) (ctl.Queue, error) {
	dead, err := queue.Waiting(q.deadLog())
	if err != nil {
		return ctl.Queue{}, err
	}
	status := ctl.Queue{
		ID: q.id, Dead: dead.Items, DiskBytes: q.size(), Counters: q.Counters(), Warning: q.describeMismatch(),
	}
	if storage, d := q.settings(); d != nil {
		status.URL, status.Format, status.MaxSize = d.sink.URL, d.sink.Format, storage.MaxSize
	}
	for _, sub := range q.Subqueues() {
		subStatus, err := sub.Status(ctx)
		if err != nil {
			waiting, _ := queue.Waiting(sub.log)
			subStatus = ctl.Subqueue{
				Name: sub.name, State: ctl.Running, Activity: ctl.Retrying, Error: err.Error(),
				Items: waiting.Items, Bytes: waiting.Bytes,
			}
		}
		status.Subqueues = append(status.Subqueues, subStatus)
	}
	return status, nil
}

// Statuses returns every queue's status. In a cluster each takes round trips,
// which those that are asked for together share.
func (e *Engine) Statuses(ctx context.Context) []ctl.Queue {
	queues := e.Queues()
	all := make([]ctl.Queue, len(queues))
	var group errgroup.Group
	group.SetLimit(128)
	for i, q := range queues {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			status, err := q.Status(ctx)
			if err != nil { // One queue's trouble must not hide the others.
				status = ctl.Queue{ID: q.id, Warning: "status unknown: " + err.Error(), Subqueues: []ctl.Subqueue{}}
			}
			all[i] = status
			return nil
		})
	}
	_ = group.Wait() // None fails.
	return all
}

// Share returns this node's share of the queue's status, and calls no other
// node: its own counters, and the subqueues that it holds. What belongs to the
// whole queue goes with the first subqueue, so all nodes' shares add up.
func (q *Queue) Share(ctx context.Context) (ctl.Queue, error) {
	share := ctl.Queue{ID: q.id, Counters: q.Counters()}
	for _, sub := range q.Subqueues() {
		w := sub.worker.Load()
		if w == nil {
			continue
		}
		r, err := w.do(ctx, command{Op: opStatus})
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
		if storage, d := q.settings(); d != nil {
			share.MaxSize = storage.MaxSize
		}
	}
	return share, nil
}
