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
// a queue's keys are hashed over. An absent key means one subqueue. A cluster stores a keyLayout there.
const keyPartitionsPrefix = "spread/"

const (
	cannotRemove           = "cannot remove what is left of an empty queue"
	cannotOpenKeySubqueues = "cannot open all the subqueues that the queue's keys are hashed over"
)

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
	if !q.openKeySubqueues(q.keyLayout()) || q.pins.Load() > 0 || q.subs[0].runsElsewhere() {
		return false
	}
	wasBusy := slices.ContainsFunc(q.subs, (*Subqueue).busy)
	if !q.sealIfEmpty() {
		return !wasBusy && !slices.ContainsFunc(q.subs, (*Subqueue).busy)
	}
	if !q.forgetKeyPartitions() {
		q.setSealed(false)
		return false
	}
	q.warn(cannotRemove, q.removeLogs())
	q.engine.mu.Lock()
	defer q.engine.mu.Unlock()
	delete(q.engine.queues, q.id)
	return true
}

// forgetKeyPartitions deletes what the store has for an empty queue, and reports whether the queue may go.
func (q *Queue) forgetKeyPartitions() bool {
	if q.engine.shared != nil {
		return q.switchKeyLayout(noKeyLayout) // A node that has only just started may be writing.
	}
	q.warn(cannotRemove, queue.Put(q.engine.Backend, keyPartitionsPrefix+q.id, nil))
	return true
}

// shrink removes the surplus subqueues that are empty. It reports whether the logs now fit the settings.
func (q *Queue) shrink() (done bool) {
	if q.engine.shared != nil {
		done = q.switchKeyLayout(q.storage.keyLayout())
	} else {
		done = q.repartitionKeys(q.storage.Concurrency)
	}
	for sub := q.detachSurplus(); sub != nil; sub = q.detachSurplus() {
		q.warn(cannotRemove, sub.remove())
		q.shareRateLimit()
	}
	return done && len(q.subs) == q.storage.Concurrency && q.forgetUnusedKeyPartitions()
}

// forgetUnusedKeyPartitions deletes the number that an earlier key has left, once a queue without one is down to
// one subqueue. A later key would otherwise send new items past those that wait there. It reports whether it could.
func (q *Queue) forgetUnusedKeyPartitions() (done bool) {
	if q.engine.shared != nil || q.storage.Key != nil || len(q.subs) > 1 {
		return true
	}
	stored, err := q.engine.Backend.Get(keyPartitionsPrefix + q.id)
	if stored != nil {
		err = queue.Put(q.engine.Backend, keyPartitionsPrefix+q.id, nil)
	}
	return err == nil
}

// detachSurplus takes the last subqueue out of the queue, if it is no longer needed.
func (q *Queue) detachSurplus() *Subqueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	last := q.subs[len(q.subs)-1]
	needed := max(q.storage.Concurrency, q.keyPartitions, q.keyLayout().Subqueues)
	if len(q.subs) <= needed || last.runsElsewhere() || last.inUse() {
		return nil
	}
	q.subs = q.subs[:len(q.subs)-1]
	return last
}

// storedKeyPartitions returns the number of subqueues that the items already in the queue were hashed over.
// A cluster goes by its keyLayout instead.
func (q *Queue) storedKeyPartitions(s Storage) int {
	if s.Key == nil || q.engine.shared != nil {
		return s.Concurrency
	}
	n := q.keyPartitions
	if q.delivery == nil || q.storage.Key == nil { // A running queue changes its number only in repartitionKeys.
		if stored, err := q.engine.Backend.Get(keyPartitionsPrefix + q.id); err == nil {
			n, _ = strconv.Atoi(string(stored))
		}
	}
	// A subqueue that never got an item is not stored, and a new path has only those that the settings ask for.
	if n > len(q.subs) {
		q.warn(cannotOpenKeySubqueues, q.growTo(q.path, n))
	}
	return max(1, min(n, len(q.subs)))
}

// repartitionKeys changes the number of subqueues that a lone node hashes keys over, and
// reports whether it is the one wanted. It does so only while nothing waits.
// Otherwise one key's items would be in two subqueues at once, and lose their order.
func (q *Queue) repartitionKeys(want int) (done bool) {
	if q.keyPartitions == want {
		return true
	}
	if q.hasWaiting() {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// The lock keeps new writes out, so what is seen now still holds after the Put.
	if q.hasWaiting() || queue.Put(q.engine.Backend, keyPartitionsPrefix+q.id, []byte(strconv.Itoa(want))) != nil {
		return false
	}
	q.keyPartitions = want
	return true
}
