package engine

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

// Subqueue is one log of a queue, with one request in flight. Any node reads
// and appends to it; what changes its cursor is a command to its holder.
type Subqueue struct {
	queue   *Queue
	index   int
	name    string
	log     queue.Log
	release func()
	holder  atomic.Pointer[holder] // set while this node has the lease
	pins    atomic.Int32           // publications that may still append to it
}

type op string

const (
	opStatus op = "status"
	opMode   op = "mode"
	opFlush  op = "flush"
	opHurry  op = "hurry" // flush, and cut a back-off short
	opPop    op = "pop"
	opClear  op = "clear"
	opMove   op = "move"
	opDrop   op = "drop"
	opReplay op = "replay"
	opPurge  op = "purge"
)

// command is a request to a holder, which may be on another node.
type command struct {
	Op    op
	Mode  queue.Mode `json:",omitempty"`
	To    string     `json:",omitempty"`
	IDs   []queue.ID // nil for all
	Dead  bool       `json:",omitempty"`
	Bytes uint64     `json:",omitempty"`
}

type reply struct {
	Status ctl.Subqueue `json:",omitzero"`
	Item   *queue.Item  `json:",omitempty"`
	Count  uint64       `json:",omitempty"`
}

func (s *Subqueue) call(ctx context.Context, c command) (r reply, err error) {
	// In a cluster the Backend first brings the holder up to date, and keeps the lease here meanwhile.
	if h := s.holder.Load(); h != nil && s.queue.engine.shared == nil {
		return h.do(ctx, c)
	}
	return lease.Call[reply](ctx, s.queue.engine.Backend, s.name, c)
}

func (s *Subqueue) compete() error {
	s.declare()
	release, err := s.queue.engine.Backend.Compete(s.name, s.hold)
	if err == nil {
		s.release = release
	}
	return err
}

// busy reports whether items are on their way in or out.
func (s *Subqueue) busy() bool {
	h := s.holder.Load()
	return s.pins.Load() > 0 || h != nil && !h.loop.Status().SendingSince.IsZero()
}

func (s *Subqueue) listed() bool {
	q := s.queue
	q.engine.changeMu.Lock() // A removal that is under way ends first.
	defer q.engine.changeMu.Unlock()
	return q.engine.find(q.id) == q && slices.Contains(q.Subqueues(), s)
}

func (s *Subqueue) occupied() bool { return s.pins.Load() > 0 || holdsItems(s.log) }

func (s *Subqueue) remove() error {
	s.release()
	return removeLog(s.log)
}

// Name is "id" for the first subqueue and "id.2" for the second.
func (s *Subqueue) Name() string { return s.name }

// Queue returns the queue that it belongs to.
func (s *Subqueue) Queue() *Queue { return s.queue }

// Status returns the subqueue's status.
func (s *Subqueue) Status(ctx context.Context) (ctl.Subqueue, error) {
	r, err := s.call(ctx, command{Op: opStatus})
	return r.Status, err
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

// Items yields the waiting items, first to last.
func (s *Subqueue) Items(ctx context.Context) iter.Seq2[queue.Item, error] {
	return itemsOf(ctx, s.log)
}

// Pop removes and returns the first item of a subqueue that is not sending.
func (s *Subqueue) Pop(ctx context.Context) (queue.Item, error) {
	r, err := s.call(ctx, command{Op: opPop})
	if err != nil {
		return queue.Item{}, err
	}
	s.queue.engine.reshape(s.queue)
	return *r.Item, nil
}

// Clear removes every item of a subqueue that is not sending, and returns how
// many. An orphan whose last items go is removed, with its dead letters.
func (s *Subqueue) Clear(ctx context.Context) (uint64, error) {
	q := s.queue
	r, err := s.call(ctx, command{Op: opClear})
	if err == nil && q.orphaned() && q.empty(false) {
		_, err = q.Purge(ctx, nil)
	}
	return r.Count, err
}
