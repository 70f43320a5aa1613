package batcher

import (
	"context"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// reviewRest is how many times as long as a review took to read, the next one waits.
const reviewRest = 4

// heldTrack releases the items that wait behind a deferred item of their key.
//
// A keySet cannot forget a key, and may claim one that it never had. So a review
// builds a new set from the failed and blocked logs, sends each held item whose
// key is not in it, and then puts the new set in the place of the old.
type heldTrack struct {
	track
	// stale says that a held item may be free to go.
	stale bool
	// crowded says that items which found no room here wait in the main log, for a review like these.
	crowded bool
	review  *review // nil between reviews
	// When the last review ended, and how long it spent reading.
	reviewedAt time.Time
	reviewCost time.Duration
}

// reviewPhase is the part of a review that is in progress.
type reviewPhase uint8

const (
	readingFailed  reviewPhase = iota // adds the keys of the failed log
	readingBlocked                    // adds the keys of the blocked log
	releasing                         // sends the items that were held when the review began, if they are free
	readingHeld                       // adds the keys of the items that were held since
	reviewed
)

// review is one pass over the held log. It is done a page or a batch at a time,
// between the other logs' batches. moveTo adds the keys of what they defer meanwhile.
type review struct {
	phase reviewPhase
	keys  *keySet
	span  queue.Span // what the phase has left to look at
	cost  time.Duration
}

// holdFollowers moves the items whose key is deferred from a batch of the main
// log to the held log, and returns the rest. allHeld is false if there was no room.
func (d *dispatcher) holdFollowers(items []queue.Item) (rest []queue.Item, allHeld bool) {
	keys := d.deferred.keys
	if keys.isEmpty() {
		return items, true
	}
	items, followers := d.partitionFree(items, keys)
	if len(followers) == 0 {
		return items, true
	}
	err := d.moveTo(MainLog, HeldLog, followers)
	if err == nil {
		return items, true
	}
	// They wait in place. Once they fill a batch, so does everything behind them.
	if len(items) == 0 {
		reason := "an item waits behind a deferred one, and there is no room to set it aside: " + err.Error()
		d.recordFailure(&d.main, Outcome{Reason: reason}, true)
		d.main.backOff(d.Policy.Backoff)
	}
	d.deferred.held.crowded = true
	return items, false
}

// nextReviewAt keeps reviews to a small share of the Loop's time. One is made now
// and then for no known reason, as items can leave without the Loop, and a set can be mistaken.
func (t *heldTrack) nextReviewAt(b Backoff) time.Time {
	rest := reviewRest * t.reviewCost
	if !t.stale {
		rest = max(reviewRest*rest, b.Max)
	}
	return t.reviewedAt.Add(rest)
}

// stepHeld does the next piece of a review, and returns when to look again.
func (d *dispatcher) stepHeld(ctx context.Context) time.Time {
	t := &d.deferred.held
	if t.review == nil {
		if at := t.nextReviewAt(d.Policy.Backoff); at.After(time.Now()) {
			return at
		}
		t.review, t.stale, t.crowded = &review{keys: newKeySet(d.Policy.loops)}, false, false
	}
	r := t.review
	next := atOnce
	var err error
	if r.phase == releasing {
		next, err = d.release(ctx, r)
	}
	if err == nil {
		err = d.readKeys(r)
	}
	if err == nil && r.phase == reviewed {
		d.deferred.keys = r.keys
		t.review, t.reviewedAt, t.reviewCost = nil, time.Now(), r.cost
		if !t.isEmpty() {
			_, err = d.compact(&t.track)
		}
	}
	if err != nil {
		return d.unreadable(ctx, &t.track, err)
	}
	return next
}

// readKeys adds keys to the review's set until it has read a full page, or has come to a phase that reads none.
func (d *dispatcher) readKeys(r *review) error {
	began := time.Now()
	defer func() { r.cost += time.Since(began) }()
	f := d.deferred
	for r.phase != releasing && r.phase != reviewed {
		t := f.tracks()[min(Place(r.phase), HeldLog)]
		if !t.isEmpty() && f.keyed[t.place] {
			items, err := d.peek(t, r.span.From, page)
			if err != nil {
				return err
			}
			d.addKeys(r.keys, items)
			if len(items) > 0 && endOf(items).Items < t.log.End().Items {
				r.span.From = endOf(items)
				return nil
			}
		}
		r.phase++
		r.span = queue.Span{}
		if r.phase == releasing && f.held.log != nil {
			r.span.To = f.held.log.End()
		}
	}
	return nil
}

// release sends the next held items that are free to go, and returns when to look again.
func (d *dispatcher) release(ctx context.Context, r *review) (time.Time, error) {
	t := &d.deferred.held
	isFree := func(item *queue.Item) bool { return d.isFree(item, r.keys) }
	defer func() {
		if r.span.From.Items >= r.span.To.Items {
			r.phase = readingHeld
		}
	}()
	if t.isEmpty() {
		r.span.From = r.span.To
		return atOnce, nil
	}

	began := time.Now()
	found, err := d.seek(&t.track, &r.span, isFree)
	r.cost += time.Since(began)
	if err != nil || !found {
		return atOnce, err
	}
	if at := d.mayRequestAt(); at.After(time.Now()) {
		return at, nil
	}
	items, release, err := d.read(ctx, &t.track, r.span.From)
	defer release()
	if err != nil {
		return atOnce, err
	}
	items, _ = d.partitionFree(before(items, r.span.To), r.keys)
	if len(items) == 0 {
		return atOnce, nil
	}

	a := d.send(ctx, &t.track, items)
	if len(a.unstored) > 0 { // They stay here, so their keys must be in the new set.
		d.addKeys(r.keys, a.items)
	}
	if a.remaining == 0 {
		r.span.From = a.end
	}
	return atOnce, nil
}
