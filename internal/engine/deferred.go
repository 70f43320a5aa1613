package engine

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// deferredLogs are the deferred logs that a worker has open, by their batcher.Place.
type deferredLogs struct {
	// moveMu is held while items go from one waiting log to another.
	moveMu sync.Mutex

	mu   sync.Mutex
	logs [batcher.MainLog]*deferredLog
}

func (d *deferredLogs) get(place batcher.Place) *deferredLog {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.logs[place]
}

func (d *deferredLogs) close() {
	for place := range batcher.MainLog {
		if log := d.get(place); log != nil {
			log.Close()
		}
	}
}

func deferredSuffix(place batcher.Place) string {
	return deferredPrefix + "-" + strconv.Itoa(int(place))
}

// openSharedDeferredLogs opens the deferred logs in a cluster, where this node may not have heard of them yet.
func (s *Subqueue) openSharedDeferredLogs() error {
	if s.queue.engine.shared == nil {
		return nil
	}
	for place := range batcher.MainLog {
		if _, err := s.sideLog(deferredSuffix(place)); err != nil {
			return err
		}
	}
	return nil
}

// hasDeferred also reports true if a deferred log grew while it looked, since an
// item may then have moved to a log that it had passed.
func (s *Subqueue) hasDeferred() bool {
	before := s.everDeferred()
	return slices.ContainsFunc(s.waitingLogs()[1:], holdsItems) || s.everDeferred() != before
}

// everDeferred counts the items that have been appended to the deferred logs.
func (s *Subqueue) everDeferred() (items uint64) {
	for _, log := range s.waitingLogs()[1:] {
		items += log.End().Items
	}
	return items
}

// deferredLog returns a deferred log, and opens it the first time.
func (w *worker) deferredLog(place batcher.Place) (*deferredLog, error) {
	if open := w.deferred.get(place); open != nil {
		return open, nil
	}
	log, err := w.sub.sideLog(deferredSuffix(place))
	if err != nil {
		return nil, err
	}
	w.deferred.mu.Lock()
	defer w.deferred.mu.Unlock()
	if w.deferred.logs[place] == nil {
		opened, err := openDeferredLog(log, w.queue.engine.shared != nil, w.countDamage)
		if err != nil {
			return nil, err
		}
		w.deferred.logs[place] = opened
	}
	return w.deferred.logs[place], nil
}

// existingDeferredLog returns nil for a log that has never been used.
func (w *worker) existingDeferredLog(place batcher.Place) (*deferredLog, error) {
	if open := w.deferred.get(place); open != nil {
		return open, nil
	}
	w.sub.sideMu.Lock()
	exists := len(w.sub.side) > 0 && w.sub.side[deferredSuffix(place)] != nil
	w.sub.sideMu.Unlock()
	if !exists {
		return nil, nil
	}
	return w.deferredLog(place)
}

// backlogs returns every backlog whose items wait, in the order that keeps each key's items in order.
func (w *worker) backlogs() ([]*queue.Backlog, error) {
	var all []*queue.Backlog
	for place := range batcher.MainLog {
		log, err := w.existingDeferredLog(place)
		if err != nil {
			return nil, err
		}
		if log != nil {
			all = append(all, log.Backlog)
		}
	}
	return append(all, w.Backlog), nil
}

// deferredLog is one deferred log, which only its subqueue's worker appends to.
//
// In a cluster an append can arrive that this worker does not know of: one that
// timed out, or a late one from the node that had the lease before. The items of
// such an append never left the log that they came from, so these copies are
// discarded. They could otherwise be sent after a later item of their key.
type deferredLog struct {
	*queue.Backlog
	log    queue.Log
	shared bool

	mu     sync.Mutex
	ownEnd queue.Mark // the end of this worker's last append, or of the log when it was opened
	closed bool
}

func openDeferredLog(log queue.Log, shared bool, damaged func(queue.Mark)) (*deferredLog, error) {
	l := &deferredLog{log: log, shared: shared}
	events := queue.BacklogEvents{Damaged: damaged}
	if shared {
		// The loop may never look at this log, and the next holder would take the copies for real.
		events.Appended = func() { go l.discardUnknown() }
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	l.Backlog, err = queue.OpenBacklog(log, events)
	l.ownEnd = log.End()
	return l, err
}

// Close ends the discarding too, since later appends are those of the next worker.
func (l *deferredLog) Close() {
	l.Backlog.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

var errAppendedMeanwhile = errors.New("another node wrote to the deferred items at the same time")

// receive runs an append of blocks, which returns the place of their first item.
// After an error, whatever was stored of them is discarded.
func (l *deferredLog) receive(blocks []*queue.Block, submit func() (queue.Mark, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, err := submit()
	if err != nil || !l.shared {
		return err
	}
	end := at
	for _, block := range blocks {
		end = end.Add(block.Amount)
	}
	if l.End() != end { // A large append is stored in parts, and the other one may lie between them.
		l.discardUpTo(l.End())
		return errAppendedMeanwhile
	}
	l.discardUpTo(at)
	l.ownEnd = end
	return nil
}

func (l *deferredLog) discardUpTo(end queue.Mark) {
	if !l.closed && end.Items > l.ownEnd.Items {
		// After an error they are settled here all the same, and the next save stores that.
		_, _ = l.Settle([]queue.Span{{From: l.ownEnd, To: end}}, true)
		l.ownEnd = end
	}
}

// discardUnknown returns the place up to which the log holds no unknown append.
func (l *deferredLog) discardUnknown() queue.Mark {
	if !l.shared {
		return queue.Mark{Items: ^uint64(0)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.discardUpTo(l.End())
	return l.ownEnd
}

// Peek implements batcher.Log.
func (l *deferredLog) Peek(dst []queue.Item, from, limit queue.Mark) ([]queue.Item, error) {
	end := l.discardUnknown()
	items, err := l.Backlog.Peek(dst, from, limit)
	return itemsBefore(items, end), err
}

// Read implements batcher.Log.
func (l *deferredLog) Read(
	ctx context.Context, dst []queue.Item, from, limit queue.Mark,
) ([]queue.Item, func(), error) {
	end := l.discardUnknown()
	items, release, err := l.Backlog.Read(ctx, dst, from, limit)
	return itemsBefore(items, end), release, err
}

func itemsBefore(items []queue.Item, end queue.Mark) []queue.Item {
	return slices.DeleteFunc(items, func(item queue.Item) bool { return item.At.Items >= end.Items })
}
