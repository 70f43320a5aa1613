package batcher

import (
	"context"
	"fmt"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// suspectAfter lone rejections in a row, the destination is the likelier fault.
const suspectAfter = 100

// A Loop that keeps up with heavy traffic would send a request for each sync.
// After a batch of busyBatch items or more, the next has gatherTime to fill.
const (
	busyBatch  = 16
	gatherTime = 4 * time.Millisecond
)

// sizeMemory is how long a 413 keeps batches small. Its cause may pass, and
// finding the size again costs a few requests.
const sizeMemory = 10 * time.Minute

// progress is what a Loop has learnt from its attempts under the present orders.
type progress struct {
	dueBelow uint64     // items numbered below this were due once, and stay so
	resend   uint64     // this many first items failed, and are retried alone
	suspects uint64     // this many first items include an invalid one
	maxBytes uint64     // a size that the destination has not called too large
	maxUntil time.Time  // when maxBytes lapses
	skip     queue.Mark // the items before this are rejected, but could not be stored as dead letters
	failures int        // in a row
	lone     int        // lone rejections since the last success
	turn     time.Time  // the rate limiter's leave to send
	gathered time.Time  // a batch that is not full waits until then
	loggedAt time.Time  // when a dead letter was last logged
}

// attempt is one batch's way from the Source to the Sender and back.
type attempt struct {
	*Loop
	Orders
	*progress
	batch []queue.Item // kept for its capacity
}

// run has step's results.
func (a *attempt) run(ctx context.Context, waiting queue.Mark) (next time.Time, idle bool) {
	a.source.Cache(a.failures == 0)
	defer func() { clear(a.batch) }()
	if dueAt, err := a.dueAt(waiting); err != nil {
		return a.unreadable(err), false
	} else if dueAt.IsZero() || dueAt.After(time.Now()) {
		return dueAt, dueAt.IsZero()
	}
	if most := a.Policy.Most; waiting.Items < most.Items && waiting.Bytes < most.Bytes && a.Mode != queue.OneByOne && a.gathered.After(time.Now()) {
		return a.gathered, false
	}
	if limiter := a.Policy.Limiter; limiter != nil {
		if a.turn.IsZero() {
			a.turn = time.Now().Add(limiter.Reserve().Delay())
		}
		if a.turn.After(time.Now()) {
			return a.turn, false
		}
		a.turn = time.Time{}
	}
	var err error
	if a.batch, err = a.source.Peek(a.batch, a.skip, a.limit()); err != nil {
		return a.unreadable(err), false
	}
	if len(a.batch) == 0 {
		if a.skip == (queue.Mark{}) {
			return time.Time{}, false
		}
		a.skip = queue.Mark{}
		return a.backOff(0), false
	}
	began := time.Now()
	a.update(func(s *Status) { s.SendingSince = began })
	result := a.Sender.Send(ctx, a.batch)
	if result.Each == nil && result.Verdict == NotTried {
		return time.Time{}, false
	}
	result.Outcome = asRetry(result.Outcome)
	for i := range result.Each {
		result.Each[i] = asRetry(result.Each[i])
	}
	items := a.batch
	if result.Taken > 0 {
		items = items[:result.Taken]
	}
	if a.gathered = (time.Time{}); len(items) >= busyBatch && uint64(len(items)) >= waiting.Items && result.Verdict == Delivered {
		a.gathered = began.Add(gatherTime)
	}
	return a.settle(ctx, items, result), false
}

// dueAt returns the zero time if only more items can make a batch due.
func (a *attempt) dueAt(waiting queue.Mark) (at time.Time, err error) {
	now := time.Now()
	if least := a.Policy.Least; waiting.Items >= least.Items || waiting.Bytes >= least.Bytes || a.Mode == queue.OneByOne {
		return now, nil
	}
	a.batch, err = a.source.Peek(a.batch, queue.Mark{}, queue.Mark{Items: 1})
	switch {
	case err != nil:
	case len(a.batch) == 0 || a.batch[0].At.Items < a.dueBelow:
		at = now
	case a.Policy.MaxInterval > 0:
		at = a.batch[0].Arrived().Add(a.Policy.MaxInterval)
	}
	return at, err
}

func (a *attempt) limit() queue.Mark {
	limit := a.Policy.Most
	switch {
	case a.Mode == queue.OneByOne:
		limit.Items = 1
	case a.resend > 0:
		limit.Items = a.resend
	case a.suspects > 0:
		limit.Items = (a.suspects + 1) / 2
	case a.lone > 1: // Halving each batch anew would multiply the requests.
		limit.Items = 1
	}
	if a.maxBytes > 0 && time.Now().Before(a.maxUntil) {
		limit.Bytes = min(limit.Bytes, a.maxBytes)
	}
	return limit
}

// settle acts on a result, and returns when to go on.
func (a *attempt) settle(ctx context.Context, items []queue.Item, r Result) time.Time {
	last, n := &items[len(items)-1], uint64(len(items))
	a.dueBelow, a.resend = max(a.dueBelow, last.At.Items+1), 0
	if r.Each == nil {
		switch {
		case r.Verdict == Delivered:
			a.suspects -= min(a.suspects, n)
			a.delivered(items, true)
			return time.Time{}
		case r.Verdict == Retry && ctx.Err() != nil: // An operator cut it short.
			return time.Time{}
		case r.Verdict == TooLarge && n > 1:
			a.maxBytes, a.maxUntil = max(1, (last.End().Bytes-items[0].At.Bytes)/2), time.Now().Add(sizeMemory)
			a.failed(r.Outcome, false)
			return time.Time{}
		case r.Verdict == Invalid && n > 1:
			a.suspects = n
			a.failed(r.Outcome, false)
			return time.Time{}
		}
	}

	var done, dead []queue.Item
	cause, held := r.Outcome, false
	graves := graveyard{now: time.Now().UTC()}
	for i, it := range items {
		outcome := r.Outcome
		if r.Each != nil {
			outcome = r.Each[i]
		}
		switch {
		case outcome.Verdict == Delivered:
			done = append(done, it)
		case outcome.Verdict != Retry && !a.Policy.Hold:
			dead = append(dead, graves.mark(it, outcome))
		default:
			if a.resend++; a.resend == 1 {
				cause = outcome
			}
			held = held || outcome.Verdict != Retry
		}
	}
	if len(done) > 0 {
		if a.delivered(done, len(done) == len(items)); len(done) == len(items) {
			return time.Time{}
		}
	}
	if r.Verdict != Retry || r.Each != nil {
		a.suspects = 0
	}
	if len(dead) > 0 && r.Each == nil && r.Verdict != Rejected {
		a.lone++
	}
	stuck := a.resend > 0 || len(dead) > 0 && a.lone >= suspectAfter
	a.failed(cause, stuck)
	if !a.bury(dead) && a.resend == 0 {
		// On a full disk, going on past them is what frees the room that they need.
		a.skip = last.End()
	}
	if !stuck {
		return time.Time{}
	}
	if a.resend > 0 && !held && a.Policy.MaxAge > 0 {
		a.expire(ctx, cause)
	}
	return a.backOff(r.RetryAfter)
}

func (a *attempt) delivered(items []queue.Item, all bool) {
	a.source.Delivered(items)
	recovered := false
	a.update(func(s *Status) {
		s.ItemsSent += uint64(len(items))
		if all {
			recovered, s.Failing = s.Failing, false
			s.RequestsSent++
		}
	})
	a.failures, a.lone = 0, 0
	if recovered {
		a.logger.Info("delivery works again")
	}
}

// failed records a failed request. One that leaves the Loop stuck is logged, once for each cause.
func (a *attempt) failed(o Outcome, stuck bool) {
	a.update(func(s *Status) { s.RequestsFailed++ })
	a.record(o, stuck)
}

func (a *attempt) record(o Outcome, stuck bool) {
	news := false
	a.update(func(s *Status) {
		news = stuck && (!s.Failing || s.LastFailure.Status != o.Status)
		s.Failing, s.LastFailure, s.LastFailureAt = stuck, o, time.Now()
	})
	if news {
		a.logger.Warn("delivery is failing; the items are kept and retried", "status", o.Status, "reason", o.Reason)
	}
}

func (a *attempt) unreadable(err error) time.Time {
	a.record(Outcome{Reason: "cannot read the queue: " + err.Error()}, true)
	return a.backOff(0)
}

func (a *attempt) backOff(atLeast time.Duration) time.Time {
	a.failures++
	at := time.Now().Add(max(a.Policy.Backoff.After(a.failures), min(atLeast, time.Hour)))
	a.source.Cache(false)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.Loop.progress != a.progress { // New orders came meanwhile, and start afresh.
		return time.Time{}
	}
	a.status.RetryAt = at
	return at
}

// bury reports whether the items are now dead letters.
func (a *attempt) bury(dead []queue.Item) bool {
	if len(dead) == 0 {
		return true
	}
	if err := a.source.Bury(dead); err != nil {
		a.record(Outcome{Reason: "cannot store a dead letter, so it stays in the queue: " + err.Error()}, true)
		return false
	}
	if time.Since(a.loggedAt) > 10*time.Second {
		a.loggedAt = time.Now()
		why := dead[0].Meta.Rejection
		a.logger.Warn("items were rejected", "items", len(dead), "status", why.Status, "reason", why.Reason)
	}
	return true
}

// expire buries the first items while they are older than MaxAge.
func (a *attempt) expire(ctx context.Context, cause Outcome) {
	graves := graveyard{now: time.Now().UTC()}
	cause.Reason = fmt.Sprintf("not delivered within retry.max_age (%v); the last error was: %s", a.Policy.MaxAge, cause.Reason)
	// The first look is at one item, since most failures find nothing that old.
	for limit := (queue.Mark{Items: 1}); ctx.Err() == nil; limit = (queue.Mark{Items: 4096, Bytes: 1 << 20}) {
		clear(a.batch)
		a.batch, _ = a.source.Peek(a.batch, a.skip, limit) // The next attempt reports an error.
		n := 0
		for ; n < len(a.batch) && graves.now.Sub(a.batch[n].Arrived()) > a.Policy.MaxAge; n++ {
			a.batch[n] = graves.mark(a.batch[n], cause)
		}
		if n == 0 || !a.bury(a.batch[:n]) {
			return
		}
		a.resend, a.suspects = 0, 0
	}
}

// graveyard gives items their Rejection. Neighbours with one cause share a Meta, and so its bytes on disk.
type graveyard struct {
	now          time.Time
	cause        Outcome
	before, made *queue.Meta
}

func (g *graveyard) mark(it queue.Item, cause Outcome) queue.Item {
	if g.made == nil || g.cause != cause || g.before != it.Meta {
		g.cause, g.before = cause, it.Meta
		g.made = it.Meta.WithRejection(&queue.Rejection{Time: g.now, Status: cause.Status, Reason: cause.Reason})
	}
	it.Meta = g.made
	return it
}

// asRetry treats the verdicts that keep their items as Retry.
func asRetry(o Outcome) Outcome {
	if o.Verdict >= Failed {
		o.Verdict = Retry
	}
	return o
}
