package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// turnWait is how long a node waits for another's append before it tries its own.
	turnWait = 20 * time.Millisecond
	// recordOverhead is about what NATS adds to a record: its subject and headers.
	recordOverhead = 256
)

// commit is an append in progress.
type commit struct {
	blocks []*queue.Block // those that have yet to be stored
	size   int64
	begun  bool
	at     queue.Mark
	err    error
	done   chan struct{}
}

// Wait implements queue.Commit.
func (c *commit) Wait() (queue.Mark, error) {
	<-c.done
	return c.at, c.err
}

// flight is the message that is being written. Its news may come before its acknowledgement.
type flight struct {
	id     string
	blocks []queue.Stored
}

// Append implements queue.Log.
func (h *handle) Append(blocks []*queue.Block) queue.Commit {
	c := &commit{at: h.End(), done: make(chan struct{})}
	if h.closed.Load() {
		c.err = errClosed
	} else if len(blocks) > 0 {
		return h.enqueue(blocks)
	}
	close(c.done)
	return c
}

func (l *log) enqueue(blocks []*queue.Block) *commit {
	c := &commit{blocks: blocks, size: int64(encodedSize(blocks)), done: make(chan struct{})}
	l.pending.Add(c.size)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting, l.last = append(l.waiting, c), c; !l.writing {
		l.writing = true
		go l.write()
	}
	return c
}

// write stores the waiting appends, as many to a record as fit.
func (l *log) write() {
	var data []byte
	for {
		group, blocks := l.takeRecord()
		if group == nil {
			return
		}
		first, began := group[0], time.Now()
		more := len(blocks) < len(first.blocks)
		data = encodeBlocks(slices.Grow(data[:0], encodedSize(blocks)), blocks)
		at, err := l.store(data, blocks, more, first.begun)
		if synced := l.logs.data.Synced; synced != nil && err == nil {
			synced(l.name, time.Since(began))
		}
		if more && err == nil {
			if !first.begun {
				first.at, first.begun = at, true
			}
			first.blocks = first.blocks[len(blocks):]
			continue
		}
		l.finish(len(group), at, err)
		if l.wanted.Swap(false) {
			tail := l.currentTail().seq
			l.moved.until(l.logs.data.ctx, turnWait, func() bool { return l.currentTail().seq > tail })
		}
	}
}

// takeRecord returns the first appends and their blocks, or a part of the first if it is too large.
func (l *log) takeRecord() (group []*commit, blocks []*queue.Block) {
	room := l.logs.data.maxData()
	if limit := int(l.limit.Load()); limit > 0 { // Storage is given back by the record.
		room = min(room, limit/16)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.waiting, l.writing, l.flight = nil, false, flight{}
		return nil, nil
	}
	for i, c := range l.waiting {
		if i > 0 && int(c.size) > room {
			return l.waiting[:i], blocks
		}
		for _, b := range c.blocks {
			if room -= len(b.Payload) + blockFraming; room < 0 && len(blocks) > 0 {
				return l.waiting[:1], blocks
			}
			blocks = append(blocks, b)
		}
	}
	return l.waiting, blocks
}

// finish answers the first n appends. A failure is everyone's, or each would wait it out in turn.
func (l *log) finish(n int, at queue.Mark, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		n = len(l.waiting)
	}
	for _, c := range l.waiting[:n] {
		if !c.begun {
			c.at = at
		}
		for _, b := range c.blocks {
			at = at.Add(b.Amount)
		}
		c.blocks, c.err = nil, err
		l.pending.Add(-c.size)
		close(c.done)
	}
	l.waiting = slices.Delete(l.waiting, 0, n)
}

// store appends a record after whatever other nodes have, and returns its place.
func (l *log) store(data []byte, blocks []*queue.Block, more, resuming bool) (queue.Mark, error) {
	s, nonce := l.logs.data, rand.Text()[:16]
	for began := time.Now(); ; resuming = false {
		if !resuming {
			l.awaitOthers()
		}
		tail := l.currentTail()
		at, err := l.storeAfter(tail, nonce, data, blocks, more)
		if !errors.Is(err, errConflict) && !errors.Is(err, errBusy) {
			return at, err
		}
		if time.Since(began) > 4*patience {
			return at, fault.New(fault.Unavailable, "other nodes keep %s too busy to append to; try again, or raise its concurrency", l.name)
		}
		_ = s.nc.Publish(l.logs.turnSubject(), []byte(l.name)) // It only makes the race fair.
		if !l.moved.until(s.ctx, 5*turnWait, func() bool { return l.currentTail().seq > tail.seq }) {
			if err := s.sync(); err != nil {
				return at, err
			}
		}
	}
}

// awaitOthers lets another node finish an append of several messages, unless it has stalled.
func (l *log) awaitOthers() {
	for {
		l.mu.Lock()
		tail, left := l.tail, attemptTimeout-time.Since(l.tailAt)
		l.mu.Unlock()
		if tail.more == 0 || !l.moved.until(l.logs.data.ctx, left, func() bool { return l.currentTail().seq > tail.seq }) {
			return
		}
	}
}

// storeAfter writes a record's messages, each on condition that it follows the one before.
func (l *log) storeAfter(tail labelled, nonce string, data []byte, blocks []*queue.Block, more bool) (queue.Mark, error) {
	s, limit := l.logs.data, l.logs.data.maxData()
	b := label{at: tail.end, storedAt: tail.storedEnd, begin: tail.seq + 1, parts: uint64(max(1, (len(data)+limit-1)/limit))}
	l.mu.Lock()
	// If the logs were restored from an older copy than the cursors, new items must not count as settled.
	if settled := l.stored.cursor.End(); settled.Items > b.at.Items {
		b.at, b.storedAt = settled, max(b.storedAt, l.stored.freed.End().Bytes)
	}
	l.mu.Unlock()
	b.end, b.storedEnd, b.more = b.at, b.storedAt, 1
	var loose []uint64 // messages that are part of no whole record
	if tail.part < tail.parts {
		loose = append(loose, tail.seq)
	}
	for seq, size := tail.seq, uint64(len(data)); b.part < b.parts; {
		f, part := flight{id: fmt.Sprint(nonce, "-", seq, "-", b.part)}, data[:min(limit, len(data))]
		if b.part++; b.part == b.parts {
			f.blocks = make([]queue.Stored, len(blocks))
			for i, block := range blocks {
				f.blocks[i] = queue.Stored{At: b.end, Block: block}
				b.end = b.end.Add(block.Amount)
			}
			if size > 0 {
				b.storedEnd += size + recordOverhead
			}
			if !more {
				b.more = 0
			}
		}
		l.mu.Lock()
		l.flight = f
		l.mu.Unlock()
		err := l.logs.flying.Acquire(s.ctx, int64(len(part)))
		if err != nil {
			return b.at, errClosed
		}
		seq, err = s.publish(write{name: l.name, header: nats.Header{headerPlace: {b.String()}}, data: part, id: f.id, guard: l.name, guardSeq: seq})
		l.logs.flying.Release(int64(len(part)))
		if errors.Is(err, errFull) {
			l.trimLoose(loose)
		}
		if err != nil {
			return b.at, err
		}
		l.advance(labelled{b, seq}, f.id)
		if data = data[len(part):]; b.part < b.parts {
			loose = append(loose, seq)
		}
	}
	return b.at, nil
}
