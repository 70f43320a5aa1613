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
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

// How long a request in flight gets, on an operator's stop and on the daemon's.
const (
	stopGrace  = 5 * time.Second
	closeGrace = 3 * time.Second
)

// page bounds the items that a command holds in memory at once.
var page = queue.Mark{Items: 8192, Bytes: 2 << 20}

// holder runs a subqueue on the node that has its lease. It is its loop's batcher.Source.
type holder struct {
	*queue.Backlog
	sub    *Subqueue
	queue  *Queue
	loop   *batcher.Loop
	logger *slog.Logger
	// A cursor that cannot be saved, and a queue that drops, would each log for every batch.
	warnCursor, warnDrop rate.Sometimes

	commandMu sync.Mutex // held by the commands that take waiting items out
	deadMu    sync.Mutex // likewise for dead letters

	mu     sync.Mutex
	paused bool
	closed bool
}

func (s *Subqueue) hold() (queue.Holder, error) {
	h := &holder{sub: s, queue: s.queue, logger: s.queue.engine.Logger.With("queue", s.name)}
	h.warnCursor.Interval, h.warnDrop.Interval = time.Minute, time.Minute
	h.loop = batcher.NewLoop(h, h.logger)
	var err error
	h.Backlog, err = queue.OpenBacklog(s.log, queue.BacklogEvents{Appended: h.loop.Wake, Damaged: func(lost queue.Mark) {
		s.queue.count.damaged.Add(lost.Items)
		h.logger.Error("items were lost to damage on disk; delivery goes on after them", "items", lost.Items, "bytes", lost.Bytes)
	}})
	if err != nil {
		return nil, err
	}
	s.holder.Store(h)
	s.queue.shareRate()
	h.order()
	return h, nil
}

// Close implements queue.Holder.
func (h *holder) Close() {
	h.sub.holder.CompareAndSwap(h, nil)
	h.queue.shareRate()
	h.shut()
	h.loop.Close(closeGrace)
	h.Backlog.Close()
}

// shut starts no further request.
func (h *holder) shut() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.order()
}

// order tells the loop what the queue's settings and the operator now want.
func (h *holder) order() {
	h.mu.Lock()
	defer h.mu.Unlock()
	o := batcher.Orders{Mode: h.Mode()}
	if s := h.queue.currentSetup(); s != nil && !h.paused && !h.closed {
		o.Sender, o.Policy = timedSender{s.sender, h.queue}, s.policy
		if h.sub.index >= s.config.Concurrency { // It may never reach min_items again.
			o.Policy.Least.Items = 1
		}
	}
	h.loop.Order(o)
}

// Delivered implements batcher.Source.
func (h *holder) Delivered(items []queue.Item) { h.queue.count.delivered.Add(h.settle(items)) }

// Bury implements batcher.Source.
func (h *holder) Bury(items []queue.Item) error {
	if _, err := h.queue.deadLog().Append(queue.Encode(items)).Wait(); err != nil {
		return err
	}
	h.queue.count.rejected.Add(h.settle(items))
	return nil
}

func (h *holder) settle(items []queue.Item) uint64 {
	settled, err := h.Settle(queue.Spans(items), false)
	if errors.Is(err, queue.ErrLeaseLost) { // Another node may be sending already.
		h.shut()
	} else if err != nil {
		h.warnCursor.Do(func() { h.logger.Warn("cannot save the cursor; a restart would send items again", "error", err) })
	}
	return settled.Items
}

// Serve implements queue.Holder.
func (h *holder) Serve(ctx context.Context, request []byte) ([]byte, error) {
	return lease.Serve(ctx, request, h.do)
}

func (h *holder) do(ctx context.Context, c command) (r reply, err error) {
	switch c.Op {
	case opStatus:
		r.Status = h.status()
		if first, _ := h.Peek(nil, queue.Mark{}, queue.Mark{Items: 1}); len(first) > 0 { // The loop reports an error.
			r.Status.Oldest = first[0].Arrived()
		}
	case opMode:
		err = h.setMode(c.Mode)
	case opFlush, opHurry:
		r.Status = h.status()
		r.Count, err = r.Status.Items, h.flush(r.Status, c.Op == opHurry)
	case opPop:
		r.Item, err = h.pop()
	case opClear:
		r.Count, err = h.clear()
	case opMove:
		r.Count, err = h.move(ctx, c.To)
	case opDrop:
		err = h.drop(c.Dead, c.Bytes)
	case opReplay, opPurge:
		r.Count, err = h.exhume(ctx, c.IDs, c.Op == opReplay)
	default:
		err = fault.New(fault.Invalid, "the node that holds %s does not know the command %q; run the same release on every node", h.sub.name, c.Op)
	}
	return r, err
}

func (h *holder) status() ctl.Subqueue {
	loop, waiting, mode := h.loop.Status(), h.Waiting(), h.Mode()
	s := ctl.Subqueue{
		Name: h.sub.name, Node: h.queue.engine.Backend.Node(), State: ctl.Running, OneByOne: mode == queue.OneByOne, Activity: ctl.Idle,
		RequestsSent: loop.RequestsSent, RequestsFailed: loop.RequestsFailed, ItemsSent: loop.ItemsSent, Items: waiting.Items, Bytes: waiting.Bytes,
	}
	switch {
	case !loop.SendingSince.IsZero():
		s.Activity, s.Seconds = ctl.Sending, time.Since(loop.SendingSince).Seconds()
	case !loop.RetryAt.IsZero():
		s.Activity, s.Seconds = ctl.Retrying, max(0, time.Until(loop.RetryAt).Seconds())
	}
	switch {
	case h.queue.Config() == nil:
		s.State = ctl.Orphaned
	case mode == queue.Stopped && s.Activity == ctl.Sending:
		s.State = ctl.Stopping
	case mode == queue.Stopped:
		s.State = ctl.Stopped
	}
	if f := loop.LastFailure; !loop.LastFailureAt.IsZero() {
		s.LastError = &ctl.Failure{Time: loop.LastFailureAt.UTC(), Status: f.Status, Reason: f.Reason}
		if s.Error = f.Reason; f.Status != 0 {
			s.Error = fmt.Sprintf("HTTP %d: %s", f.Status, f.Reason)
		}
		if !loop.Failing || waiting.Items == 0 {
			s.Error = ""
		}
	}
	return s
}

func (h *holder) setMode(mode queue.Mode) error {
	if mode != queue.Stopped && h.queue.Config() == nil {
		return h.queue.errOrphaned()
	}
	err := h.SetMode(mode)
	h.order()
	if mode == queue.Stopped {
		<-h.loop.Land(stopGrace)
	}
	return err
}

func (h *holder) flush(now ctl.Subqueue, hurry bool) error {
	switch {
	case now.Items == 0:
		return nil
	case now.State == ctl.Orphaned:
		return h.queue.errOrphaned()
	case now.State != ctl.Running:
		return fault.New(fault.Conflict, "%s is stopped, so it cannot drain; run `hubctl start %[1]s`", h.sub.name)
	case hurry && now.Activity == ctl.Retrying:
		h.order()
	}
	h.loop.Flush()
	return nil
}
