package engine_test

import (
	"errors"
	"sync"

	"github.com/bulkhub/bulkhub/queue"
)

var errCrashed = errors.New("the daemon has crashed")

// crashingBackend stores nothing more after a set number of writes, as if the daemon had been killed.
type crashingBackend struct {
	queue.Backend

	mu         sync.Mutex
	armed      bool
	writesLeft int
	dead       bool
	logs       map[string]queue.Log
	// beforeCursor, if set, is called before a log's cursor is read.
	beforeCursor func(queue.Log)
	// beforeAppend, if set, is called before each Log.Append, which is how items are retained.
	beforeAppend func()
}

// withCrashes returns the crashingBackend, and the same as a back end of the kind that it wraps.
func withCrashes(inner queue.Backend) (*crashingBackend, queue.Backend) {
	b := &crashingBackend{Backend: inner, logs: map[string]queue.Log{}}
	if shared, ok := inner.(queue.Shared); ok {
		return b, struct {
			*crashingBackend
			queue.Shared
		}{b, shared}
	}
	return b, b
}

func (b *crashingBackend) crashAfter(writes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.armed {
		b.armed, b.writesLeft = true, writes
	}
}

// disarm reports whether it came in time.
func (b *crashingBackend) disarm() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.armed = false
	return !b.dead
}

func (b *crashingBackend) crashed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.dead
}

func (b *crashingBackend) mayWrite() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dead = b.dead || b.armed && b.writesLeft == 0
	b.writesLeft--
	return !b.dead
}

func (b *crashingBackend) OpenLog(o queue.LogOptions) (queue.Log, error) {
	log, err := b.Backend.OpenLog(o)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logs[o.Name] = log
	return crashingLog{log, b}, nil
}

func (b *crashingBackend) openedLog(name string) (queue.Log, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.logs[name] == nil {
		return nil, errors.New(name + " is not open")
	}
	return b.logs[name], nil
}

// Write implements queue.Writer.
func (b *crashingBackend) Write(w queue.Write) queue.Commit {
	if !b.mayWrite() {
		return crashedCommit{}
	}
	inner := w
	inner.Appends = nil
	for _, a := range w.Appends {
		a.Log = a.Log.(crashingLog).Log
		inner.Appends = append(inner.Appends, a)
	}
	if w.Source != nil {
		inner.Source = w.Source.(crashingLog).Log
	}
	return queue.Submit(b.Backend, inner)
}

type crashedCommit struct{}

func (crashedCommit) Wait() (queue.Mark, error) { return queue.Mark{}, errCrashed }

type crashingLog struct {
	queue.Log
	backend *crashingBackend
}

func (l crashingLog) Append(blocks []*queue.Block) queue.Commit {
	l.backend.mu.Lock()
	before := l.backend.beforeAppend
	l.backend.mu.Unlock()
	if before != nil {
		before()
	}
	if !l.backend.mayWrite() {
		return crashedCommit{}
	}
	return l.Log.Append(blocks)
}

func (l crashingLog) SaveCursor(c *queue.Cursor, sync bool) error {
	if !l.backend.mayWrite() {
		return errCrashed
	}
	return l.Log.SaveCursor(c, sync)
}

func (l crashingLog) Cursor() (*queue.Cursor, error) {
	l.backend.mu.Lock()
	before := l.backend.beforeCursor
	l.backend.mu.Unlock()
	if before != nil {
		before(l.Log)
	}
	return l.Log.Cursor()
}
