package engine

import (
	"errors"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// layout is the logs that a queue has now. After a change of settings it may
// have more subqueues than they ask for, until those are empty.
type layout struct {
	path          string
	subs          []*Subqueue // replaced, never changed in place
	dead          queue.Log   // see deadLog and openDeadLog
	keyPartitions int         // on a lone node, keys are hashed over this many of the first subqueues
	sealed        bool        // the queue takes no items: it is gone, or about to change its path
	backlogProbe  backlogProbe
}

// newLogs are logs that are open, but not yet part of their queue.
type newLogs struct {
	path string
	dead queue.Log // set for a new queue or a new path; these logs then replace the old
	subs []*Subqueue
}

// openLogs opens what the queue lacks to have n subqueues under a path.
func (q *Queue) openLogs(path string, n int) (newLogs, error) {
	logs := newLogs{path: path}
	have := len(q.subs)
	if q.deadLog() == nil || q.path != path {
		dead, err := q.firstDeadLog(path)
		if err != nil {
			return newLogs{}, err
		}
		logs.dead, have = dead, 0
	}
	for index := have; index < n; index++ {
		sub, err := openSubqueue(q, index, path)
		if err != nil {
			logs.close()
			return newLogs{}, err
		}
		logs.subs = append(logs.subs, sub)
	}
	return logs, nil
}

// close ignores errors, since nothing was written to the logs.
func (l newLogs) close() {
	if l.dead != nil {
		_ = l.dead.Close()
	}
	for _, sub := range l.subs {
		for _, log := range sub.allLogs() {
			_ = log.Close()
		}
	}
}

// addLogs puts new logs to use, and lists the queue if it is new.
func (q *Queue) addLogs(logs newLogs) error {
	var errs []error
	kept := q.subs
	if logs.dead != nil && q.deadLog() != nil {
		errs = append(errs, copyModes(q.subs, logs.subs), q.removeLogs())
		kept = nil
	}
	q.mu.Lock()
	q.path, q.subs = logs.path, slices.Concat(kept, logs.subs)
	if logs.dead != nil {
		q.dead = logs.dead
	}
	q.mu.Unlock()

	for _, sub := range logs.subs {
		errs = append(errs, sub.competeForLease())
	}
	q.engine.mu.Lock()
	q.engine.queues[q.id] = q
	q.engine.mu.Unlock()
	return errors.Join(errs...)
}

// copyModes gives the subqueues under a new path the modes of those that they replace, so that a stop still holds.
func copyModes(from, to []*Subqueue) error {
	var errs []error
	for i := range min(len(from), len(to)) {
		errs = append(errs, copyMode(from[i].log, to[i].log))
	}
	return errors.Join(errs...)
}

func copyMode(from, to queue.Log) error {
	old, err := from.Cursor()
	if err != nil || old.Mode == queue.Running {
		return err
	}
	cursor, err := to.Cursor()
	if err != nil {
		return err
	}
	cursor.Mode = old.Mode
	return to.SaveCursor(cursor, true)
}

// growTo gives the queue n subqueues under a path.
func (q *Queue) growTo(path string, n int) error {
	logs, err := q.openLogs(path, n)
	if err != nil {
		return err
	}
	return q.addLogs(logs)
}

func (q *Queue) removeLogs() error {
	errs := []error{removeLog(q.deadLog())}
	for _, sub := range q.subs {
		errs = append(errs, sub.remove())
	}
	return errors.Join(errs...)
}

// removeLog only closes a log that another node has just appended to. openStoredLogs finds it again.
func removeLog(log queue.Log) error {
	if err := log.Remove(); err != nil {
		return errors.Join(err, log.Close())
	}
	return nil
}

// size is the storage that the queue uses, in bytes.
func (q *Queue) size() int64 {
	size := q.deadLog().Size()
	for _, sub := range q.Subqueues() {
		size += sub.size()
	}
	return size
}

// hasWaiting reports whether items wait in the queue, or are on their way there.
func (l *layout) hasWaiting() bool { return slices.ContainsFunc(l.subs, (*Subqueue).hasWaiting) }

// inUse reports whether any of the logs holds items, or is about to.
func (l *layout) inUse() bool {
	// A dead letter or a retained copy is stored before its item is settled, and any subqueue may store
	// one. So the waiting items of all of them are looked at first.
	return l.hasWaiting() || slices.ContainsFunc(l.subs, (*Subqueue).hasSideItems) || holdsItems(l.dead)
}

func (q *Queue) holdsAnything() bool {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.inUse()
}

// holdsItems is also true of a log that cannot be read.
func holdsItems(log queue.Log) bool {
	waiting, err := queue.Waiting(log)
	return err != nil || waiting.Items > 0
}

// sealIfEmpty reports whether the queue holds nothing, and then keeps it so.
func (q *Queue) sealIfEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.inUse() {
		return false
	}
	q.sealed = true
	return true
}

func (q *Queue) setSealed(sealed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sealed = sealed
}
