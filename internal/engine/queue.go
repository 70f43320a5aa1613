package engine

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Queue is a set of subqueues with one destination and one log of dead letters.
// It stays the same value for as long as its id is in use.
type Queue struct {
	engine *Engine
	id     string
	turn   atomic.Uint64 // of the round-robin
	roomMu sync.Mutex    // held from a check of max_size until the append
	count  counters
	// The dissent that follow saw last, and that it logged last.
	seenDissent, loggedDissent string

	// Changes hold Engine.changeMu as well as mu.
	mu     sync.RWMutex
	setup  *setup // nil for an orphan
	path   string
	subs   []*Subqueue // replaced, never changed in place
	dead   queue.Log
	spread int  // items with a key are dealt to this many subqueues
	sealed bool // it takes no items: it is gone, or about to change its path

	replaced atomic.Bool // it was retired by a change that may have given its subscription to another
}

// setup is a Spec, ready to run.
type setup struct {
	config      schema.Queue
	fingerprint string
	sender      batcher.Sender
	policy      batcher.Policy
}

func (s *setup) close() {
	if s == nil {
		return
	}
	if c, ok := s.sender.(io.Closer); ok {
		_ = c.Close() // It has nothing to flush.
	}
}

type counters struct {
	published, replayed, delivered, rejected, removed, dropped, damaged atomic.Uint64
}

func (e *Engine) newQueue(id string) *Queue { return &Queue{engine: e, id: id, spread: 1} }

// ID returns the queue's id.
func (q *Queue) ID() string { return q.id }

// Config returns the queue's settings, which must not be changed, or nil for an orphan.
func (q *Queue) Config() *schema.Queue {
	if s := q.currentSetup(); s != nil {
		return &s.config
	}
	return nil
}

func (q *Queue) currentSetup() *setup {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.setup
}

// Subqueues returns the subqueues in order, with those that only drain.
func (q *Queue) Subqueues() []*Subqueue {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.subs
}

func (q *Queue) deadLog() queue.Log {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.dead
}

// Counters returns what this node has counted.
func (q *Queue) Counters() ctl.Counters {
	c := &q.count
	return ctl.Counters{
		Published: c.published.Load(), Replayed: c.replayed.Load(), Delivered: c.delivered.Load(), Rejected: c.rejected.Load(),
		Removed: c.removed.Load(), Dropped: c.dropped.Load(), Damaged: c.damaged.Load(),
	}
}

func (q *Queue) size() int64 {
	size := q.deadLog().Size()
	for _, sub := range q.Subqueues() {
		size += sub.log.Size()
	}
	return size
}

// Status asks each subqueue's holder. One that does not answer shows why as its error.
func (q *Queue) Status(ctx context.Context) (ctl.Queue, error) {
	dead, err := queue.Waiting(q.deadLog())
	if err != nil {
		return ctl.Queue{}, err
	}
	status := ctl.Queue{ID: q.id, Dead: dead.Items, DiskBytes: q.size(), Counters: q.Counters(), Warning: q.dissent()}
	s := q.currentSetup()
	if s != nil {
		status.URL, status.Format, status.MaxSize = redact.URL(s.config.URLs.First()), string(s.config.Format), int64(s.config.MaxSize)
	}
	for _, sub := range q.Subqueues() {
		r, err := sub.call(ctx, command{Op: opStatus})
		if err != nil {
			waiting, _ := queue.Waiting(sub.log)
			r.Status = ctl.Subqueue{Name: sub.name, State: ctl.Running, Activity: ctl.Retrying, Error: err.Error(), Items: waiting.Items, Bytes: waiting.Bytes}
		}
		status.Subqueues = append(status.Subqueues, r.Status)
	}
	return status, nil
}

// Statuses returns every queue's status. In a cluster each takes round trips,
// which those that are asked for together share.
func (e *Engine) Statuses(ctx context.Context) []ctl.Queue {
	queues := e.Queues()
	all := make([]ctl.Queue, len(queues))
	var next atomic.Int64
	var askers sync.WaitGroup
	for range min(len(queues), 128) {
		askers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(queues)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				var err error
				if all[i], err = queues[i].Status(ctx); err != nil { // One queue's trouble must not hide the others.
					all[i] = ctl.Queue{ID: queues[i].id, Warning: "status unknown: " + err.Error(), Subqueues: []ctl.Subqueue{}}
				}
			}
		})
	}
	askers.Wait()
	return all
}

// Drain sends what waits, however little it is, and returns when nothing does.
func (q *Queue) Drain(ctx context.Context) error {
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for op := opHurry; ; op = opFlush {
		var left uint64
		var failure string
		for _, sub := range q.Subqueues() {
			r, err := sub.call(context.WithoutCancel(ctx), command{Op: op})
			if err != nil && !fault.Is(err, fault.Unavailable) {
				return err
			} else if err != nil {
				r.Count, r.Status.Error = 1, err.Error()
			}
			if left += r.Count; r.Status.Error != "" {
				failure = "; the last error was: " + r.Status.Error
			}
		}
		if left == 0 {
			return nil
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
			return fault.New(fault.Timeout, "%s still holds %d items%s", q.id, left, failure)
		}
	}
}

// Export yields the waiting items of each subqueue in turn.
func (q *Queue) Export(ctx context.Context) iter.Seq2[queue.Item, error] {
	var logs []queue.Log
	for _, sub := range q.Subqueues() {
		logs = append(logs, sub.log)
	}
	return itemsOf(ctx, logs...)
}

func itemsOf(ctx context.Context, logs ...queue.Log) iter.Seq2[queue.Item, error] {
	return func(yield func(queue.Item, error) bool) {
		for _, log := range logs {
			for it, err := range queue.Items(log, 0) {
				if err == nil {
					err = ctx.Err()
				}
				if !yield(it, err) || err != nil {
					return
				}
			}
		}
	}
}

// MoveTo moves the waiting items into another queue, with their ids, and returns how many.
func (q *Queue) MoveTo(ctx context.Context, to *Queue) (moved uint64, err error) {
	if to == q {
		return 0, fault.New(fault.Invalid, "cannot move %s into itself", q.id)
	}
	if to.Config() == nil {
		return 0, to.errOrphaned()
	}
	defer q.engine.reshape(q)
	for _, sub := range q.Subqueues() {
		r, err := sub.call(ctx, command{Op: opMove, To: to.id})
		if err != nil && !sub.listed() { // It was empty, and has gone meanwhile.
			continue
		}
		if moved += r.Count; err != nil {
			return moved, err
		}
	}
	return moved, nil
}

func (q *Queue) errOrphaned() error {
	return fault.New(fault.Conflict, "%s is orphaned: it is not in the configuration; put it back and reload, or use `hubctl move`, `export` or `clear`", q.id)
}

// shareRate gives this node the part of rate_limit that goes with the subqueues it holds.
func (q *Queue) shareRate() {
	s, subs := q.currentSetup(), q.Subqueues()
	if s == nil || s.policy.Limiter == nil {
		return
	}
	held := 0
	for _, sub := range subs {
		if sub.holder.Load() != nil {
			held++
		}
	}
	if held > 0 {
		s.policy.Limiter.SetLimit(rate.Limit(s.config.RateLimit * float64(held) / float64(len(subs))))
	}
}

func (q *Queue) seal(sealed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sealed = sealed
}

func (q *Queue) close() error {
	q.seal(true)
	var wg sync.WaitGroup
	for _, sub := range q.subs {
		wg.Go(sub.release)
	}
	wg.Wait()
	errs := []error{q.dead.Close()}
	for _, sub := range q.subs {
		errs = append(errs, sub.log.Close())
	}
	q.setup.close()
	return errors.Join(errs...)
}
