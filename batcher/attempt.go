package batcher

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// sizeMemory is how long TooLarge keeps batches small. Its cause may pass, and
	// finding the size again costs a few requests.
	sizeMemory = 10 * time.Minute
	// longestRetryAfter bounds the wait that a destination can ask for.
	longestRetryAfter = time.Hour
)

// attempt is one batch's way from a log to the Sender and back.
type attempt struct {
	*dispatcher
	track      *track
	items      []queue.Item // those that the Sender took
	end        queue.Mark   // the place after the last of them
	result     Result
	began, now time.Time

	// What became of the items.
	delivered int
	dead      int
	expired   int // given up for their age
	remaining int // in their place, to be sent again before the items behind them
	// unstored were rejected, but could not be stored as dead letters.
	unstored []queue.Item

	// mustWait says that a remaining item has failed, and is not sent again before a back-off.
	mustWait bool
	// cause is the failure to show, and deferralCause the first one that defers an item.
	cause, deferralCause Outcome
	// notedHead is set once the first item that waits in place has been recorded.
	notedHead bool
}

// send makes one attempt, and acts on its result as the rules say.
func (d *dispatcher) send(ctx context.Context, t *track, items []queue.Item) *attempt {
	a := &attempt{dispatcher: d, track: t, items: items, began: time.Now()}
	d.limiterTurn = time.Time{}
	d.loop.updateStatus(func(s *Status) { s.SendingSince, s.RetryAt = a.began, time.Time{} })

	if preparer, ok := d.loop.store.(Preparer); ok {
		done := preparer.Sending(items)
		defer done()
	}
	a.result = d.Sender.Send(ctx, items)

	a.now, a.cause = time.Now(), a.result.Outcome
	if a.result.Taken > 0 {
		a.items = items[:a.result.Taken]
	}
	a.end = endOf(a.items)
	if a.result.Notice != "" {
		d.loop.logger.Warn(a.result.Notice)
	}
	if a.result.Diverted > 0 {
		d.loop.updateStatus(func(s *Status) { s.ItemsDiverted += uint64(a.result.Diverted) })
	}
	if a.result.Each != nil || !a.settleBatch(ctx) {
		a.settleItems()
		a.chooseNextStage(ctx)
	}
	if a.remaining > 0 || a.expired > 0 || t.place != MainLog {
		d.notBefore = later(d.notBefore, a.now.Add(min(a.result.RetryAfter, longestRetryAfter)))
	}
	return a
}

// settleBatch acts on a verdict for the whole batch. It returns false if each item must be looked at.
func (a *attempt) settleBatch(ctx context.Context) bool {
	t, n := a.track, len(a.items)
	rule := a.Policy.ruleFor(a.result.Verdict)
	act := rule.batch
	if n == 1 {
		act = rule.item
	}
	if act == waitThenHalve && (t.keepsFailing(a.now) || t.stage == halving) {
		act = halve
	}
	if act == wait && ctx.Err() != nil { // An operator cut it short.
		act = repeat
	}

	switch act {
	case settle:
		a.settleDelivered(a.items)
		t.succeeded(n)
		return true
	case repeat:
	case stop:
		a.countFailure(true)
		t.backOff(a.Policy.Backoff)
		a.loop.store.Gone(a.result.Outcome, a.Revision)
	case shrink:
		a.maxBytes, a.maxBytesUntil = max(1, sizeOf(a.items)/2), a.now.Add(sizeMemory)
		a.countFailure(false)
	case halve:
		t.enter(halving, n)
		a.countFailure(rule.counts)
	case wait, waitThenHalve:
		if n == 1 {
			return false
		}
		a.retryBatch(act)
	default:
		return false
	}
	a.remaining = n
	return true
}

func sizeOf(items []queue.Item) (bytes uint64) {
	for i := range items {
		bytes += uint64(len(items[i].Data))
	}
	return bytes
}

// retryBatch follows a failure of several items together, which says nothing about any one of them.
func (a *attempt) retryBatch(act action) {
	t := a.track
	a.countFailure(true)
	if act == wait {
		head := a.failureOf(&a.items[0])
		head.Outcome = a.result.Outcome
		a.noteInPlace(&a.items[0], head)
	}
	if a.Policy.expired(&a.items[0], a.now) {
		t.enter(expiring, 0)
		return
	}
	t.enter(retrying, len(a.items))
	a.backOff()
}

// chooseNextStage follows settleItems.
func (a *attempt) chooseNextStage(ctx context.Context) {
	t := a.track
	if a.delivered == len(a.items) {
		t.succeeded(a.delivered)
		return
	}
	braking := a.brake()
	if a.delivered+a.remaining < len(a.items) || a.mustWait {
		a.countFailure(a.mustWait || braking || a.expired > 0)
	}
	// A status for one item says nothing about the items that were not sent.
	gaveUp := a.expired > 0 && a.delivered == 0 && (a.result.Each == nil || a.cause.Verdict == Retry)
	switch {
	case gaveUp && t.stage == afterExpiry:
		a.expireRest(ctx)
		t.enter(normal, 0)
		a.backOff()
	case gaveUp && a.remaining == 0:
		t.enter(afterExpiry, 0)
	case a.mustWait:
		t.enter(retrying, a.remaining)
		a.backOff()
	case t.loneFailures > 1:
		t.enter(singles, 0)
	default:
		t.enter(normal, 0)
	}
}

// brake counts an item that was at fault alone, and reports whether so many were that the queue is slowed.
func (a *attempt) brake() bool {
	t := a.track
	rule := a.Policy.ruleFor(a.result.Verdict)
	if a.result.Each != nil || rule.batch == rule.item {
		return false // This verdict does not take halving to find its item.
	}
	if rule.counts {
		t.culpritAt = a.now
	}
	if a.remaining > 0 {
		return false
	}
	t.loneFailures++
	if t.loneFailures < brakeAfter {
		return false
	}
	a.notBefore = a.began.Add(brakeInterval * time.Duration(max(1, a.Policy.loops)))
	return true
}

func (a *attempt) backOff() {
	a.mustWait = true
	a.track.backOff(a.Policy.Backoff)
	a.track.log.Cache(false)
}

func (a *attempt) countFailure(holdsUp bool) {
	if a.track.place != MainLog && a.remaining > 0 {
		a.deferralCause = a.cause
	}
	a.loop.updateStatus(func(s *Status) {
		s.RequestsFailed++
		s.LastDeferral = cmp.Or(a.deferralCause, s.LastDeferral)
	})
	a.recordFailure(a.track, a.cause, holdsUp || len(a.unstored) > 0)
}

func (a *attempt) settleDelivered(items []queue.Item) {
	if len(items) > 0 {
		a.loop.store.Delivered(a.track.place, items)
		a.countDelivered(items)
	}
}

func (a *attempt) countDelivered(items []queue.Item) {
	a.delivered += len(items)
	a.left(a.track.place, items)
	a.Policy.noteDelivery()
	a.track.forgetFailures()

	recovered := false
	a.loop.updateStatus(func(s *Status) {
		s.ItemsSent += uint64(len(items))
		if len(items) < len(a.items) {
			return
		}
		s.RequestsSent++
		if a.track.place == MainLog {
			recovered, s.Failing = s.Failing, false
		}
	})
	if recovered {
		a.loop.logger.Info("delivery works again")
	}
}

// left records that items are no longer in a log.
func (d *dispatcher) left(from Place, items []queue.Item) {
	if from != MainLog || len(d.inPlace) == 0 {
		return
	}
	for i := range items {
		delete(d.inPlace, items[i].At.Items)
	}
}
