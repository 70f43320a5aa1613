package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// blockFraming is about what a log adds to a block's payload.
const blockFraming = 44

// reserveCapacity checks max_size in every queue that has one, and keeps other
// writers from taking the room until unlock.
func (t *Transaction) reserveCapacity() (unlock func(), err error) {
	var capped []*part
	for i := range t.parts {
		if p := &t.parts[i]; p.storage.MaxSize > 0 && t.Origin != Replayed {
			capped = append(capped, p)
		}
	}
	if capped == nil {
		return func() {}, nil
	}
	slices.SortFunc(capped, func(a, b *part) int { return strings.Compare(a.queue.id, b.queue.id) })
	for _, p := range capped {
		p.queue.capacityMu.Lock()
	}
	unlock = func() {
		for _, p := range capped {
			p.queue.capacityMu.Unlock()
		}
	}
	if err := makeRoom(capped, t.Origin == Published); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// makeRoom looks at every queue first, so that nothing is dropped for a write that another queue refuses.
func makeRoom(parts []*part, mayDrop bool) error {
	for _, p := range parts {
		if err := p.refuseIfFull(mayDrop); err != nil {
			return err
		}
	}
	for _, p := range parts {
		if !mayDrop || !p.storage.DropOldest {
			continue
		}
		if err := p.dropWhileFull(); err != nil {
			return err
		}
	}
	return nil
}

// size is the storage that the part will take.
func (p *part) size() (size int64) {
	for _, blocks := range p.blocks {
		for _, b := range blocks {
			size += int64(len(b.Payload)) + blockFraming
		}
	}
	return size
}

func (p *part) refuseIfFull(mayDrop bool) error {
	q, need, limit := p.queue, p.size(), p.storage.MaxSize
	switch {
	case need > limit:
		return fault.New(fault.TooLarge,
			"this request needs %s on disk, more than the whole max_size of the queue %s (%s); send less at once",
			humanize.IBytes(uint64(need)), q.id, humanize.IBytes(uint64(limit)))
	case mayDrop && p.storage.DropOldest:
	case q.size()+need > limit:
		return fault.New(fault.QueueFull,
			"the queue %s is at its max_size (%s), dead letters included; `hubctl status %[1]s` says why it is not draining",
			q.id, humanize.IBytes(uint64(limit)))
	}
	return nil
}

// dropWhileFull removes the oldest items, waiting or dead, until the storage that they held is given back.
func (p *part) dropWhileFull() error {
	q, need, limit := p.queue, p.size(), p.storage.MaxSize
	for q.size()+need > limit {
		sub, dead, err := q.oldest()
		if err != nil || sub == nil {
			return err
		}
		step := min(uint64(limit)/16/uint64(len(p.subs)), 4<<20)
		if _, err := sub.call(context.Background(), command{Op: opDrop, Dead: dead, Bytes: step}); err != nil {
			return err
		}
	}
	return nil
}

// oldest returns the subqueue whose worker can drop the item that arrived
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

// drop removes about so many bytes of the first items, or of the first dead letters.
func (w *worker) drop(dead bool, bytes uint64) error {
	dropFrom := func(b *queue.Backlog) error {
		items, err := b.Peek(nil, queue.Mark{}, queue.Mark{Items: page.Items, Bytes: bytes})
		if err != nil {
			return err
		}
		dropped, err := b.Settle(queue.Spans(items), true)
		if !dead { // A dead letter is already counted as rejected.
			w.queue.count.dropped.Add(dropped.Items)
		}
		w.warnDrop.Do(func() {
			w.logger.Warn("the queue is at its max_size and drops its oldest items",
				"dead_letters", dead, "dropped", w.queue.count.dropped.Load())
		})
		return err
	}
	if dead {
		return w.withDead(dropFrom)
	}
	return dropFrom(w.Backlog)
}
