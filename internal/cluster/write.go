package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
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

// draft is a record that has no position yet.
type draft struct {
	mode   appendMode
	blocks []*queue.Block
	data   []byte // the blocks, encoded
	// following is the bytes of the same append that later records will hold.
	following int
	// nonce starts the id of each of its messages.
	nonce string
}

func newDraft(mode appendMode, blocks []*queue.Block, data []byte, following int) draft {
	return draft{mode: mode, blocks: blocks, data: data, following: following, nonce: rand.Text()[:16]}
}

// outgoing is the message that is being written. Its news may come before its acknowledgement.
type outgoing struct {
	id     string
	blocks []queue.Stored // those that it completes
}

// store appends a record after whatever other nodes have appended, and returns its position.
// resuming is set if this node wrote the last record, as part of the same append.
func (l *log) store(d draft, resuming bool) (queue.Mark, error) {
	s, began := l.logs.data, time.Now()
	if !resuming {
		l.awaitOtherWriter()
	}
	for {
		tail := l.currentTail()
		if err := l.mayWrite(d); err != nil {
			return tail.end, err
		}
		at, err := l.storeAfter(tail, d)
		if !errors.Is(err, errConflict) && !errors.Is(err, errBusy) {
			return at, err
		}
		if time.Since(began) > 4*outageTimeout {
			return at, fault.New(fault.Unavailable,
				"other nodes keep %s too busy to append to; try again, or raise its concurrency", l.name)
		}
		_ = s.nc.Publish(l.logs.turnSubject(), []byte(l.name)) // It only makes the race fair.
		if !l.awaitAppendAfter(tail, 5*turnWait) {
			if err := s.sync(); err != nil {
				return at, err
			}
		}
		l.awaitOtherWriter()
	}
}

// mayWrite checks the servers, and a fenced record's lease. It must come after the tail is read: see Fence.
func (l *log) mayWrite(d draft) error {
	if err := l.logs.data.versions.check(); err != nil {
		return err
	}
	if d.mode.fence == 0 {
		return nil
	}
	if err := l.logs.state.stream.sync(); err != nil {
		return err
	}
	if !l.logs.leases.fenceIsCurrent(l.lease, d.mode.fence) {
		return queue.ErrLeaseLost
	}
	return nil
}

// awaitAppendAfter reports whether the log got a message after tail in time.
func (l *log) awaitAppendAfter(tail labelled, d time.Duration) bool {
	return l.tailMoved.until(l.logs.data.ctx, d, func() bool { return l.currentTail().seq > tail.seq })
}

// awaitOtherWriter lets another node finish an append of several messages, unless it has stalled.
func (l *log) awaitOtherWriter() {
	for {
		l.mu.Lock()
		tail, left := l.tail, attemptTimeout-time.Since(l.tailAt)
		l.mu.Unlock()
		if tail.more == 0 || !l.awaitAppendAfter(tail, left) {
			return
		}
	}
}

// storeAfter writes a record's messages, each on condition that it follows the one before.
func (l *log) storeAfter(tail labelled, d draft) (queue.Mark, error) {
	limit := l.logs.data.maxData()
	b := l.labelAfter(tail)
	b.parts = uint64(max(1, (len(d.data)+limit-1)/limit))
	var incomplete []uint64 // messages that are part of no whole record
	if !tail.isLastPart() {
		incomplete = append(incomplete, tail.seq)
	}
	previous, unsent := tail.seq, d.data
	for b.part < b.parts {
		out := outgoing{id: fmt.Sprint(d.nonce, "-", previous, "-", b.part)}
		b.part++
		if b.isLastPart() {
			out.blocks = b.complete(d)
		}
		l.mu.Lock()
		l.sending = out
		l.mu.Unlock()

		part := unsent[:min(limit, len(unsent))]
		w := write{name: l.name, data: part, id: out.id, guard: l.name, guardSeq: previous}
		w.header = nats.Header{headerPlace: {b.String()}}
		seq, err := l.logs.send(w, d.mode.room, len(unsent)+d.following)
		if errors.Is(err, errFull) {
			l.deleteIncomplete(incomplete)
		}
		if err != nil {
			return b.at, err
		}
		l.advance(labelled{b, seq}, out.id)
		previous, unsent = seq, unsent[len(part):]
		incomplete = append(incomplete, seq)
	}
	return b.at, nil
}

// labelAfter starts the label of the record that follows tail.
func (l *log) labelAfter(tail labelled) label {
	b := label{at: tail.end, storedAt: tail.storedEnd, begin: tail.seq + 1, more: 1, arrivals: tail.arrivals}
	l.mu.Lock()
	defer l.mu.Unlock()
	// If the logs were restored from an older copy than the cursors, new items must not count as settled.
	if settled := l.stored.cursor.End(); settled.Items > b.at.Items {
		b.at = settled
		b.storedAt = max(b.storedAt, l.stored.freed.End().Bytes)
	}
	b.end, b.storedEnd = b.at, b.storedAt
	return b
}

// complete makes b the label of a record's last message, and returns the blocks at their positions.
func (b *label) complete(d draft) []queue.Stored {
	blocks := make([]queue.Stored, len(d.blocks))
	for i, block := range d.blocks {
		blocks[i] = queue.Stored{At: b.end, Block: block}
		b.end = b.end.Add(block.Amount)
	}
	b.arrivals = b.arrivals.with(periodOf(d.blocks))
	if len(d.data) > 0 {
		b.storedEnd += uint64(len(d.data)) + recordOverhead
	}
	if d.following == 0 {
		b.more = 0
	}
	return blocks
}

// send stores one message of a log, if the stream has room for need bytes.
func (ls *logs) send(w write, class roomClass, need int) (uint64, error) {
	done, err := ls.admit(class, int64(len(w.data)), int64(need)+recordOverhead)
	if err != nil {
		return 0, err
	}
	defer done()
	seq, err := ls.data.publish(w)
	if err == nil {
		ls.data.usage.add(seq, len(w.data))
	}
	return seq, err
}
