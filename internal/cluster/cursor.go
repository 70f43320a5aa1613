package cluster

import (
	"errors"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// saveEvery spaces the writes of a cursor that is saved without sync. A node
// that dies has what it delivered in about that time delivered again.
const saveEvery = 10 * time.Millisecond

// progress is what the state stream holds for a log. Its cursors are never changed in place.
type progress struct {
	cursor *queue.Cursor
	// freed is the records that were deleted, with stored bytes in its marks.
	freed   *queue.Cursor
	removed bool
}

// blank is the progress of a log that has never had a cursor saved.
var blank = progress{cursor: new(queue.Cursor), freed: new(queue.Cursor)}

// encode gives a byte that is 1 for a removed log, the cursor's length, the cursor, and what is freed.
func (p progress) encode() []byte {
	out := []byte{0}
	if p.removed {
		out[0] = 1
	}
	cursor, _ := p.cursor.AppendBinary(nil) // It never fails.
	out = queue.AppendSized(out, cursor)
	out, _ = p.freed.AppendBinary(out)
	return out
}

func decodeProgress(data []byte) (progress, error) {
	if len(data) == 0 {
		return blank, nil
	}
	in := queue.Decoder{Rest: data}
	p := progress{cursor: new(queue.Cursor), freed: new(queue.Cursor), removed: in.Byte() == 1}
	cursor := in.Sized()
	if err := errors.Join(in.Err, p.cursor.UnmarshalBinary(cursor), p.freed.UnmarshalBinary(in.Rest)); err != nil {
		return blank, err
	}
	return p, nil
}

func (ls *logs) cursorChanged(name string, e entry) {
	p, err := decodeProgress(e.value)
	if err != nil {
		ls.data.Logger.Error("cannot read a cursor; what the log still holds is delivered again", "log", name, "error", err)
	}
	l := ls.known(name)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored = p
	if passed := l.searchLocked(p.cursor.Skip(queue.Mark{}).Items) - 1; passed > 0 {
		l.index = slices.Clone(l.index[passed:])
	}
}

// ownsLocked reports whether this node's saves are the latest.
func (l *log) ownsLocked() bool {
	return l.fence != 0 && l.logs.leases.fenceIsCurrent(l.lease, l.fence)
}

func (l *log) progressLocked() progress {
	if l.ownsLocked() {
		return l.mine
	}
	return l.stored
}

// Cursor implements queue.Log. On return, End covers every append that was acknowledged before.
func (l *log) Cursor() (*queue.Cursor, error) {
	if _, holds := l.logs.leases.fence(l.lease); holds {
		l.logs.refresh()
	} else if err := l.logs.sync(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progressLocked().cursor.Clone(), nil
}

// SaveCursor implements queue.Log. NATS stores it only while the lease is the one that this node was given.
func (h *handle) SaveCursor(c *queue.Cursor, sync bool) error {
	if h.closed.Load() {
		return errClosed
	}
	l := h.log
	fence, safe := l.logs.leases.fence(l.lease)
	if fence == 0 {
		return queue.ErrLeaseLost
	}
	l.mu.Lock()
	l.mine, l.fence = progress{cursor: c.Clone(), freed: l.progressLocked().freed}, fence
	l.saveLaterLocked()
	l.trimLaterLocked()
	l.mu.Unlock()
	if !safe { // It is kept all the same, as the lease may yet prove to be this node's.
		return queue.ErrLeaseLost
	}
	if !sync {
		return nil
	}
	err := l.flush()
	if (err == nil || errors.Is(err, errFull)) && l.trimIsUrgent(c) {
		l.warnUntrimmed(l.trim())
		err = l.flush()
	}
	return err
}

func (l *log) saveLaterLocked() {
	l.dirty = true
	if l.saving {
		return
	}
	l.saving = true
	go func() {
		for again := true; again; {
			wait := l.savePause()
			if err := l.flush(); err != nil {
				wait = l.logs.data.heartbeatEvery
			}
			open := sleep(l.logs.data.ctx, wait)
			l.mu.Lock()
			again = l.dirty && open
			l.saving = again
			l.mu.Unlock()
		}
	}()
}

// savePause is the time between two writes of the cursor. Each write is of the whole
// cursor and reaches every node, so one with many scattered spans is written less often.
func (l *log) savePause() time.Duration {
	const perByte = 200 * time.Nanosecond
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(saveEvery+time.Duration(l.mine.cursor.EncodedSize())*perByte, time.Second)
}

// flush returns once what this node has saved is durable.
func (l *log) flush() error {
	l.saveMu.Lock()
	defer l.saveMu.Unlock()
	l.mu.Lock()
	p, fence, dirty := l.mine, l.fence, l.dirty
	l.mu.Unlock()
	if fence == 0 {
		return queue.ErrLeaseLost
	}
	if !dirty {
		return nil
	}
	_, err := l.logs.state.put(write{
		name: named(kindCursor, l.name), data: p.encode(), guard: named(kindLease, l.lease), guardSeq: fence,
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case errors.Is(err, errConflict):
		if l.fence == fence {
			l.fence, l.dirty = 0, false
		}
		return queue.ErrLeaseLost
	case err == nil && l.mine == p:
		l.dirty = false
	}
	return err
}

// flushIfUp does not wait for an outage to end. An older cursor costs only duplicates.
func (l *log) flushIfUp() {
	if l.logs.state.stream.health.outage(0) == nil {
		_ = l.flush()
	}
}
