package batcher

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// failure is an item's latest failure, with its history.
type failure struct {
	Outcome
	attempts int   // the failures that count towards Policy.MaxAttempts
	own      int   // the failures that were on its own account, whether or not they count
	since    int64 // when the first attempt failed, in Unix nanoseconds
}

// storedFailure returns the failure that a deferred item carries.
func storedFailure(item *queue.Item) (_ failure, found bool) {
	if item.Meta == nil || item.Meta.Deferral == nil {
		return failure{}, false
	}
	d, attempts := item.Meta.Deferral, item.Meta.Attempts
	outcome := Outcome{Status: d.Status, Reason: d.Reason, Group: d.Group}
	return failure{Outcome: outcome, attempts: attempts, own: attempts, since: d.Since}, true
}

// failureOf returns an item's history before this attempt.
func (a *attempt) failureOf(item *queue.Item) failure {
	if a.track.place == MainLog {
		return a.inPlace[item.At.Items]
	}
	f, _ := storedFailure(item)
	return f
}

func (a *attempt) outcomeOf(i int) Outcome {
	if a.result.Each != nil {
		return a.result.Each[i]
	}
	return a.result.Outcome
}

// sorting has the items of a batch by what is to become of them.
type sorting struct {
	delivered, dead []queue.Item
	givenUp         int                   // those of the dead that were not rejected
	followers       []queue.Item          // delivered, but settled only after the dead; see Outcome.FollowsRejected
	deferred        [HeldLog][]queue.Item // by the log that they go to
	// keys has a hash of the key of each item that is still to be delivered. A later item with one of them
	// stays where it is, and so behind the earlier one. A collision only costs that item one more request.
	keys       map[uint64]struct{}
	rejections metaCache[Outcome]
	deferrals  metaCache[failure]
}

// settleItems acts on each item's own verdict.
func (a *attempt) settleItems() {
	s := sorting{delivered: make([]queue.Item, 0, len(a.items)-1)}
	for i := range a.items {
		outcome := a.outcomeOf(i)
		switch {
		case outcome.Verdict != Delivered:
			a.sortFailure(&s, &a.items[i], outcome)
		case !outcome.FollowsRejected:
			s.delivered = append(s.delivered, a.items[i])
		case a.Policy.Hold: // The rejected item will be sent again, and this one after it.
			a.sortFailure(&s, &a.items[i], Outcome{Verdict: NotTried})
		default:
			s.followers = append(s.followers, a.items[i])
		}
	}

	// An item leaves its log no later than another of its key is deferred.
	if len(s.dead) > 0 || !a.split(&s) {
		a.settleDelivered(s.delivered)
	}
	if err := a.storeDead(a.track.place, s.dead); err != nil {
		a.keepUnstored(&s, err)
		return
	}
	a.dead = len(s.dead)
	a.settleDelivered(s.followers)
	for to, items := range s.deferred {
		a.storeDeferred(Place(to), items)
	}
}

// split settles the delivered items together with most of the deferred ones, which it takes out of the
// sorting if they could be stored. It returns false, and does nothing, unless the batch has both kinds.
func (a *attempt) split(s *sorting) bool {
	to := FailedLog
	if len(s.deferred[BlockedLog]) > len(s.deferred[FailedLog]) {
		to = BlockedLog
	}
	splitter, ok := a.loop.store.(Splitter)
	if !ok || len(s.delivered) == 0 || len(s.deferred[to]) == 0 {
		return false
	}
	from := a.track.place
	err := a.moveBy(from, to, s.deferred[to], func() (Log, error) {
		return splitter.Split(from, to, s.delivered, s.deferred[to])
	})
	a.countDelivered(s.delivered)
	if err == nil {
		s.deferred[to] = nil
	}
	return true
}

// sortFailure decides what becomes of an item that was not delivered.
func (a *attempt) sortFailure(s *sorting, item *queue.Item, outcome Outcome) {
	rule := a.Policy.ruleFor(outcome.Verdict)
	if rule.item == repeat {
		a.firstOfKey(s, item)
		a.remaining++
		return
	}
	if rule.item == reject && !a.Policy.Hold {
		s.dead = append(s.dead, a.asDead(s, item, outcome))
		return
	}

	f := a.addFailure(item, outcome, rule)
	if rule.item != reject { // What on_reject: hold keeps is never given up.
		if reason := a.reasonToGiveUp(item, &f, rule); reason != "" {
			s.givenUp++
			s.dead = append(s.dead, a.asDead(s, item, Outcome{Status: f.Status, Reason: reason}))
			return
		}
	}

	isFirst := a.firstOfKey(s, item)
	ownAccount := rule.item == setAside || rule.item == reject
	switch {
	case !ownAccount || a.track.place == MainLog && !a.Policy.Defer:
		a.waitInPlace(item, f)
	case !isFirst: // It is held once the earlier item is deferred.
		a.remaining++
	case a.track.place != BlockedLog || outcome.Verdict != Blocked || groupOf(item) != outcome.Group:
		to := a.placeFor(f.Outcome)
		s.deferred[to] = append(s.deferred[to], s.deferrals.apply(item, f, withDeferral))
		a.deferralCause = cmp.Or(a.deferralCause, f.Outcome)
	default: // It stays blocked where it is.
		a.deferralCause = cmp.Or(a.deferralCause, f.Outcome)
	}
}

// addFailure returns an item's history with one more failure.
func (a *attempt) addFailure(item *queue.Item, outcome Outcome, rule rule) failure {
	f := a.failureOf(item)
	f.Outcome = outcome
	if f.attempts == 0 {
		f.since = a.began.UnixNano()
	}
	if rule.counts {
		f.attempts++
	}
	if rule.item != wait {
		f.own++
	}
	return f
}

// reasonToGiveUp returns "" for an item that may be tried again.
func (a *attempt) reasonToGiveUp(item *queue.Item, f *failure, rule rule) string {
	switch p := &a.Policy; {
	case rule.counts && p.MaxAttempts > 0 && f.attempts >= p.MaxAttempts:
		return fmt.Sprintf("not delivered within retry.max_attempts (%d); the last error was: %s", p.MaxAttempts, f.Reason)
	case rule.counts && p.MaxAttempts == 0 && p.failsAlone(f):
		return fmt.Sprintf("failed %d times or more while other items were delivered; the last error was: %s",
			bulkLoneAttempts, f.Reason)
	case p.expired(item, a.now):
		a.expired++
		return a.expiredReason(f.Reason)
	}
	return ""
}

func (a *attempt) expiredReason(lastError string) string {
	return fmt.Sprintf("not delivered within retry.max_age (%v); the last error was: %s", a.Policy.MaxAge, lastError)
}

// firstOfKey notes that an item is still to be delivered, and reports whether no earlier one of its key is.
func (a *attempt) firstOfKey(s *sorting, item *queue.Item) bool {
	key, found := a.keyOf(item)
	if !found || a.track.place < HeldLog {
		return true
	}
	if s.keys == nil {
		s.keys = map[uint64]struct{}{}
	}
	known := len(s.keys)
	s.keys[maphash.Bytes(sortingSeed, key)] = struct{}{}
	return len(s.keys) > known
}

var sortingSeed = maphash.MakeSeed()

func (d *dispatcher) keyOf(item *queue.Item) (key []byte, found bool) {
	if d.Key == nil {
		return nil, false
	}
	return d.Key(item)
}

func (a *attempt) waitInPlace(item *queue.Item, f failure) {
	a.remaining++
	if !a.mustWait {
		a.mustWait, a.cause = true, f.Outcome
	}
	// An outage fails every item, and only the first one's failure is ever asked for.
	if f.own > 0 || !a.notedHead {
		a.noteInPlace(item, f)
	}
}

func (a *attempt) asDead(s *sorting, item *queue.Item, cause Outcome) queue.Item {
	return s.rejections.apply(item, cause, func(m *queue.Meta, cause Outcome) { setRejection(m, cause, a.now) })
}

func setRejection(m *queue.Meta, cause Outcome, now time.Time) {
	m.Rejection = &queue.Rejection{Time: now.UTC(), Status: cause.Status, Reason: cause.Reason}
	m.Deferral, m.Attempts = nil, 0
}

func withDeferral(m *queue.Meta, f failure) {
	m.Deferral = &queue.Deferral{Since: f.since, Status: f.Status, Reason: f.Reason, Group: f.Group}
	m.Attempts = f.attempts
}

// metaCache edits the Meta of one item after another. Neighbours with the same
// Meta and the same cause share the result, and so its bytes on disk.
type metaCache[Cause comparable] struct {
	cause            Cause
	original, edited *queue.Meta
}

// apply returns a copy of the item with an edited Meta.
func (c *metaCache[Cause]) apply(item *queue.Item, cause Cause, edit func(*queue.Meta, Cause)) queue.Item {
	if c.edited == nil || c.cause != cause || c.original != item.Meta {
		c.cause, c.original, c.edited = cause, item.Meta, item.Meta.Clone()
		edit(c.edited, cause)
	}
	edited := *item
	edited.Meta = c.edited
	return edited
}

// storeDead makes dead letters of items that have their Meta.Rejection.
func (d *dispatcher) storeDead(from Place, items []queue.Item) error {
	if len(items) == 0 {
		return nil
	}
	if err := d.loop.store.Reject(from, items); err != nil {
		return err
	}
	d.left(from, items)
	if time.Since(d.loggedAt) > 10*time.Second {
		d.loggedAt = time.Now()
		why := items[0].Meta.Rejection
		d.loop.logger.Warn("items were rejected", "items", len(items), "status", why.Status, "reason", why.Reason)
	}
	return nil
}

// storeDeferred moves items to a deferred log. With no room there, they wait in place.
func (a *attempt) storeDeferred(to Place, items []queue.Item) {
	if len(items) == 0 {
		return
	}
	err := a.moveTo(a.track.place, to, items)
	if err == nil || a.track.place < HeldLog { // Those logs have no order to keep, so their next items go on.
		return
	}
	a.remaining += len(items)
	a.mustWait = true
	f, _ := storedFailure(&items[0])
	a.cause = f.Outcome
	a.cause.Reason += "; it cannot be deferred, so it holds up the queue: " + err.Error()
	for i := range items {
		f, _ := storedFailure(&items[i])
		a.noteInPlace(&items[i], f)
	}
}

// expireRest gives up the first items of the attempt's log while they are older than MaxAge.
func (a *attempt) expireRest(ctx context.Context) {
	var from queue.Mark
	if a.track.place == MainLog {
		from = a.passed.end
	}
	// The items of the attempt stay as they are, since its caller still looks at them.
	var items []queue.Item
	var s sorting
	unsent := Outcome{Reason: fmt.Sprintf("expired, never sent: it was older than retry.max_age (%v) "+
		"while delivery was failing", a.Policy.MaxAge)}
	for ctx.Err() == nil {
		items, _ = a.track.log.Peek(items, from, page) // The next attempt reports an error.
		fresh := slices.IndexFunc(items, func(item queue.Item) bool { return !a.Policy.expired(&item, a.now) })
		if fresh >= 0 {
			items = items[:fresh]
		}
		for i := range items {
			cause := unsent
			if f, wasSent := storedFailure(&items[i]); wasSent {
				cause = Outcome{Status: f.Status, Reason: a.expiredReason(f.Reason)}
			}
			items[i] = a.asDead(&s, &items[i], cause)
		}
		if err := a.storeDead(a.track.place, items); err != nil {
			a.recordFailure(a.track, unstoredOutcome(err), true)
			return
		}
		if len(items) == 0 || fresh >= 0 {
			return
		}
	}
}
