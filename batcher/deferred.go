package batcher

import (
	"context"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// missesInRound is how many requests in a round of the failed log may deliver nothing.
const missesInRound = 4

// deferral is what a Loop knows of its deferred items. All of it can be read
// again from their logs, and its size does not depend on how many they are.
type deferral struct {
	revision string // that of the settings under which the keys were read
	failed   failedTrack
	blocked  blockedTrack
	held     heldTrack
	// keys has the key of every deferred item, and of some that have left.
	keys *keySet
	// keyed says which logs have items with keys.
	keyed [MainLog]bool
	turn  Place // the log that is looked at first
}

// failedTrack retries the failed log in rounds, with a back-off between them. An item that fails
// again goes to the log's end, or with no room stays where it is. One pass over the log may take many
// rounds. It ends where the log ended when it began, so that every item gets its turn.
type failedTrack struct {
	track
	pass   queue.Span // what is left of it; zero between passes
	misses int        // in this round
}

func (d *dispatcher) newDeferral() *deferral {
	f := &deferral{revision: d.Revision, keys: newKeySet(d.Policy.loops)}
	f.blocked.groups = map[string]*group{}
	for place, t := range f.tracks() {
		t.place = Place(place)
	}
	return f
}

func (f *deferral) tracks() [MainLog]*track {
	return [...]*track{FailedLog: &f.failed.track, BlockedLog: &f.blocked.track, HeldLog: &f.held.track}
}

func (f *deferral) isEmpty() bool {
	return f.failed.isEmpty() && f.blocked.isEmpty() && f.held.isEmpty()
}

func (f *deferral) endBackoffs() {
	for _, t := range f.tracks() {
		t.reset()
	}
	f.held.stale = true
}

// nextRetry returns when a deferred item is next sent.
func (f *deferral) nextRetry() time.Time {
	next := never
	for _, t := range f.tracks() {
		if !t.isEmpty() && (t.place != HeldLog || t.failures > 0) {
			next = earlier(next, t.dueAt)
		}
	}
	return next
}

// loadDeferred reads the keys and groups of the items that were deferred before.
func (d *dispatcher) loadDeferred(ctx context.Context) error {
	var f *deferral
	for place := range MainLog {
		log, err := d.loop.store.Log(place)
		if err != nil {
			return err
		}
		if waitingIn(log).Items == 0 {
			continue
		}
		if f == nil {
			f = d.newDeferral()
			f.held.stale = true
		}
		t := f.tracks()[place]
		t.log = log
		if err := d.loadLog(ctx, f, t); err != nil {
			return err
		}
	}
	d.deferred = f
	return nil
}

func (d *dispatcher) loadLog(ctx context.Context, f *deferral, t *track) error {
	var from queue.Mark
	for ctx.Err() == nil {
		items, err := d.peek(t, from, page)
		if err != nil || len(items) == 0 {
			return err
		}
		from = endOf(items)
		f.keyed[t.place] = d.addKeys(f.keys, items) || f.keyed[t.place]
		if t.place == BlockedLog {
			f.blocked.register(items, queue.Span{From: items[0].At, To: from})
		}
	}
	return ctx.Err()
}

// placeFor returns the log for an item that has failed on its own account.
func (d *dispatcher) placeFor(o Outcome) Place {
	if d.deferred == nil {
		d.deferred = d.newDeferral()
	}
	if o.Verdict == Blocked && d.deferred.blocked.admit(o.Group) {
		return BlockedLog
	}
	return FailedLog
}

// moveTo moves items to the end of a deferred log.
func (d *dispatcher) moveTo(from, to Place, items []queue.Item) error {
	return d.moveBy(from, to, items, func() (Log, error) { return d.loop.store.Defer(from, to, items) })
}

// moveBy is moveTo with the call to the Store that does it.
func (d *dispatcher) moveBy(from, to Place, items []queue.Item, move func() (Log, error)) error {
	f := d.deferred
	t := f.tracks()[to]
	wasEmpty := t.isEmpty()
	var added queue.Span
	if t.log != nil {
		added.From = t.log.End()
	}
	log, err := move()
	if err != nil {
		return err
	}
	d.left(from, items)
	t.log = log
	added.To = t.log.End()

	f.keyed[to] = d.addKeys(f.keys, items) || f.keyed[to]
	if to == HeldLog {
		f.held.stale = f.held.stale || f.keys.isApproximate() || f.held.review != nil
		return nil
	}
	if review := f.held.review; review != nil {
		d.addKeys(review.keys, items)
	}
	if to == BlockedLog {
		f.blocked.register(items, added)
	}
	if wasEmpty {
		t.reset()
		t.backOff(d.Policy.Backoff)
		d.warnDeferred(len(items), items[0].Meta.Deferral)
	}
	return nil
}

func (d *dispatcher) warnDeferred(items int, cause *queue.Deferral) {
	if time.Since(d.loggedDeferralAt) > 10*time.Second {
		d.loggedDeferralAt = time.Now()
		d.loop.logger.Warn("items were deferred; they are retried while the queue goes on",
			"items", items, "status", cause.Status, "reason", cause.Reason)
	}
}

// stepDeferred works on the first deferred log that is due, and returns when to look again.
func (d *dispatcher) stepDeferred(ctx context.Context) time.Time {
	f := d.deferred
	next := never
	for range MainLog {
		t := f.tracks()[f.turn]
		f.turn = (f.turn + 1) % MainLog
		next = earlier(next, d.stepTrack(ctx, t))
		if next.Equal(atOnce) {
			break
		}
	}
	return next
}

func (d *dispatcher) stepTrack(ctx context.Context, t *track) time.Time {
	held := &d.deferred.held
	mustReview := t.place == HeldLog && (held.review != nil || held.crowded)
	switch {
	case t.isEmpty() && !mustReview:
		return never
	case t.dueAt.After(time.Now()):
		return t.dueAt
	case t.place == HeldLog:
		return d.stepHeld(ctx)
	}
	if at := d.mayRequestAt(); at.After(time.Now()) {
		return at
	}
	var err error
	if t.place == FailedLog {
		err = d.stepFailed(ctx)
	} else {
		err = d.stepBlocked(ctx)
	}
	if err != nil {
		return d.unreadable(ctx, t, err)
	}
	return atOnce
}

// sendDeferred sends items of the failed or the blocked log. Any that leave may release held items.
func (d *dispatcher) sendDeferred(ctx context.Context, t *track, items []queue.Item) *attempt {
	a := d.send(ctx, t, items)
	if a.delivered+a.dead > 0 && d.deferred.keyed[t.place] {
		d.deferred.held.stale = true
	}
	return a
}

func (d *dispatcher) stepFailed(ctx context.Context) error {
	t := &d.deferred.failed
	if t.pass == (queue.Span{}) {
		t.pass.To = t.log.End()
	}
	items, release, err := d.read(ctx, &t.track, t.pass.From)
	defer release()
	if err != nil {
		return err
	}
	items = before(items, t.pass.To)
	if len(items) == 0 {
		t.pass = queue.Span{}
		t.endRound(d.Policy.Backoff)
		return nil
	}

	a := d.sendDeferred(ctx, &t.track, items)
	if a.remaining > 0 {
		return nil
	}
	t.pass.From = a.end
	if a.delivered+a.dead == 0 {
		t.misses++
	}
	switch {
	case t.isEmpty():
		t.pass, t.misses = queue.Span{}, 0
	case t.pass.From == t.pass.To:
		t.pass = queue.Span{}
		t.endRound(d.Policy.Backoff)
	case t.misses >= missesInRound:
		t.endRound(d.Policy.Backoff)
	}
	return nil
}

func (t *failedTrack) endRound(b Backoff) {
	t.misses = 0
	t.backOff(b)
}

// compact moves the first items of a log to its end if they keep much settled
// storage from being given back. It reports whether it did. The held log keeps
// its order only if all of its items move at once.
func (d *dispatcher) compact(t *track) (bool, error) {
	first, err := d.peek(t, queue.Mark{}, oneItem)
	if err != nil || len(first) == 0 {
		return false, err
	}
	waiting := t.log.Waiting()
	pinned := t.log.End().Sub(first[0].At).Sub(waiting)
	if pinned.Bytes < d.Policy.mayPin()+waiting.Bytes {
		return false, nil
	}
	items, err := d.peek(t, queue.Mark{}, page)
	if err != nil || len(items) == 0 || t.place == HeldLog && uint64(len(items)) < waiting.Items {
		return false, err
	}
	return d.moveTo(t.place, t.place, items) == nil, nil // With no room, the log stays as it is.
}
