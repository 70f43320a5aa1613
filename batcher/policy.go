package batcher

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Backoff is the wait after each failure in a row: it doubles from Min up to Max, with jitter.
type Backoff = backoff.Backoff

// bulkLoneAttempts is how often an item of a bulk queue may fail while other items are delivered.
const bulkLoneAttempts = 5

// Policy says when a batch is due and what follows a failure.
type Policy struct {
	// A batch is due once Least.Items or Least.Bytes wait, or after MaxInterval if that is set.
	Least       queue.Mark
	MaxInterval time.Duration
	// Most bounds a batch.
	Most    queue.Mark
	Backoff Backoff
	// MaxAge, if set, is the age at which a failure makes an item a dead letter.
	MaxAge time.Duration
	// MaxAttempts, if set, is how many failures of its own make an item a dead letter.
	MaxAttempts int
	// Hold keeps a rejected item and retries it.
	Hold bool
	// Defer sets aside an item that fails on its own account, so that the others go on.
	Defer bool
	// StopWhenGone obeys the verdict Gone, which is otherwise taken for Retry.
	StopWhenGone bool
	// Limiter, if set, paces the requests. Loops may share one.
	Limiter *rate.Limiter

	// loops is how many Loops share the policy.
	loops int
	// maxSize is the cap on their storage together, or 0.
	maxSize uint64
	// lastDelivery is when one of them last delivered an item, in Unix nanoseconds.
	// It is nil unless bulkLoneAttempts applies.
	lastDelivery *atomic.Int64
}

// PolicyOf returns a queue's policy, which its subqueues share.
func PolicyOf(q *schema.Queue) Policy {
	p := Policy{
		Least:        queue.Mark{Items: uint64(q.MinItems), Bytes: uint64(q.MaxBytes)},
		MaxInterval:  q.MaxInterval,
		Most:         queue.Mark{Items: uint64(q.MaxItems), Bytes: uint64(q.MaxBytes)},
		Backoff:      Backoff{Min: q.Retry.Min, Max: q.Retry.Max},
		MaxAge:       q.Retry.MaxAge,
		MaxAttempts:  q.Retry.MaxAttempts,
		Hold:         q.OnReject == schema.Hold,
		Defer:        !q.KeepsOrder(),
		StopWhenGone: q.Subscription,
		loops:        q.Concurrency,
		maxSize:      uint64(q.MaxSize),
	}
	if q.RateLimit > 0 {
		p.Limiter = rate.NewLimiter(rate.Limit(q.RateLimit), 1)
	}
	if q.Bulk() && p.Defer && !p.Hold {
		p.lastDelivery = new(atomic.Int64)
	}
	return p
}

// mayPin returns how many bytes of settled items a deferred log may pin before it is compacted.
func (p *Policy) mayPin() uint64 {
	const most = 8 << 20
	if p.maxSize == 0 {
		return most
	}
	return min(most, p.maxSize/uint64(max(1, p.loops))/16)
}

// expired reports whether an item has waited for longer than MaxAge.
func (p *Policy) expired(item *queue.Item, now time.Time) bool {
	return p.MaxAge > 0 && now.UnixNano()-QueuedAt(item) > int64(p.MaxAge)
}

func (p *Policy) noteDelivery() {
	if p.lastDelivery != nil {
		p.lastDelivery.Store(time.Now().UnixNano())
	}
}

// failsAlone reports whether an item has failed too often while other items were delivered.
func (p *Policy) failsAlone(f *failure) bool {
	return p.lastDelivery != nil && f.attempts >= bulkLoneAttempts && p.lastDelivery.Load() >= f.since
}
