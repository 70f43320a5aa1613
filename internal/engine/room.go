package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// blockFraming is about what a log adds to a block's payload.
const blockFraming = 44

// makeRoom checks max_size in every queue that has one, and keeps other
// publishers from taking the room until unlock. A replay needs no room: its
// items only move within the cap.
func (p *Publication) makeRoom() (unlock func(), err error) {
	var capped []*share
	for i := range p.shares {
		if s := &p.shares[i]; s.config != nil && s.config.MaxSize > 0 && !p.replay {
			capped = append(capped, s)
		}
	}
	if capped == nil {
		return func() {}, nil
	}
	slices.SortFunc(capped, func(a, b *share) int { return strings.Compare(a.queue.id, b.queue.id) })
	for _, s := range capped {
		s.queue.roomMu.Lock()
	}
	unlock = func() {
		for _, s := range capped {
			s.queue.roomMu.Unlock()
		}
	}
	// Nothing is dropped for a request that another queue refuses.
	for _, step := range []func(*share) error{(*share).refuseIfFull, (*share).dropIfFull} {
		for _, s := range capped {
			if err := step(s); err != nil {
				unlock()
				return nil, err
			}
		}
	}
	return unlock, nil
}

func (s *share) need() (size int64) {
	for _, blocks := range s.blocks {
		for _, b := range blocks {
			size += int64(len(b.Payload)) + blockFraming
		}
	}
	return size
}

func (s *share) refuseIfFull() error {
	q, need, limit := s.queue, s.need(), int64(s.config.MaxSize)
	switch {
	case need > limit:
		return fault.New(fault.TooLarge, "this request needs %s on disk, more than the whole max_size of the queue %s (%s); send less at once",
			humanize.IBytes(uint64(need)), q.id, humanize.IBytes(uint64(limit)))
	case s.config.WhenFull != schema.DropOldest && q.size()+need > limit:
		return fault.New(fault.QueueFull, "the queue %s is at its max_size (%s), dead letters included; `hubctl status %[1]s` says why it is not draining",
			q.id, humanize.IBytes(uint64(limit)))
	}
	return nil
}

// dropIfFull removes the oldest items, waiting or dead, until the storage that they held is given back.
func (s *share) dropIfFull() error {
	q, need, limit := s.queue, s.need(), int64(s.config.MaxSize)
	for s.config.WhenFull == schema.DropOldest && q.size()+need > limit {
		sub, dead, err := q.oldest()
		if err != nil || sub == nil {
			return err
		}
		step := min(uint64(limit)/16/uint64(len(s.subs)), 4<<20)
		if _, err := sub.call(context.Background(), command{Op: opDrop, Dead: dead, Bytes: step}); err != nil {
			return err
		}
	}
	return nil
}

// oldest returns the subqueue whose holder can drop the item that arrived
// first, and whether that is a dead letter. It is nil if there are no items.
func (q *Queue) oldest() (sub *Subqueue, dead bool, err error) {
	var arrived int64
	consider := func(candidate *Subqueue, log queue.Log, isDead bool) {
		for it, failure := range queue.Items(log, 0) {
			if failure != nil {
				err = failure
			} else if sub == nil || it.Time < arrived {
				sub, dead, arrived = candidate, isDead, it.Time
			}
			return
		}
	}
	subs := q.Subqueues()
	consider(subs[0], q.deadLog(), true)
	for _, candidate := range subs {
		consider(candidate, candidate.log, false)
	}
	return sub, dead, err
}
