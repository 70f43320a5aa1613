package batcher

import "time"

const (
	// failuresBeforeHalving is how often a batch of the main log is Failed before it is halved.
	failuresBeforeHalving = 3
	// culpritMemory is how long batches are halved at their first failure, after one item has failed alone.
	culpritMemory = time.Minute

	// After brakeAfter items in a row have each failed alone, the destination is the
	// likelier fault, and the queue sends one request in each brakeInterval.
	brakeAfter    = 100
	brakeInterval = 20 * time.Millisecond
)

// stage says how the next batch of a log is chosen, given what became of the last.
type stage uint8

const (
	// normal sends as many items as a batch may hold.
	normal stage = iota
	// retrying sends the first track.count items, which have failed, and no others.
	retrying
	// halving sends half of the first track.count items, among which one is at fault.
	halving
	// singles sends one item at a time, since several in a row were at fault and
	// halving each batch anew would multiply the requests.
	singles
	// expiring sends the first item alone. It is too old, and is given up only for a failure of its own.
	expiring
	// afterExpiry sends the item behind one that was given up. If it fails too, all that are too old go.
	afterExpiry
)

// track is the state of delivery from one log.
type track struct {
	place Place
	log   Log // nil until the log exists

	stage stage
	count uint64 // see retrying and halving

	failures      int       // back-offs since the last success
	batchFailures int       // times in a row that a whole batch was Failed
	loneFailures  int       // items in a row that were at fault alone
	culpritAt     time.Time // when an item was last Failed alone
	dueAt         time.Time // nothing is sent before then
}

func (t *track) enter(s stage, count int) { t.stage, t.count = s, uint64(count) }

// reset forgets the failures, and makes the track due.
func (t *track) reset() { *t = track{place: t.place, log: t.log} }

func (t *track) isEmpty() bool { return waitingIn(t.log).Items == 0 }

// itemLimit returns how many items the next batch may hold.
func (t *track) itemLimit(most uint64) uint64 {
	switch t.stage {
	case normal:
		return most
	case retrying:
		return min(most, t.count)
	case halving:
		return min(most, (t.count+1)/2)
	default:
		return 1
	}
}

// succeeded records that all n items of a batch were delivered.
func (t *track) succeeded(n int) {
	t.forgetFailures()
	if t.stage == halving && t.count > uint64(n) {
		t.count -= uint64(n)
		return
	}
	t.enter(normal, 0)
}

func (t *track) forgetFailures() { t.failures, t.batchFailures, t.loneFailures = 0, 0, 0 }

// keepsFailing records that a whole batch was Failed, and reports whether it is time to halve it.
// Until then a retry is the same request, which is what a passing failure needs.
func (t *track) keepsFailing(now time.Time) bool {
	t.batchFailures++
	return t.batchFailures >= failuresBeforeHalving || t.place != MainLog || now.Sub(t.culpritAt) < culpritMemory
}

// backOff makes the track wait, for longer each time.
func (t *track) backOff(b Backoff) {
	t.failures++
	t.dueAt = time.Now().Add(b.After(t.failures))
}
