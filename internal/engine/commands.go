package engine

import (
	"context"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

type op string

const (
	opStatus   op = "status"
	opMode     op = "mode"
	opFlush    op = "flush"
	opFlushNow op = "flush-now" // flush, and cut a back-off short
	opAttempts op = "attempts"
	opSkip     op = "skip"
	opPop      op = "pop"
	opClear    op = "clear"
	opDrop     op = "drop"
	opTake     op = "take"     // run a job
	opProgress op = "progress" // ask how far a job has come
	opRelease  op = "release"  // delete the oldest retained items
)

// command is a request to a subqueue's worker, which may be on another node.
type command struct {
	Op    op
	Mode  queue.Mode `json:",omitempty"`
	Job   *job       `json:",omitempty"`
	Only  *queue.ID  `json:",omitempty"`
	Dead  bool       `json:",omitempty"`
	Bytes uint64     `json:",omitempty"`
}

type reply struct {
	Status   ctl.Subqueue  `json:",omitzero"`
	Item     *queue.Item   `json:",omitempty"`
	Count    uint64        `json:",omitempty"`
	Attempts []ctl.Attempt `json:",omitempty"`
	// Result and Failure answer opTake.
	Result  ctl.Result   `json:",omitzero"`
	Failure *fault.Error `json:",omitempty"`
}

// commandLocks is what a worker keeps for operators' commands.
type commandLocks struct {
	// areaMu keeps two commands from taking the same items out. It is held for a whole command.
	areaMu [deadArea + 1]sync.Mutex
	// deadMu and retainedMu are held while those cursors move, which is never for long.
	deadMu, retainedMu sync.Mutex
	// jobs has the progress, as a ctl.Result, of each running job by its id.
	jobs sync.Map
	// scanSlots is made at its first use; see takeScanSlot.
	scanSlots     chan struct{}
	makeScanSlots sync.Once
}

func (s *Subqueue) call(ctx context.Context, c command) (reply, error) {
	// In a cluster the Backend first brings the worker up to date, and keeps the lease here meanwhile.
	if w := s.worker.Load(); w != nil && s.queue.engine.shared == nil {
		return w.do(ctx, c)
	}
	return lease.Call[reply](ctx, s.queue.engine.Backend, s.name, c)
}

// Serve implements queue.Holder.
func (w *worker) Serve(ctx context.Context, request []byte) ([]byte, error) {
	return lease.Serve(ctx, request, w.do)
}

func (w *worker) do(ctx context.Context, c command) (r reply, err error) {
	switch c.Op {
	case opStatus:
		r.Status = w.fullStatus()
	case opAttempts:
		r.Attempts = w.attempts()
	case opMode:
		err = w.setMode(c.Mode)
	case opFlush, opFlushNow:
		r.Status = w.status()
		r.Count, err = r.Status.Items, w.flush(r.Status, c.Op == opFlushNow)
	case opSkip:
		r.Item, err = w.skipOnly(c.Only)
	case opPop:
		r.Item, err = w.pop(ctx)
	case opClear:
		r.Count, err = w.clear(ctx)
	case opDrop:
		err = w.dropBetweenMoves(c.Dead, c.Bytes)
	case opTake:
		return jobReply(w.runJob(ctx, c.Job))
	case opProgress:
		r.Result = w.jobProgress(c.Job.ID)
	case opRelease:
		r.Count, err = w.releaseRetained(ctx, c.Bytes)
	default:
		err = fault.New(fault.Invalid, "the node that holds %s does not know the command %q; "+
			"run the same release on every node", w.sub.name, c.Op)
	}
	return r, err
}

// Stop stops sending, across restarts too, and returns once nothing is in flight.
func (s *Subqueue) Stop(ctx context.Context) error { return s.setMode(ctx, queue.Stopped) }

// Start resumes sending at once.
func (s *Subqueue) Start(ctx context.Context) error { return s.setMode(ctx, queue.Running) }

// StartOne resumes sending with one item a request, until Start.
func (s *Subqueue) StartOne(ctx context.Context) error { return s.setMode(ctx, queue.OneByOne) }

func (s *Subqueue) setMode(ctx context.Context, mode queue.Mode) error {
	_, err := s.call(ctx, command{Op: opMode, Mode: mode})
	return err
}

// Drain sends what waits, however little it is, and returns when nothing does.
func (q *Queue) Drain(ctx context.Context) error {
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for op := opFlushNow; ; op = opFlush {
		left, lastError, err := q.flush(context.WithoutCancel(ctx), op)
		if err != nil || left == 0 {
			return err
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
			if lastError != "" {
				lastError = "; the last error was: " + lastError
			}
			return fault.New(fault.Timeout, "%s still holds %d items%s", q.id, left, lastError)
		}
	}
}

// flush returns how many items are left. A subqueue that does not answer counts as one.
func (q *Queue) flush(ctx context.Context, op op) (left uint64, lastError string, _ error) {
	for _, sub := range q.Subqueues() {
		r, err := sub.call(ctx, command{Op: op})
		if fault.Is(err, fault.Unavailable) {
			r.Count, r.Status.Error = 1, err.Error()
		} else if err != nil {
			return 0, "", err
		}
		left += r.Count
		if r.Status.Error != "" {
			lastError = r.Status.Error
		}
	}
	return left, lastError, nil
}
