package engine

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// How long a request in flight gets to finish, when an operator stops a subqueue and when the daemon stops.
const (
	stopGrace  = 5 * time.Second
	closeGrace = 3 * time.Second
)

// worker delivers a subqueue on the node that has its lease. Its Backlog is the main log.
type worker struct {
	*queue.Backlog
	sub    *Subqueue
	queue  *Queue
	loop   *batcher.Loop
	logger *slog.Logger
	// A cursor that cannot be saved, and a queue that drops, would each log for every batch.
	warnCursor, warnDrop rate.Sometimes
	commandLocks
	retention retention
	deferred  deferredLogs
	recent    recentAttempts
	gone      atomic.Pointer[goneRecord] // set while a 410 keeps the subqueue stopped

	mu     sync.Mutex
	closed bool
}

func (s *Subqueue) startWorker() (queue.Holder, error) {
	w := &worker{sub: s, queue: s.queue, logger: s.logger()}
	w.warnCursor.Interval, w.warnDrop.Interval = time.Minute, time.Minute
	w.loop = batcher.NewLoop(loopStore{w}, w.logger)
	backlog, err := queue.OpenBacklog(s.log, queue.BacklogEvents{Appended: w.loop.Wake, Damaged: w.countDamage})
	if err != nil {
		return nil, err
	}
	w.Backlog = backlog
	if err := w.recoverDeferred(); err != nil {
		w.closeBacklogs()
		return nil, err
	}
	w.loadGone()
	s.worker.Store(w)
	s.queue.shareRateLimit()
	w.restartIfReplaced()
	w.configureLoop()
	return w, nil
}

func (w *worker) countDamage(lost queue.Mark) {
	w.queue.count.damaged.Add(lost.Items)
	w.logger.Error("items were lost to damage on disk; delivery goes on after them",
		"items", lost.Items, "bytes", lost.Bytes)
}

// Close implements queue.Holder.
func (w *worker) Close() {
	w.sub.worker.CompareAndSwap(w, nil)
	w.queue.shareRateLimit()
	w.stopForGood()
	w.loop.Close(closeGrace)
	w.closeBacklogs()
}

func (w *worker) closeBacklogs() {
	w.deferred.close()
	w.Backlog.Close()
}

// stopForGood lets no further request start.
func (w *worker) stopForGood() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.configureLoop()
}

// configureLoop tells the loop what the queue's settings and the operator now want.
func (w *worker) configureLoop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	settings := batcher.Settings{Mode: w.Mode()}
	if d := w.queue.activeDelivery(); d != nil && !w.closed {
		storage, _ := w.queue.settings()
		settings.Sender, settings.Policy = recordingSender{d.sender, w}, d.policy
		settings.Key, settings.Revision = storage.Key, d.revision
		if w.sub.index >= storage.Concurrency {
			settings.Policy.Least.Items = 1 // A surplus subqueue may never reach min_items again.
		}
	}
	w.loop.Configure(settings)
}

// settingsChanged keeps a request that hangs on the old settings from holding up the new.
func (w *worker) settingsChanged() {
	w.restartIfReplaced()
	w.configureLoop()
	w.loop.CancelAfter(stopGrace)
}

// awaitBatch returns once the batch that is in flight now is settled or cancelled.
func (w *worker) awaitBatch() { <-w.loop.CancelAfter(stopGrace) }

// pause returns once nothing is in flight. Until resume, no item is sent or moves between the waiting logs.
func (w *worker) pause() (resume func()) { return w.loop.Pause(stopGrace) }

func (w *worker) sending() bool { return !w.loop.Status().SendingSince.IsZero() }

func (w *worker) setMode(mode queue.Mode) error {
	if mode != queue.Stopped && !w.queue.Configured() {
		return w.queue.errOrphaned()
	}
	w.forgetGone()
	err := w.SetMode(mode)
	w.configureLoop()
	if mode == queue.Stopped {
		w.awaitBatch()
	}
	return err
}

// flush makes all that waits due. With endBackoff, it also cuts a back-off short.
func (w *worker) flush(now ctl.Subqueue, endBackoff bool) error {
	switch {
	case now.Items == 0:
		return nil
	case now.State == ctl.Orphaned:
		return w.queue.errOrphaned()
	case now.State != ctl.Running:
		return fault.New(fault.Conflict, "%s is stopped, so it cannot drain; run `hubctl start %[1]s`", w.sub.name)
	case endBackoff && (now.Activity == ctl.Retrying || now.Deferred > 0):
		w.configureLoop()
	}
	w.loop.Flush()
	return nil
}

// skip makes a dead letter of the item that holds the subqueue up. If only is not nil, that item must have this id.
// The caller has paused the loop.
func (w *worker) skip(only *queue.ID) (queue.Item, error) {
	head, err := w.loop.Head()
	if err == nil && only != nil && head.Item.ID != *only {
		return queue.Item{}, fault.New(fault.Conflict, "%s is not, or no longer, the first item of %s; "+
			"`hubctl skip %[2]s` takes %[3]s, and `hubctl remove %[4]s %[1]s` takes out the one that you named",
			only, w.sub.name, head.Item.ID, w.queue.id)
	}
	item, err := w.loop.Skip(stopGrace)
	switch {
	case errors.Is(err, batcher.ErrEmpty):
		return item, fault.New(fault.NotFound, "%s is empty", w.sub.name)
	case errors.Is(err, batcher.ErrNotFailed):
		return item, fault.New(fault.Conflict, "the first item of %s has not failed, so there is nothing to skip; "+
			"`hubctl start %[1]s` has it tried, and `hubctl remove %[2]s %[3]s` takes it out",
			w.sub.name, w.queue.id, head.Item.ID)
	case err == nil:
		w.logger.Info("an operator skipped an item", "id", item.ID.String())
	}
	return item, err
}
