package batcher

import (
	"context"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// Steps say when to look again: at a time, at once, or never, which waits for a Wake.
var (
	atOnce = time.Time{}
	never  = time.Unix(1<<40, 0)
)

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// dispatcher chooses what a Loop sends next. This file has the main log's part,
// and deferred.go that of the deferred logs.
type dispatcher struct {
	Settings
	pacing
	loop   *Loop
	buffer []queue.Item // lent for one step

	main     track
	deferred *deferral // nil while nothing is deferred
	// checked is set once the deferred logs have been looked for under these settings.
	checked bool
	// deferredFirst gives the deferred logs the next turn, so that they alternate with the main log.
	deferredFirst bool

	dueBelow uint64 // the items numbered below this were due once, and stay so
	passed   passedItems
	// inPlace has the failures of items that still wait in the main log, by their number.
	inPlace map[uint64]failure
	// When a dead letter and a deferral were last logged.
	loggedAt, loggedDeferralAt time.Time
}

// pacing is what holds back all of a Loop's requests. New settings clear it.
type pacing struct {
	notBefore     time.Time // from Retry-After or the brake
	limiterTurn   time.Time // when the rate limiter allows the next request
	gatherUntil   time.Time // a batch that is not full waits until then
	maxBytes      uint64    // a size that the destination has not called too large
	maxBytesUntil time.Time
}

// step does the next piece of work. It returns when to look again and, during a back-off, when that ends.
func (d *dispatcher) step(ctx context.Context, changed changes) (next, retryAt time.Time) {
	d.apply(changed)
	if !d.checked && d.main.dueAt.After(time.Now()) {
		return d.main.dueAt, d.main.dueAt
	}
	if err := d.open(ctx); err != nil {
		d.unreadable(ctx, &d.main, err)
		return atOnce, d.main.dueAt
	}
	next = d.takeTurn(ctx)
	return next, d.backoffEnd()
}

func (d *dispatcher) apply(changed changes) {
	d.dueBelow = max(d.dueBelow, changed.flushBelow)
	if changed.configured {
		d.pacing, d.passed, d.checked = pacing{}, passedItems{}, false
		d.main.reset()
		if d.deferred != nil {
			d.deferred.endBackoffs()
		}
	}
	if changed.itemsRemoved {
		d.main.enter(normal, 0)
		if d.deferred != nil {
			d.deferred.held.stale = true
		}
	}
}

// open finds the logs. No batch may leave the main log until the keys of the deferred items are known.
func (d *dispatcher) open(ctx context.Context) error {
	if d.checked {
		return nil
	}
	main, err := d.loop.store.Log(MainLog)
	if err != nil {
		return err
	}
	d.main.log = main
	if d.deferred == nil || d.deferred.revision != d.Revision {
		if err := d.loadDeferred(ctx); err != nil {
			return err
		}
	}
	d.checked = true
	return nil
}

func (d *dispatcher) takeTurn(ctx context.Context) (next time.Time) {
	if d.deferred != nil && d.deferred.isEmpty() {
		d.deferred = nil
	}
	if d.deferred == nil {
		return d.stepMain(ctx)
	}
	if !d.Policy.Defer { // What was deferred before the queue became ordered goes first.
		return d.stepDeferred(ctx)
	}
	first, second := d.stepMain, d.stepDeferred
	if d.deferredFirst {
		first, second = second, first
	}
	next = first(ctx)
	if next.Equal(atOnce) {
		d.deferredFirst = !d.deferredFirst
		return atOnce
	}
	return earlier(next, second(ctx))
}

// backoffEnd returns the zero time unless all that waits is held back by a failure.
func (d *dispatcher) backoffEnd() time.Time {
	end := d.main.dueAt
	if d.deferred != nil && (d.main.isEmpty() || !d.Policy.Defer) {
		end = d.deferred.nextRetry()
	}
	end = later(end, d.notBefore)
	if end.Equal(never) || !end.After(time.Now()) {
		return time.Time{}
	}
	return end
}

// stepMain sends a batch from the main log if one is due, and returns when to look again.
func (d *dispatcher) stepMain(ctx context.Context) time.Time {
	t := &d.main
	waiting := t.log.Waiting()
	if waiting.Items == 0 {
		t.dueAt, d.inPlace, d.passed = time.Time{}, nil, passedItems{}
		d.loop.updateStatus(func(s *Status) { s.Failing = false })
		return never
	}
	if t.dueAt.After(time.Now()) {
		return t.dueAt
	}
	t.log.Cache(t.failures == 0)
	dueAt, err := d.batchDueAt(waiting)
	if err != nil {
		return d.unreadable(ctx, t, err)
	}
	if dueAt.After(time.Now()) {
		return dueAt
	}
	if at := d.mayRequestAt(); at.After(time.Now()) {
		return at
	}

	items, release, err := d.read(ctx, t, d.passed.end)
	defer release()
	switch {
	case err != nil:
		return d.unreadable(ctx, t, err)
	case len(items) == 0 && d.passed != passedItems{}:
		d.passed = passedItems{}
		t.backOff(d.Policy.Backoff)
	case len(items) > 0:
		d.sendMain(ctx, items, waiting)
	}
	return atOnce
}

func (d *dispatcher) sendMain(ctx context.Context, items []queue.Item, waiting queue.Mark) {
	allHeld := true
	items = d.passFollowers(items)
	if d.deferred != nil && len(items) > 0 {
		d.dueBelow = max(d.dueBelow, endOf(items).Items)
		items, allHeld = d.holdFollowers(items)
	}
	if len(items) == 0 {
		return
	}
	a := d.send(ctx, &d.main, items)
	d.dueBelow = max(d.dueBelow, a.end.Items)
	d.gatherUntil = time.Time{}
	if a.delivered >= busyBatch && uint64(len(a.items)) >= waiting.Items {
		d.gatherUntil = gatherTurns.next(a.began)
	}
	switch {
	case len(a.unstored) == 0 || a.mustWait:
	case a.remaining == 0 && allHeld:
		d.passUnstored(a)
	default:
		a.backOff()
	}
}

// batchDueAt returns when the items of the main log make a batch.
func (d *dispatcher) batchDueAt(waiting queue.Mark) (time.Time, error) {
	reaches := func(m queue.Mark) bool { return waiting.Items >= m.Items || waiting.Bytes >= m.Bytes }
	if d.Mode == queue.OneByOne || reaches(d.Policy.Most) {
		return atOnce, nil
	}
	if reaches(d.Policy.Least) {
		return d.gatherUntil, nil
	}
	first, err := d.peek(&d.main, queue.Mark{}, oneItem)
	switch {
	case err != nil:
		return never, err
	case len(first) == 0 || first[0].At.Items < d.dueBelow:
		return d.gatherUntil, nil
	case d.Policy.MaxInterval > 0:
		return later(d.gatherUntil, first[0].Arrived().Add(d.Policy.MaxInterval)), nil
	}
	return never, nil
}

// mayRequestAt returns when the next request may leave. It reserves that request's turn with the rate limiter.
func (d *dispatcher) mayRequestAt() time.Time {
	if d.Policy.Limiter == nil || d.notBefore.After(time.Now()) {
		return d.notBefore
	}
	if d.limiterTurn.IsZero() {
		d.limiterTurn = time.Now().Add(d.Policy.Limiter.Reserve().Delay())
	}
	return d.limiterTurn
}

// batchLimit bounds a track's next batch.
func (d *dispatcher) batchLimit(t *track) queue.Mark {
	limit := d.Policy.Most
	limit.Items = t.itemLimit(limit.Items)
	if d.Mode == queue.OneByOne {
		limit.Items = 1
	}
	if d.maxBytes > 0 && time.Now().Before(d.maxBytesUntil) {
		limit.Bytes = min(limit.Bytes, d.maxBytes)
	}
	return limit
}

// read returns a batch in the step's buffer. The caller must call release, even after an error.
func (d *dispatcher) read(ctx context.Context, t *track, from queue.Mark) (_ []queue.Item, release func(), _ error) {
	clear(d.buffer)
	items, release, err := t.log.Read(ctx, d.buffer, from, d.batchLimit(t))
	d.buffer = items
	return items, release, err
}

// peek returns items in the step's buffer.
func (d *dispatcher) peek(t *track, from, limit queue.Mark) ([]queue.Item, error) {
	clear(d.buffer)
	items, err := t.log.Peek(d.buffer, from, limit)
	d.buffer = items
	return items, err
}

// UnreadablePrefix starts the reason of a failure that is the storage's, not the destination's.
const UnreadablePrefix = "cannot read the queue: "

// unreadable reports a log that cannot be read, and backs off.
func (d *dispatcher) unreadable(ctx context.Context, t *track, err error) time.Time {
	if ctx.Err() == nil {
		d.recordFailure(t, Outcome{Reason: UnreadablePrefix + err.Error()}, true)
		t.backOff(d.Policy.Backoff)
	}
	return atOnce
}

// recordFailure shows a failure in the status. One that holds up the main log is logged, once for each cause.
func (d *dispatcher) recordFailure(t *track, o Outcome, holdsUp bool) {
	isNew := false
	d.loop.updateStatus(func(s *Status) {
		if t.place == MainLog {
			isNew = holdsUp && (!s.Failing || s.LastFailure.Status != o.Status)
			s.Failing = holdsUp
		} else if s.Failing {
			return // What holds up the main log matters more.
		}
		s.LastFailure, s.LastFailureAt = o, time.Now()
	})
	if isNew {
		d.loop.logger.Warn("delivery is failing; the items are kept and retried", "status", o.Status, "reason", o.Reason)
	}
}
