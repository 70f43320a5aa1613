package batcher

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Backoff is the wait after each failure in a row: it doubles from Min up to Max, with jitter.
type Backoff = backoff.Backoff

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
	// Hold keeps a rejected item at the head and retries it.
	Hold bool
	// Limiter, if set, paces the requests. Loops may share one.
	Limiter *rate.Limiter
}

// PolicyOf returns a queue's policy.
func PolicyOf(q *schema.Queue) Policy {
	p := Policy{
		Least:       queue.Mark{Items: uint64(q.MinItems), Bytes: uint64(q.MaxBytes)},
		MaxInterval: q.MaxInterval,
		Most:        queue.Mark{Items: uint64(q.MaxItems), Bytes: uint64(q.MaxBytes)},
		Backoff:     Backoff{Min: q.Retry.Min, Max: q.Retry.Max},
		MaxAge:      q.Retry.MaxAge,
		Hold:        q.OnReject == schema.Hold,
	}
	if q.RateLimit > 0 {
		p.Limiter = rate.NewLimiter(rate.Limit(q.RateLimit), 1)
	}
	return p
}
