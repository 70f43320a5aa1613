package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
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

// worker delivers a subqueue on the node that has its lease. It is its loop's batcher.Source.
type worker struct {
	*queue.Backlog
	sub    *Subqueue
	queue  *Queue
	loop   *batcher.Loop
	logger *slog.Logger
	// A cursor that cannot be saved, and a queue that drops, would each log for every batch.
	warnCursor, warnDrop rate.Sometimes
	commandLocks

	mu     sync.Mutex
	paused bool
	closed bool
}

func (s *Subqueue) startWorker() (queue.Holder, error) {
	w := &worker{sub: s, queue: s.queue, logger: s.queue.engine.Logger.With("queue", s.name)}
	w.warnCursor.Interval, w.warnDrop.Interval = time.Minute, time.Minute
	w.loop = batcher.NewLoop(w, w.logger)
	backlog, err := queue.OpenBacklog(s.log, queue.BacklogEvents{Appended: w.loop.Wake, Damaged: w.countDamage})
	if err != nil {
		return nil, err
	}
	w.Backlog = backlog
	s.worker.Store(w)
	s.queue.shareRateLimit()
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
	w.Backlog.Close()
}

// stopForGood lets no further request start.
func (w *worker) stopForGood() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.configureLoop()
}

// setPaused lets no request start while a command takes items out.
func (w *worker) setPaused(paused bool) {
	w.mu.Lock()
	w.paused = paused
	w.mu.Unlock()
	w.configureLoop()
}

// configureLoop tells the loop what the queue's settings and the operator now want.
func (w *worker) configureLoop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	orders := batcher.Orders{Mode: w.Mode()}
	if d := w.queue.activeDelivery(); d != nil && !w.paused && !w.closed {
		orders.Sender, orders.Policy = timedSender{d.sender, w.queue}, d.policy
		if storage, _ := w.queue.settings(); w.sub.index >= storage.Concurrency {
			orders.Policy.Least.Items = 1 // A surplus subqueue may never reach min_items again.
		}
	}
	w.loop.Order(orders)
}

// settingsChanged keeps a request that hangs on the old settings from holding up the new.
func (w *worker) settingsChanged() {
	w.configureLoop()
	w.loop.Land(stopGrace)
}

// awaitBatch returns once the batch that is in flight now is settled or cancelled.
func (w *worker) awaitBatch() { <-w.loop.Land(stopGrace) }

func (w *worker) sending() bool { return !w.loop.Status().SendingSince.IsZero() }

// Delivered implements batcher.Source.
func (w *worker) Delivered(items []queue.Item) { w.queue.count.delivered.Add(w.settle(items)) }

// Bury implements batcher.Source.
func (w *worker) Bury(items []queue.Item) error {
	if _, err := w.queue.deadLog().Append(queue.Encode(items)).Wait(); err != nil {
		return err
	}
	w.queue.count.rejected.Add(w.settle(items))
	return nil
}

func (w *worker) settle(items []queue.Item) uint64 {
	settled, err := w.Settle(queue.Spans(items), false)
	if errors.Is(err, queue.ErrLeaseLost) { // Another node may be sending already.
		w.stopForGood()
	} else if err != nil {
		w.warnCursor.Do(func() {
			w.logger.Warn("cannot save the cursor; a restart would send items again", "error", err)
		})
	}
	return settled.Items
}

func (w *worker) status() ctl.Subqueue {
	loop, waiting, mode := w.loop.Status(), w.Waiting(), w.Mode()
	s := ctl.Subqueue{
		Name: w.sub.name, Node: w.queue.engine.Backend.Node(),
		State: ctl.Running, OneByOne: mode == queue.OneByOne, Activity: ctl.Idle,
		RequestsSent: loop.RequestsSent, RequestsFailed: loop.RequestsFailed, ItemsSent: loop.ItemsSent,
		Items: waiting.Items, Bytes: waiting.Bytes,
	}
	switch {
	case !loop.SendingSince.IsZero():
		s.Activity, s.Seconds = ctl.Sending, time.Since(loop.SendingSince).Seconds()
	case !loop.RetryAt.IsZero():
		s.Activity, s.Seconds = ctl.Retrying, max(0, time.Until(loop.RetryAt).Seconds())
	}
	switch {
	case !w.queue.Configured():
		s.State = ctl.Orphaned
	case mode == queue.Stopped && s.Activity == ctl.Sending:
		s.State = ctl.Stopping
	case mode == queue.Stopped:
		s.State = ctl.Stopped
	}
	if loop.LastFailureAt.IsZero() {
		return s
	}
	failure := loop.LastFailure
	s.LastError = &ctl.Failure{Time: loop.LastFailureAt.UTC(), Status: failure.Status, Reason: failure.Reason}
	if loop.Failing && waiting.Items > 0 {
		s.Error = failure.Reason
		if failure.Status != 0 {
			s.Error = fmt.Sprintf("HTTP %d: %s", failure.Status, failure.Reason)
		}
	}
	return s
}

func (w *worker) setMode(mode queue.Mode) error {
	if mode != queue.Stopped && !w.queue.Configured() {
		return w.queue.errOrphaned()
	}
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
	case endBackoff && now.Activity == ctl.Retrying:
		w.configureLoop()
	}
	w.loop.Flush()
	return nil
}

// timedSender reports how long each batch takes.
type timedSender struct {
	batcher.Sender
	queue *Queue
}

// Send implements batcher.Sender.
func (t timedSender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	began := time.Now()
	result := t.Sender.Send(ctx, items)
	if report := t.queue.engine.Sent; report != nil {
		report(t.queue.id, time.Since(began))
	}
	return result
}
