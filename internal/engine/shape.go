package engine

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// reshapeEvery is how often a queue that waits to lose a subqueue, or to
// spread its keys anew, is looked at.
const reshapeEvery = 200 * time.Millisecond

// growth is the logs that a queue is about to gain.
type growth struct {
	path string
	dead queue.Log // set for a new queue or a new path, whose logs replace the old
	subs []*Subqueue
}

// prepareGrowth opens what the queue lacks to have n subqueues under a path.
func (q *Queue) prepareGrowth(path string, n int) (g growth, err error) {
	open := func(name string) (queue.Log, error) {
		return q.engine.Backend.OpenLog(queue.LogOptions{Name: name, Path: path})
	}
	g.path = path
	have := len(q.subs)
	if q.dead == nil || q.path != path {
		if g.dead, err = open(q.id + deadSuffix); err != nil {
			return growth{}, err
		}
		have = 0
	}
	for i := have; i < n; i++ {
		sub := &Subqueue{queue: q, index: i, name: q.id, release: func() {}}
		if i > 0 {
			sub.name += "." + strconv.Itoa(i+1)
		}
		if sub.log, err = open(sub.name); err != nil {
			g.abandon()
			return growth{}, err
		}
		g.subs = append(g.subs, sub)
	}
	return g, nil
}

func (g growth) abandon() {
	// Nothing was written to them.
	if g.dead != nil {
		_ = g.dead.Close()
	}
	for _, sub := range g.subs {
		_ = sub.log.Close()
	}
}

// grow puts prepared logs to use, and lists the queue if it is new.
func (q *Queue) grow(g growth) error {
	e := q.engine
	var errs []error
	keep := q.subs
	if g.dead != nil && q.dead != nil {
		errs, keep = append(errs, q.removeLogs()), nil
	}
	q.mu.Lock()
	q.path, q.subs = g.path, slices.Concat(keep, g.subs)
	if g.dead != nil {
		q.dead = g.dead
	}
	q.mu.Unlock()
	for _, sub := range g.subs {
		errs = append(errs, sub.compete())
	}
	e.mu.Lock()
	e.queues[q.id] = q
	e.mu.Unlock()
	return errors.Join(errs...)
}

// empty reports whether nothing waits in the queue, or is on its way there.
func (q *Queue) empty(deadToo bool) bool {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.emptyLocked(deadToo)
}

func (q *Queue) emptyLocked(deadToo bool) bool {
	// A dead letter is stored before its item is settled, so the subqueues are looked at first.
	return !slices.ContainsFunc(q.subs, (*Subqueue).occupied) && !(deadToo && holdsItems(q.dead))
}

func holdsItems(log queue.Log) bool {
	waiting, err := queue.Waiting(log)
	return err != nil || waiting.Items > 0
}

func (q *Queue) sealIfEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	empty := q.emptyLocked(true)
	q.sealed = q.sealed || empty
	return empty
}

func (q *Queue) removeLogs() error {
	errs := []error{removeLog(q.dead)}
	for _, sub := range q.subs {
		errs = append(errs, sub.remove())
	}
	return errors.Join(errs...)
}

// removeLog leaves a log that another node has just added to for adopt to find.
func removeLog(log queue.Log) error {
	if err := log.Remove(); err != nil {
		return errors.Join(err, log.Close())
	}
	return nil
}

func (e *Engine) reshape(q *Queue) {
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	e.reshapeLocked(q)
}

// reshapeLocked brings a queue nearer to its settings, and looks again later if it is not there yet.
func (e *Engine) reshapeLocked(q *Queue) {
	delete(e.unsettled, q)
	if e.closed || e.find(q.id) != q || q.reshape() {
		return
	}
	e.unsettled[q] = struct{}{}
	if e.reshaper != nil {
		return
	}
	e.reshaper = time.AfterFunc(reshapeEvery, func() {
		e.changeMu.Lock()
		defer e.changeMu.Unlock()
		queues := e.unsettled
		e.reshaper, e.unsettled = nil, map[*Queue]struct{}{}
		for q := range queues {
			e.reshapeLocked(q)
		}
	})
}

// reshape reports whether waiting longer would change nothing.
func (q *Queue) reshape() (settled bool) {
	e := q.engine
	if q.setup == nil {
		if q.runsElsewhere() {
			return false
		}
		if !q.sealIfEmpty() {
			return !slices.ContainsFunc(q.subs, (*Subqueue).busy)
		}
		q.warnUnremoved(q.removeLogs())
		q.warnUnremoved(queue.Put(e.Backend, spreadKey+q.id, nil))
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.queues, q.id)
		return true
	}
	want := q.setup.config.Concurrency
	q.respread(want)
	for {
		q.mu.Lock()
		last := q.subs[len(q.subs)-1]
		surplus := len(q.subs) > max(want, q.spread) && !last.runsElsewhere() && !last.occupied()
		if surplus {
			q.subs = q.subs[:len(q.subs)-1]
		}
		q.mu.Unlock()
		if !surplus {
			return q.spread == want && len(q.subs) == want
		}
		q.warnUnremoved(last.remove())
		q.shareRate()
	}
}

func (q *Queue) warnUnremoved(err error) {
	if err != nil && !errors.Is(err, queue.ErrNotEmpty) {
		q.engine.Logger.Warn("cannot remove what is left of an empty queue", "queue", q.id, "error", err)
	}
}

// spreadKey starts the store's keys for how many subqueues a queue's keys are
// spread over. No key stands for one.
const spreadKey = "spread/"

// spreadFor returns the spread that the items already in the queue were dealt with.
func (q *Queue) spreadFor(s *setup) int {
	if s == nil {
		return q.spread
	}
	if !hasKeys(&s.config) {
		return s.config.Concurrency
	}
	stored, err := q.engine.Backend.Get(spreadKey + q.id)
	spread, _ := strconv.Atoi(string(stored))
	if err != nil {
		spread = q.spread
	}
	if spread > len(q.subs) { // The subqueues that never got an item are not stored.
		if g, err := q.prepareGrowth(q.path, spread); err == nil {
			q.warnUnremoved(q.grow(g))
		}
	}
	return max(1, min(spread, len(q.subs)))
}

// respread changes the spread only while the queue is empty, or one key's
// items would be in two subqueues at once and lose their order. For the same
// reason, nodes that disagree on the queue keep the spread that they share.
func (q *Queue) respread(want int) {
	if q.spread == want {
		return
	}
	key, value := spreadKey+q.id, []byte(strconv.Itoa(want))
	stored, err := q.engine.Backend.Get(key)
	agreed := string(stored) == string(value) // Another node has seen the queue empty.
	if err != nil || !agreed && (q.contested() || !q.empty(false)) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if agreed || q.emptyLocked(false) && queue.Put(q.engine.Backend, key, value) == nil {
		q.spread = want
	}
}
