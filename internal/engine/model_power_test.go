package engine_test

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/queue"
)

var errPowerCut = errors.New("the power is cut")

// fusedBackend loses its power after a set number of writes. From then on it
// stores nothing, and most of the cursors that were saved without a sync are gone.
type fusedBackend struct {
	queue.Backend
	fuse atomic.Int64 // writes left, counting the one that fails
}

func (b *fusedBackend) blown() bool { return b.fuse.Load() <= 0 }

func (b *fusedBackend) write(do func() error) error {
	if b.fuse.Add(-1) <= 0 {
		return errPowerCut
	}
	return do()
}

func (b *fusedBackend) Update(key string, change func([]byte) ([]byte, error)) error {
	return b.write(func() error { return b.Backend.Update(key, change) })
}

func (b *fusedBackend) OpenLog(o queue.LogOptions) (queue.Log, error) {
	log, err := b.Backend.OpenLog(o)
	if err != nil {
		return nil, err
	}
	cursor, err := log.Cursor()
	return &fusedLog{Log: log, backend: b, cursor: cursor}, err
}

type fusedLog struct {
	queue.Log
	backend *fusedBackend

	mu     sync.Mutex
	cursor *queue.Cursor
	saves  int
	cached bool // cursor is ahead of the one in Log
}

type powerlessCommit struct{}

func (powerlessCommit) Wait() (queue.Mark, error) { return queue.Mark{}, errPowerCut }

func (l *fusedLog) Append(blocks []*queue.Block) (c queue.Commit) {
	if l.backend.write(func() error { c = l.Log.Append(blocks); return nil }) != nil {
		return powerlessCommit{}
	}
	return c
}

func (l *fusedLog) Cursor() (*queue.Cursor, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cursor.Clone(), nil
}

func (l *fusedLog) SaveCursor(c *queue.Cursor, sync bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saves++
	l.cursor, l.cached = c.Clone(), !sync && l.saves%3 != 0
	return l.backend.write(func() error {
		if l.cached {
			return nil
		}
		return l.Log.SaveCursor(c, sync)
	})
}

// flushThen stores the cursor before the log goes, if there is power.
func (l *fusedLog) flushThen(end func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backend.write(func() (err error) {
		if l.cached {
			l.cached, err = false, l.Log.SaveCursor(l.cursor, false)
		}
		return errors.Join(err, end())
	})
}

func (l *fusedLog) Remove() error { return l.flushThen(l.Log.Remove) }

func (l *fusedLog) Close() error { return errors.Join(l.flushThen(l.Log.Close), l.Log.Close()) }
