package engine

import (
	"fmt"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

func (w *worker) status() ctl.Subqueue {
	loop := w.loop.Status()
	s := ctl.Subqueue{
		Name: w.sub.name, Node: w.queue.engine.Backend.Node(), OneByOne: w.Mode() == queue.OneByOne,
		RequestsSent: loop.RequestsSent, RequestsFailed: loop.RequestsFailed, ItemsSent: loop.ItemsSent,
	}
	w.describeActivity(&s, &loop)
	w.describeWaiting(&s)
	if !loop.LastFailureAt.IsZero() {
		failure := loop.LastFailure
		s.LastError = &ctl.Failure{Time: loop.LastFailureAt.UTC(), Status: failure.Status, Reason: failure.Reason}
		if loop.Failing && s.Items > s.Deferred {
			s.Error = describeOutcome(failure)
		}
	}
	if s.Deferred > 0 || s.Error != "" {
		w.describeHead(&s, &loop)
	}
	if s.Error == "" && s.Activity == ctl.Retrying { // Only deferred items wait.
		s.Error = s.DeferredError
	}
	if record := w.gone.Load(); record != nil {
		s.StopReason, s.Error = record.Reason, record.Reason
	}
	return s
}

func (w *worker) describeActivity(s *ctl.Subqueue, loop *batcher.Status) {
	switch {
	case !loop.SendingSince.IsZero():
		s.Activity, s.Seconds = ctl.Sending, time.Since(loop.SendingSince).Seconds()
	case !loop.RetryAt.IsZero():
		s.Activity, s.Seconds = ctl.Retrying, max(0, time.Until(loop.RetryAt).Seconds())
	default:
		s.Activity = ctl.Idle
	}
	switch stopped := w.Mode() == queue.Stopped; {
	case !w.queue.Configured():
		s.State = ctl.Orphaned
	case stopped && s.Activity == ctl.Sending:
		s.State = ctl.Stopping
	case stopped:
		s.State = ctl.Stopped
	default:
		s.State = ctl.Running
	}
}

// describeWaiting counts the waiting items, and finds the oldest. The loop reports a log that cannot be read.
func (w *worker) describeWaiting(s *ctl.Subqueue) {
	w.deferred.moveMu.Lock()
	backlogs, err := w.backlogs()
	if err != nil {
		backlogs = []*queue.Backlog{w.Backlog}
	}
	var occupied []*queue.Backlog
	for _, b := range backlogs {
		waiting := b.Waiting()
		s.Items += waiting.Items
		s.Bytes += waiting.Bytes
		if b != w.Backlog {
			s.Deferred += waiting.Items
		}
		if waiting.Items > 0 {
			occupied = append(occupied, b)
		}
	}
	w.deferred.moveMu.Unlock()

	for _, b := range occupied {
		first, _ := b.Peek(nil, queue.Mark{}, queue.Mark{Items: 1})
		if len(first) > 0 && (s.Oldest.IsZero() || first[0].Arrived().Before(s.Oldest)) {
			s.Oldest = first[0].Arrived()
		}
	}
}

func (w *worker) describeHead(s *ctl.Subqueue, loop *batcher.Status) {
	head, _ := w.loop.Head()
	s.HeadFailures = head.OwnFailures
	switch {
	case s.Deferred == 0:
	case loop.LastDeferral != batcher.Outcome{}:
		s.DeferredError = describeOutcome(loop.LastDeferral)
	case head.Failed && head.Place != batcher.MainLog: // None has been tried since the start.
		s.DeferredError = describeOutcome(head.Cause)
	}
}

func describeOutcome(o batcher.Outcome) string {
	if o.Status == 0 {
		return o.Reason
	}
	return fmt.Sprintf("HTTP %d: %s", o.Status, o.Reason)
}

// nodes returns the state of each node of the destination, as this daemon has
// found them. It is nil for a destination with one node.
func (q *Queue) nodes() []ctl.Node {
	_, d := q.settings()
	if d == nil {
		return nil
	}
	lister, ok := d.sender.(batcher.NodeLister)
	if !ok {
		return nil
	}
	var nodes []ctl.Node
	for _, node := range lister.Nodes() {
		shown := ctl.Node{URL: node.URL, State: ctl.NodeUp}
		if node.Failures > 0 {
			shown.State, shown.Error = ctl.NodeResting, node.Reason
			shown.Seconds = max(0, time.Until(node.RestsUntil).Seconds())
		}
		nodes = append(nodes, shown)
	}
	return nodes
}
