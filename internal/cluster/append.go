package cluster

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

// appendMode is the conditions of an append. Only appends of one mode share a record.
type appendMode struct {
	room roomClass
	// fence, unless it is 0, must still be the number of the log's lease.
	fence uint64
}

// commit is an append in progress.
type commit struct {
	mode   appendMode
	blocks []*queue.Block // those that have yet to be stored
	size   int64
	begun  bool // some of the blocks are stored, from at on
	at     queue.Mark
	err    error
	done   chan struct{}
}

// Wait implements queue.Commit.
func (c *commit) Wait() (queue.Mark, error) {
	<-c.done
	return c.at, c.err
}

// Append implements queue.Log.
func (h *handle) Append(blocks []*queue.Block) queue.Commit {
	_, side, isSideLog := strings.Cut(h.name, "/")
	if isSideLog && (side == "dead" || strings.HasPrefix(side, "deferred") || isOfFeature(h.name)) {
		return reservedLog{h}.Append(blocks)
	}
	return h.append(blocks, appendMode{room: forPublishers})
}

// isOfFeature reports whether a log belongs to no queue.
func isOfFeature(log string) bool { return strings.HasPrefix(log, ".") }

// reservedLog is a log whose appends may use the reserve.
type reservedLog struct{ *handle }

// Append implements queue.Log.
func (r reservedLog) Append(blocks []*queue.Block) queue.Commit {
	if r.name != r.lease {
		return r.append(blocks, appendMode{room: forSideLogs})
	}
	return r.append(blocks, appendMode{room: forFreeing})
}

// Write implements queue.Writer. Each log's part is stored by itself, and the caller settles the source.
func (b *Backend) Write(w queue.Write) queue.Commit {
	if w.Reserved {
		w.Appends = slices.Clone(w.Appends)
		for i, a := range w.Appends {
			if h, ok := a.Log.(*handle); ok {
				w.Appends[i].Log = reservedLog{h}
			}
		}
	}
	withoutWrite := struct{ queue.Backend }{b}
	return queue.Submit(withoutWrite, w)
}

var _ lease.Fenceable = (*handle)(nil)

// Fence implements lease.Fenceable. A fenced write reads the log's tail, then checks
// the lease, and is stored only directly after that tail. The empty record that
// Fence appends thus defeats every write whose check an earlier holder has passed.
func (h *handle) Fence() (lease.AppendFunc, error) {
	fence, _ := h.logs.leases.fence(h.lease)
	if fence == 0 {
		return nil, queue.ErrLeaseLost
	}
	// If not even an empty record fits, the holder must start all the same: only it can make room.
	if err := h.appendEmpty(); err != nil && !errors.Is(err, errFull) {
		return nil, err
	}
	mode := appendMode{room: forFreeing, fence: fence}
	return func(blocks []*queue.Block) queue.Commit { return h.append(blocks, mode) }, nil
}

func (h *handle) append(blocks []*queue.Block, mode appendMode) *commit {
	if h.closed.Load() {
		return finishedCommit(h.End(), errClosed)
	}
	if len(blocks) == 0 {
		return finishedCommit(h.End(), nil)
	}
	compressed := compressAll(blocks)
	// Items that move in steps need the room that the step before has left, and cannot wait for the next trim.
	if mode.room != forPublishers && h.logs.data.usage.free(forSideLogs) < int64(encodedSize(compressed))+trimStep {
		h.logs.trimAll()
	}
	return h.enqueue(compressed, mode)
}

func compressAll(blocks []*queue.Block) []*queue.Block {
	compressed := make([]*queue.Block, len(blocks))
	for i, b := range blocks {
		compressed[i] = b.Compressed()
	}
	return compressed
}

// joinIfSmall packs the items of small blocks together, since one event alone hardly compresses.
// The result is never larger than the blocks were.
func joinIfSmall(blocks []*queue.Block) []*queue.Block {
	const small = 2 << 10
	if slices.ContainsFunc(blocks, func(b *queue.Block) bool { return b.Amount.Bytes > small }) {
		return blocks
	}
	items := make([]queue.Item, 0, len(blocks))
	for _, b := range blocks {
		var err error
		items, err = queue.Stored{Block: b}.AppendItems(items)
		if err != nil {
			return blocks
		}
	}
	joined := compressAll(queue.Encode(items))
	if encodedSize(joined) > encodedSize(blocks) {
		return blocks
	}
	return joined
}

func finishedCommit(at queue.Mark, err error) *commit {
	c := &commit{at: at, err: err, done: make(chan struct{})}
	close(c.done)
	return c
}

// appendEmpty gives the log a new last message that holds no items.
func (l *log) appendEmpty() error {
	_, err := l.enqueue(nil, appendMode{room: forFreeing}).Wait()
	return err
}

func (l *log) enqueue(blocks []*queue.Block, mode appendMode) *commit {
	c := &commit{mode: mode, blocks: blocks, size: int64(encodedSize(blocks)), done: make(chan struct{})}
	l.pending.Add(c.size)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, c)
	l.last = c
	if !l.writing {
		l.writing = true
		go l.writeWaiting()
	}
	return c
}

// writeWaiting stores the waiting appends, as many to a record as fit, and ends when none is left.
func (l *log) writeWaiting() {
	var data []byte
	for {
		group, blocks := l.takeGroup()
		if group == nil {
			return
		}
		first, began := group[0], time.Now()
		rest := first.blocks[min(len(blocks), len(first.blocks)):]
		if len(group) > 1 && !isOfFeature(l.name) { // A feature may count on the blocks that it made.
			blocks = joinIfSmall(blocks)
		}
		data = encodeBlocks(slices.Grow(data[:0], encodedSize(blocks)), blocks)
		at, err := l.store(newDraft(first.mode, blocks, data, encodedSize(rest)), first.begun)
		if synced := l.logs.data.Synced; synced != nil && err == nil {
			synced(l.name, time.Since(began))
		}
		if len(rest) > 0 && err == nil {
			if !first.begun {
				first.at, first.begun = at, true
			}
			first.blocks = rest
			continue
		}
		l.finish(len(group), at, err)
		if l.turnWanted.Swap(false) {
			l.awaitAppendAfter(l.currentTail(), turnWait)
		}
	}
}

// takeGroup returns the first appends and their blocks, or the first with a part of its blocks if it is too large.
func (l *log) takeGroup() (group []*commit, blocks []*queue.Block) {
	// Storage is freed by the record, so a record is a small part of what the log may hold.
	room := int(min(int64(l.logs.data.maxData()), l.capacity()/16))
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.waiting, l.writing, l.sending = nil, false, outgoing{}
		return nil, nil
	}
	for i, c := range l.waiting {
		if i > 0 && (int(c.size) > room || c.mode != l.waiting[0].mode) {
			return l.waiting[:i], blocks
		}
		for _, b := range c.blocks {
			room -= len(b.Payload) + blockFraming
			if room < 0 && len(blocks) > 0 {
				return l.waiting[:1], blocks
			}
			blocks = append(blocks, b)
		}
	}
	return l.waiting, blocks
}

// finish answers the first n appends. An outage fails all that wait, or each would wait it out in turn.
func (l *log) finish(n int, at queue.Mark, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dependsOnMode := errors.Is(err, errFull) || errors.Is(err, queue.ErrLeaseLost)
	if err != nil && !dependsOnMode {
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
