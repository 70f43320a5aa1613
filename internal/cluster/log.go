package cluster

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// log is what a node knows of one log, which is one subject. While it is idle it has no goroutine and no buffer.
type log struct {
	logs        *logs
	name, lease string
	opened      int  // guarded by the logs' mu
	inNATS      bool // likewise
	limit       atomic.Int64
	pending     atomic.Int64 // bytes of the appends in progress
	turnWanted  atomic.Bool  // another node has asked for a turn to append
	tailMoved   signal

	watchMu sync.Mutex // held while watcher is called, and taken before mu
	watcher func([]queue.Stored)

	trimMu      sync.Mutex   // taken before saveMu
	trimScanned queue.Cursor // the settled spans whose records a trim has gone through
	saveMu      sync.Mutex   // held while the cursor is written

	mu      sync.Mutex
	tail    labelled // the last message, which the next must follow
	tailAt  time.Time
	index   []place // in order
	ahead   readAhead
	waiting []*commit // the appends that the writer has yet to take
	last    *commit
	writing bool
	sending outgoing

	furthest labelled            // of the records that the stream has reported, the one that ends last
	overlaps map[uint64]*overlap // by the number of the last message

	stored   progress // as NATS has it
	mine     progress // as this node has saved it under fence, if that is not 0
	fence    uint64
	dirty    bool       // mine has yet to be written
	saving   bool       // a goroutine is running that writes it
	trimming bool       // a trim is due
	trimmed  queue.Mark // what was settled at the last trim
}

// handle is an open log.
type handle struct {
	*log
	closed atomic.Bool
}

// advance makes a message the tail, unless a later one is known. id is the one that its writer gave it.
func (l *log) advance(b labelled, id string) {
	l.watchMu.Lock()
	defer l.watchMu.Unlock()
	l.mu.Lock()
	if b.seq <= l.tail.seq {
		l.mu.Unlock()
		return
	}
	grew := b.end.Items > l.tail.end.Items
	b.extendTo(l.tail.label) // The log's end never moves back, even after an overlap.
	l.tail, l.tailAt = b, time.Now()
	l.indexLocked(b.after())
	var added []queue.Stored
	if id == l.sending.id {
		added = l.sending.blocks
	}
	l.mu.Unlock()
	l.tailMoved.fire()
	if grew && l.watcher != nil {
		l.watcher(added)
	}
}

func (l *log) currentTail() labelled {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail
}

// End implements queue.Log. Another node's append shows once its news has come,
// which Cursor and a Call to the holder wait for.
func (l *log) End() queue.Mark { return l.currentTail().end }

// Watch implements queue.Log.
func (l *log) Watch(watcher func([]queue.Stored)) {
	l.watchMu.Lock()
	defer l.watchMu.Unlock()
	l.watcher = watcher
}

// Size implements queue.Log. It counts one replica.
func (l *log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	freed := min(l.tail.storedEnd, l.progressLocked().freed.Settled().Bytes)
	return int64(l.tail.storedEnd-freed) + l.pending.Load()
}

// Limit implements queue.Log.
func (l *log) Limit(bytes int64) { l.limit.Store(bytes) }

// capacity is the most that the log is expected to hold: its own limit, or half of the stream.
func (l *log) capacity() int64 {
	capacity := int64(unlimited)
	if stream := l.logs.data.usage.limit(); stream > 0 {
		capacity = stream / 2
	}
	if own := l.limit.Load(); own > 0 {
		capacity = min(capacity, own)
	}
	return capacity
}

// listed reports whether Logs names the log: it has a cursor and was not removed, or it holds items.
func (l *log) listed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.progressLocked()
	return p != blank && !p.removed || !p.cursor.Covers(0, l.tail.end.Items)
}

// Close implements queue.Log. It finishes the appends in progress.
func (h *handle) Close() error {
	if h.closed.Swap(true) {
		return nil
	}
	h.mu.Lock()
	last := h.last
	h.mu.Unlock()
	if last != nil {
		<-last.done
	}
	h.Watch(nil)
	h.flushIfUp()
	h.logs.closed(h.log)
	return nil
}

// Remove implements queue.Log. The log's numbering stays in NATS, so that an
// append by a node that still has it open lands beyond the cursor and lists it again.
func (h *handle) Remove() error {
	if h.closed.Load() {
		return errClosed
	}
	if err := h.remove(); err != nil {
		return err
	}
	return h.Close()
}

func (l *log) remove() error {
	l.flushIfUp()
	if err := l.logs.data.sync(); err != nil {
		return err
	}
	l.trimMu.Lock()
	defer l.trimMu.Unlock()
	if err := l.recoverOverlaps(); err != nil {
		return err
	}
	_, err := l.logs.state.update(named(kindCursor, l.name), func(old entry) ([]byte, error) {
		p, err := decodeProgress(old.value)
		if err != nil {
			return nil, err
		}
		tail := l.currentTail()
		if l.pending.Load() > 0 || !p.cursor.Covers(0, tail.end.Items) {
			return nil, queue.ErrNotEmpty
		}
		if tail.seq == 0 {
			return nil, nil
		}
		p = progress{cursor: p.cursor.Clone(), freed: p.freed.Clone(), removed: true}
		p.cursor.Mode = queue.Running
		if err := l.trimFront(p.cursor, p.freed); err != nil {
			return nil, err
		}
		return p.encode(), nil
	})
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fence, l.dirty = 0, false
	}
	return err
}
