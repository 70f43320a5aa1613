package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// blockFraming is about the most that a log adds to a block's payload.
const blockFraming = 128

// reserveCapacity checks max_size in every queue that has one, and keeps other
// writers from taking the room until unlock.
func (t *Transaction) reserveCapacity() (unlock func(), err error) {
	var capped []*part
	for i := range t.parts {
		if p := &t.parts[i]; p.storage.MaxSize > 0 && t.Origin != Replayed {
			p.dead = t.blocksFor(p.queue.deadLog())
			p.compressIfCrowded()
			capped = append(capped, p)
		}
	}
	if capped == nil {
		return func() {}, nil
	}
	if err := t.awaitSlowPaths(); err != nil {
		return nil, err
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

// awaitSlowPaths waits for the logs whose own path is behind. The back end would
// wait for them too, but by then the locks of the other queues would be held.
func (t *Transaction) awaitSlowPaths() error {
	for i := range t.parts {
		p := &t.parts[i]
		for to, blocks := range p.blocks {
			log, onDisk := p.subs[to].log.(interface{ AwaitCopy() error })
			if !onDisk || len(blocks) == 0 {
				continue
			}
			if err := log.AwaitCopy(); err != nil && t.Origin != Moved {
				return err
			}
		}
	}
	return nil
}

// blocksFor returns the blocks that AddToLog was given for a log.
func (t *Transaction) blocksFor(log queue.Log) (blocks []*queue.Block) {
	for _, other := range t.others {
		if other.Log == log {
			blocks = append(blocks, other.Blocks...)
		}
	}
	return blocks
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
		if err := p.queue.dropDownTo(p.storage.MaxSize-p.size(), p.storage.MaxSize); err != nil {
			return err
		}
	}
	return nil
}

// compressIfCrowded compresses the blocks of a queue that is filling up,
// since max_size counts bytes as they are stored.
func (p *part) compressIfCrowded() {
	if p.queue.size()+p.size() <= p.storage.MaxSize/16 {
		return
	}
	for to, blocks := range p.blocks {
		p.blocks[to] = make([]*queue.Block, len(blocks)) // Other queues may share the slice.
		for i, b := range blocks {
			p.blocks[to][i] = b.Compressed()
		}
	}
}

// size is the storage that the part will take.
func (p *part) size() (size int64) {
	for _, blocks := range p.blocks {
		for _, b := range blocks {
			size += int64(len(b.Payload)) + blockFraming
		}
	}
	for _, b := range p.dead {
		size += int64(len(b.Payload)) + blockFraming
	}
	return size
}

// refuseIfFull first has retained items give way.
func (p *part) refuseIfFull(mayDrop bool) error {
	q, need, limit := p.queue, p.size(), p.storage.MaxSize
	if need > limit {
		return fault.New(fault.TooLarge,
			"this request needs %s on disk, more than the whole max_size of the queue %s (%s); send less at once",
			humanize.IBytes(uint64(need)), q.id, humanize.IBytes(uint64(limit)))
	}
	if q.releaseDownTo(limit-need) || mayDrop && p.storage.DropOldest {
		return nil
	}
	return fault.New(fault.QueueFull,
		"the queue %s is at its max_size (%s), dead letters included; `hubctl status %[1]s` says why it is not draining",
		q.id, humanize.IBytes(uint64(limit)))
}

// releaseDownTo deletes retained items until the queue is no larger than a size, and reports whether it is.
func (q *Queue) releaseDownTo(size int64) bool {
	for {
		excess := q.size() - size
		if excess <= 0 {
			return true
		}
		if !q.ReleaseRetained(context.Background(), excess) {
			return q.size() <= size // The sweeper may have deleted the last of them meanwhile.
		}
	}
}

// ApplyCaps brings each drop_oldest queue under its max_size, which may just have been lowered.
// It does not wait for a publisher, who on a full disk would be refused before anything was dropped.
func (e *Engine) ApplyCaps() {
	for _, q := range e.Queues() {
		storage, _ := q.settings()
		if !storage.DropOldest || storage.MaxSize == 0 || !q.Configured() {
			continue
		}
		q.capacityMu.Lock()
		q.warn("cannot bring the queue under its max_size", q.dropDownTo(storage.MaxSize, storage.MaxSize))
		q.capacityMu.Unlock()
	}
}
