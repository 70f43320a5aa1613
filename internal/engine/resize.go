package engine

import (
	"slices"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// A queue gains subqueues at once, but three changes must wait until logs are
// empty: losing a subqueue, hashing keys over another number of subqueues, and
// removing an orphan. The Engine looks again every resizeEvery until they are done.
const resizeEvery = 200 * time.Millisecond

// keyPartitionsPrefix starts the store's keys for the number of subqueues that
// a queue's keys are hashed over. An absent key means one subqueue.
const keyPartitionsPrefix = "spread/"

const cannotRemove = "cannot remove what is left of an empty queue"

func (e *Engine) resize(q *Queue) {
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	e.resizeLocked(q)
}

// resizeLocked brings a queue's logs nearer to its settings, and looks again later if they are not there yet.
func (e *Engine) resizeLocked(q *Queue) {
	delete(e.toResize, q)
	if e.closed || e.find(q.id) != q {
		return
	}
	var done bool
	if q.delivery == nil {
		done = q.removeIfEmpty()
	} else {
		done = q.shrink()
	}
	if done {
		return
	}
	e.toResize[q] = struct{}{}
	if e.resizeTimer == nil {
		e.resizeTimer = time.AfterFunc(resizeEvery, e.resizeAgain)
	}
}

func (e *Engine) resizeAgain() {
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	queues := e.toResize
	e.resizeTimer, e.toResize = nil, map[*Queue]struct{}{}
	for q := range queues {
		e.resizeLocked(q)
	}
}

// removeIfEmpty removes an orphan that holds nothing. It reports whether waiting longer would change nothing.
func (q *Queue) removeIfEmpty() (done bool) {
	if q.pins.Load() > 0 || q.subs[0].runsElsewhere() {
		return false
	}
	wasBusy := slices.ContainsFunc(q.subs, (*Subqueue).busy)
	if !q.sealIfEmpty() {
		return !wasBusy && !slices.ContainsFunc(q.subs, (*Subqueue).busy)
	}
	q.warn(cannotRemove, q.removeLogs())
	q.warn(cannotRemove, queue.Put(q.engine.Backend, keyPartitionsPrefix+q.id, nil))
	q.engine.mu.Lock()
	defer q.engine.mu.Unlock()
	delete(q.engine.queues, q.id)
	return true
}

// shrink removes the surplus subqueues that are empty. It reports whether the logs now fit the settings.
func (q *Queue) shrink() (done bool) {
	want := q.storage.Concurrency
	q.repartitionKeys(want)
	for sub := q.detachSurplus(); sub != nil; sub = q.detachSurplus() {
		q.warn(cannotRemove, sub.remove())
		q.shareRateLimit()
	}
	return q.keyPartitions == want && len(q.subs) == want
}

// detachSurplus takes the last subqueue out of the queue, if it is no longer needed.
func (q *Queue) detachSurplus() *Subqueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	last := q.subs[len(q.subs)-1]
	if len(q.subs) <= max(q.storage.Concurrency, q.keyPartitions) || last.runsElsewhere() || last.inUse() {
		return nil
	}
	q.subs = q.subs[:len(q.subs)-1]
	return last
}

// storedKeyPartitions returns the number of subqueues that the items already in the queue were hashed over.
func (q *Queue) storedKeyPartitions(s Storage) int {
	if s.Key == nil {
		return s.Concurrency
	}
	n := q.keyPartitions
	if q.delivery != nil && q.storage.Key != nil {
		return n // A running queue changes its number only in repartitionKeys.
	}
	if stored, err := q.engine.Backend.Get(keyPartitionsPrefix + q.id); err == nil {
		n, _ = strconv.Atoi(string(stored))
	}
	if n > len(q.subs) { // The subqueues that never got an item are not stored.
		q.warn("cannot open all the subqueues that the queue's keys are hashed over", q.growTo(q.path, n))
	}
	return max(1, min(n, len(q.subs)))
}

// repartitionKeys changes the number of subqueues that keys are hashed over,
// but only while nothing waits. Otherwise one key's items would be in two
// subqueues at once, and lose their order. For the same reason, nodes whose
// settings for the queue differ keep the number that they share.
func (q *Queue) repartitionKeys(want int) {
	if q.keyPartitions == want {
		return
	}
	key, value := keyPartitionsPrefix+q.id, []byte(strconv.Itoa(want))
	stored, err := q.engine.Backend.Get(key)
	if err != nil {
		return
	}
	// Another node may have seen the queue empty, but this one may have stored items since.
	alreadyStored := string(stored) == string(value)
	if q.hasWaiting() || !alreadyStored && q.differsElsewhere() {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// The lock keeps new writes out, so what is seen now still holds after the Put.
	if q.hasWaiting() || !alreadyStored && queue.Put(q.engine.Backend, key, value) != nil {
		return
	}
	q.keyPartitions = want
}
