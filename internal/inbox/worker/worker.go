// Package worker works off an inbox: it claims records, gives each to a
// function, and deletes it once that has succeeded.
package worker

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	// pollEvery is how often an idle Worker looks for records.
	pollEvery = 200 * time.Millisecond
	// callTimeout bounds a call that is not cut short when the Worker stops.
	callTimeout = 30 * time.Second
	// releaseTimeout bounds the time that a stopping Worker spends on giving up its claims.
	releaseTimeout = 5 * time.Second
	// forgetAfter is when a failed record that has not come back is taken for handled by another worker.
	forgetAfter = time.Hour
)

// reconnect is the wait for a daemon that is away.
var reconnect = backoff.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}

// Inbox is the part of a *ctl.Client that a Worker uses.
type Inbox interface {
	ClaimRecords(context.Context, ctl.Claim) ([]ctl.Record, error)
	RenewClaim(ctx context.Context, id uint64, renewal ctl.Renewal) (ctl.Renewed, error)
	Record(ctx context.Context, id uint64, delivered bool) (ctl.Record, error)
	DeleteRecord(ctx context.Context, id uint64) error
}

// Worker handles records, oldest first, beside any number of other workers. A
// record that fails stays claimed for a back-off of its own while the others go on.
type Worker struct {
	Inbox  Inbox
	Sender string // "" is all of them
	// Handle must return soon after its context ends, which it does shortly before the claim is lost.
	Handle func(context.Context, ctl.Record) error
	// Parallel is how many records are handled at once. It is at least 1.
	Parallel int
	// Lease is how long a claim lasts between renewals.
	Lease time.Duration
	Retry backoff.Backoff
	// Once tries each record once, and ends when there are no more.
	Once bool
	// Report is told of each try, and Away each time that the daemon cannot be reached. They never run at once.
	Report func(Outcome)
	Away   func(error)

	mu sync.Mutex
	// postponed has the records that this worker has claimed and is not handling.
	postponed     map[uint64]postponement
	pruneAt       time.Time
	reached, away bool
}

// Outcome is the result of one try. Without an Err, the record has been deleted.
type Outcome struct {
	ID  uint64
	Err error
	// RetryIn is 0 if no other try follows.
	RetryIn time.Duration
}

type postponement struct {
	failures     int
	claimedUntil time.Time
}

// Run returns nil when ctx ends, after finishing the records in hand.
func (w *Worker) Run(ctx context.Context) error {
	w.postponed = map[uint64]postponement{}
	defer w.releasePostponed(ctx)
	tries, ctx := errgroup.WithContext(ctx)
	tries.Go(func() error { return w.dispatch(ctx, tries) })
	return tries.Wait()
}

// dispatch claims as many records as there are free slots, and starts a try for each.
func (w *Worker) dispatch(ctx context.Context, tries *errgroup.Group) error {
	var after, newest uint64
	free := make(slots, w.Parallel)
	free.give(w.Parallel)
	for {
		taken := free.takeAll(ctx)
		if ctx.Err() != nil {
			return nil
		}
		claims, err := w.claim(ctx, after, taken)
		if err != nil && ctx.Err() == nil {
			return err
		}
		free.give(taken - len(claims))
		retries := false
		for _, c := range claims {
			retries = retries || c.record.ID <= newest
			newest = max(newest, c.record.ID)
			tries.Go(func() error {
				defer free.give(1)
				return w.try(ctx, c)
			})
		}
		switch {
		case len(claims) == 0 && w.Once:
			return nil
		case len(claims) == 0 && after == 0:
			sleep(ctx, pollEvery)
		case retries || w.Once: // New records get the next turn, so that failing ones cannot starve them.
			after = newest
		default:
			after = 0
		}
	}
}

// slots holds a token for each try that may start.
type slots chan struct{}

func (s slots) give(n int) {
	for range n {
		s <- struct{}{}
	}
}

// takeAll waits for a slot, and takes all that are free. Only one goroutine calls it.
func (s slots) takeAll(ctx context.Context) int {
	select {
	case <-s:
	case <-ctx.Done():
		return 0
	}
	others := len(s)
	for range others {
		<-s
	}
	return 1 + others
}

func (w *Worker) claim(ctx context.Context, after uint64, limit int) (claims []*claim, _ error) {
	err := w.persist(ctx, func(ctx context.Context) error {
		asked := time.Now()
		request := ctl.Claim{Sender: w.Sender, After: after, Limit: limit, Lease: new(schema.Duration(w.Lease))}
		records, err := w.Inbox.ClaimRecords(ctx, request)
		for _, r := range records {
			claims = append(claims, &claim{inbox: w.Inbox, record: r, until: r.ClaimedUntil, safeUntil: asked.Add(w.Lease)})
		}
		return err
	})
	return claims, err
}

// try handles a record, and then deletes or postpones it.
func (w *Worker) try(ctx context.Context, c *claim) error {
	if ctx.Err() != nil {
		w.notePostponed(c, 0)
		return nil
	}
	outcome := Outcome{ID: c.record.ID}
	held, stopRenewing := c.keep(context.WithoutCancel(ctx), w.Lease)
	outcome.Err = w.Handle(held, c.record)
	var err error
	if outcome.Err == nil {
		err = w.delete(ctx, c.record.ID)
	}
	stopRenewing()
	if err != nil {
		return err
	}
	if outcome.Err != nil {
		outcome.RetryIn = w.postpone(ctx, c)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if outcome.Err == nil {
		delete(w.postponed, outcome.ID)
	}
	w.Report(outcome)
	return nil
}

// postpone keeps a failed record from every worker until its back-off is over, and returns that wait.
func (w *Worker) postpone(ctx context.Context, c *claim) (wait time.Duration) {
	w.mu.Lock()
	failures := w.postponed[c.record.ID].failures + 1
	w.mu.Unlock()
	if !w.Once && ctx.Err() == nil {
		wait = w.Retry.After(failures)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_ = c.renew(ctx, wait) // If this fails, the record waits out the lease that it has.
	if wait > 0 {
		w.notePostponed(c, failures)
	}
	return wait
}

func (w *Worker) notePostponed(c *claim, failures int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.postponed[c.record.ID] = postponement{failures, c.until}
	if time.Now().After(w.pruneAt) {
		w.pruneAt = time.Now().Add(forgetAfter)
		maps.DeleteFunc(w.postponed, func(_ uint64, p postponement) bool { return time.Since(p.claimedUntil) > forgetAfter })
	}
}

// releasePostponed lets the next worker, which may have a mended command, have the failed records at once.
func (w *Worker) releasePostponed(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	for id, p := range w.postponed {
		// A claim that is not given up runs out by itself.
		_, _ = w.Inbox.RenewClaim(ctx, id, ctl.Renewal{ClaimedUntil: p.claimedUntil, Lease: new(schema.Duration(0))})
	}
}

func (w *Worker) delete(ctx context.Context, id uint64) error {
	err := w.persist(ctx, func(ctx context.Context) error { return w.Inbox.DeleteRecord(ctx, id) })
	if err == nil || fault.Is(err, fault.NotFound) {
		return nil
	}
	return fault.New(fault.From(err).Code,
		"record %d was handled but not deleted, so it will be handled again: %v", id, err)
}

// persist repeats a call through a restart of the daemon. The end of ctx stops
// the repeats but not a call, whose lost answer would leave a record claimed or undeleted.
func (w *Worker) persist(ctx context.Context, call func(context.Context) error) error {
	for failures := 1; ; failures++ {
		timeout := fault.New(fault.Timeout, "hubd did not answer")
		callCtx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), callTimeout, timeout)
		err := call(callCtx)
		cancel()
		if !w.shouldRepeat(err) || ctx.Err() != nil {
			return err
		}
		sleep(ctx, reconnect.After(failures))
	}
}

// shouldRepeat is false for a daemon that was never reached, which is more likely a wrong address.
func (w *Worker) shouldRepeat(err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.reached, w.away = true, false
		return false
	}
	if !isTemporary(err) || !w.reached || w.Once {
		return false
	}
	if !w.away {
		w.away = true
		w.Away(err)
	}
	return true
}

func isTemporary(err error) bool {
	switch fault.From(err).Code {
	case fault.Unavailable, fault.Timeout, fault.Overloaded, fault.QueueFull:
		return true
	}
	return false
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
