package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Only a subqueue's worker may move its cursors, so a command that takes items
// out becomes one job for each worker. This file starts and follows the jobs,
// on the node that got the command. commands_job.go runs them.

// job tells a worker to take the selected items out of its logs.
type job struct {
	// ID names the job while it runs, so that its progress can be asked for.
	ID   string
	Area area
	// Selection always has a bound.
	Selection ctl.Selection
	// To is the queue that stores the items first. It is empty if they are only removed.
	To string `json:",omitempty"`
}

// Remove deletes the items. Delivery pauses meanwhile, so that no selected item gets sent first.
func (s *Selected) Remove(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
	return s.takeOut(ctx, "", report)
}

// MoveTo moves waiting items into another queue, with their ids. It stops when that queue is full.
func (s *Selected) MoveTo(ctx context.Context, to *Queue, report ctl.Progress) (ctl.Result, error) {
	switch {
	case s.bound.Area != waitingArea:
		return ctl.Result{}, fault.New(fault.Invalid, "only waiting items move; `resend --to` copies retained ones")
	case to == s.queue:
		return ctl.Result{}, fault.New(fault.Invalid, "cannot move %s into itself", to.id)
	case !to.Configured():
		return ctl.Result{}, to.errOrphaned()
	case s.which.DryRun:
		if err := s.checkIDs(ctx); err != nil {
			return ctl.Result{}, err
		}
		return s.foretell(ctx, to, report, func(*queue.Item) bool { return true })
	}
	return s.takeOut(ctx, to.id, report)
}

// takeOut returns what was taken also after an error. An unknown id changes nothing.
func (s *Selected) takeOut(ctx context.Context, to string, report ctl.Progress) (ctl.Result, error) {
	if err := s.checkIDs(ctx); err != nil {
		return ctl.Result{}, err
	}
	if s.which.DryRun {
		return s.Count(ctx, report)
	}
	defer s.queue.engine.resize(s.queue)
	j := job{ID: rand.Text(), Area: s.bound.Area, Selection: s.which, To: to}
	j.Selection.Bound = s.bound.encode()
	subs := s.queue.Subqueues()
	if j.Area != waitingArea {
		subs = subs[:1]
	}
	running := &runningJob{job: j, subs: subs, results: make([]ctl.Result, len(subs))}
	return running.run(ctx, s.progress.Total, report)
}

// runningJob is a job that several workers are doing at once.
type runningJob struct {
	job  job
	subs []*Subqueue

	mu      sync.Mutex
	results []ctl.Result // for each of subs: its result, or its latest progress
	failure error
}

func (r *runningJob) run(ctx context.Context, total uint64, report ctl.Progress) (ctl.Result, error) {
	var workers sync.WaitGroup
	for i := range r.subs {
		workers.Go(func() { r.runOn(ctx, i) })
	}
	done := make(chan struct{})
	go func() {
		workers.Wait()
		close(done)
	}()
	tick := time.NewTicker(reportEvery)
	defer tick.Stop()
	for {
		select {
		case <-done:
			result := r.sum()
			result.Examined = 0
			return result, r.failure
		case <-tick.C:
			if report != nil {
				r.poll(ctx)
				sum := r.sum()
				sum.Total = total
				report(sum)
			}
		}
	}
}

func (r *runningJob) runOn(ctx context.Context, i int) {
	sub := r.subs[i]
	answer, err := sub.call(ctx, command{Op: opTake, Job: &r.job})
	if answer.Failure != nil {
		err = answer.Failure
	}
	if err != nil && !sub.exists() { // It was empty, and has gone meanwhile.
		err = nil
	}
	r.record(i, answer.Result, err)
}

func (r *runningJob) poll(ctx context.Context) {
	for i, sub := range r.subs {
		// The call that runs the job reports a worker that does not answer.
		answer, _ := sub.call(ctx, command{Op: opProgress, Job: &job{ID: r.job.ID}})
		r.record(i, answer.Result, nil)
	}
}

// record keeps the furthest that a worker is known to have come, and the first failure.
func (r *runningJob) record(i int, result ctl.Result, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := &r.results[i]
	known.Count = max(known.Count, result.Count)
	known.Examined = max(known.Examined, result.Examined)
	known.ConditionErrors = max(known.ConditionErrors, result.ConditionErrors)
	r.failure = cmp.Or(r.failure, err)
}

func (r *runningJob) sum() (sum ctl.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, result := range r.results {
		sum.Count += result.Count
		sum.Examined += result.Examined
		sum.ConditionErrors += result.ConditionErrors
	}
	return sum
}

// jobReply puts a failure into the reply, since a call that fails between nodes brings no count back.
func jobReply(result ctl.Result, err error) (reply, error) {
	if err == nil || errors.Is(err, context.Canceled) {
		return reply{Result: result}, err
	}
	return reply{Result: result, Failure: fault.From(err)}, nil
}
