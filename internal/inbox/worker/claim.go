package worker

import (
	"context"
	"errors"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

var errClaimLost = errors.New("it was ended, since its claim on the record could not be renewed")

// claim is this worker's claim on a record.
type claim struct {
	inbox  Inbox
	record ctl.Record
	// until is the claim's end by the daemon's clock, which a renewal must name.
	until time.Time
	// safeUntil is the earliest that the claim can end, by this machine's clock.
	safeUntil time.Time
}

// keep renews the claim until stop is called. If it cannot, held ends while a
// sixth of the lease is left, which is the handler's time to stop.
func (c *claim) keep(ctx context.Context, lease time.Duration) (held context.Context, stop func()) {
	held, lose := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		var err error
		for err == nil {
			err = c.renewInTime(held, lease)
		}
		if !fault.Is(err, fault.NotFound) { // A record that an operator has deleted needs no claim.
			lose(errClaimLost)
		}
	}()
	return held, func() {
		lose(nil)
		<-done
	}
}

// renewInTime waits until a third of the lease has passed, and then tries to renew the claim for as long as it may.
func (c *claim) renewInTime(held context.Context, lease time.Duration) error {
	sleep(held, time.Until(c.safeUntil.Add(-lease*2/3)))
	// The end of held must not cut a call short, or the claim's new end would be unknown.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(held), c.safeUntil.Add(-lease/6))
	defer cancel()
	for held.Err() == nil && ctx.Err() == nil {
		err := c.renew(ctx, lease)
		if err == nil || fault.Is(err, fault.NotFound) {
			return err
		}
		sleep(ctx, reconnect.Min)
	}
	return errClaimLost
}

// renew makes the claim end a lease from now.
func (c *claim) renew(ctx context.Context, lease time.Duration) error {
	asked := time.Now()
	renewal := ctl.Renewal{ClaimedUntil: c.until, Lease: new(schema.Duration(lease))}
	renewed, err := c.inbox.RenewClaim(ctx, c.record.ID, renewal)
	if fault.Is(err, fault.Conflict) {
		c.recoverEnd(ctx)
	}
	if err != nil {
		return err
	}
	c.until, c.safeUntil = renewed.ClaimedUntil, asked.Add(lease)
	return nil
}

// recoverEnd learns the end that a renewal set whose answer was lost. Before
// safeUntil nobody else can have claimed the record, so its claim is this one.
func (c *claim) recoverEnd(ctx context.Context) {
	r, err := c.inbox.Record(ctx, c.record.ID, false)
	if err == nil && !r.ClaimedUntil.IsZero() && time.Now().Before(c.safeUntil) {
		c.until = r.ClaimedUntil
	}
}
