package disk

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

var errClosed = fault.New(fault.Unavailable, "the queue is closing; try again")

// log is queue.Log in one folder. While it is idle it has no goroutine, no
// descriptor and no buffer.
type log struct {
	backend   *Backend
	name, dir string
	ownPath   string       // the parent folder, if it is not the default
	size      atomic.Int64 // of the segments and of the appends in progress
	limit     atomic.Int64
	workers   sync.WaitGroup
	wake      chan struct{} // for the writer

	// Only the writer uses these.
	nextIndex uint64 // of wal's next entry
	leeway    int64  // bytes that may be written before free space is looked at again
	overhang  bool   // failed appends may have left bytes after the durable end

	watchMu sync.Mutex // held while watcher is called
	watcher func([]queue.Stored)

	giveMu sync.Mutex // held while segments are given back, so that a caller finds them gone; taken before cursorMu

	cursorMu sync.Mutex // taken before mu
	cursor   cursorFile

	mu        sync.Mutex
	segments  []segment  // what is durable, oldest first
	end       queue.Mark // likewise
	bookmarks [4]bookmark
	gathering *group // the appends that the writer has yet to take
	appending int    // groups that are not finished
	writing   bool   // the writer is running
	tidying   bool   // a goroutine is giving segments back
	untidy    bool   // and the cursor has moved since it looked
	closed    bool
}

// segment is a file of blocks, named by wal after its first entry's index.
type segment struct {
	index uint64
	size  int64
	first queue.Mark
	known bool // first is set
}

func (l *log) path(index uint64) string { return filepath.Join(l.dir, segmentName(index)) }

func (l *log) logger() *slog.Logger { return l.backend.opts.Logger.With("log", l.name) }

// unavailable turns an error of the disk into advice.
func unavailable(err error) error {
	if diskFull(err) {
		return fault.New(fault.Unavailable, "the disk is full (%v); intake resumes by itself once queues drain or space is freed", err)
	}
	return fault.New(fault.Unavailable, "cannot write to disk (%v); intake resumes by itself once the disk works", err)
}

func diskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// End implements queue.Log.
func (l *log) End() queue.Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Watch implements queue.Log.
func (l *log) Watch(watcher func([]queue.Stored)) {
	l.watchMu.Lock()
	defer l.watchMu.Unlock()
	l.watcher = watcher
}

// Size implements queue.Log.
func (l *log) Size() int64 { return l.size.Load() }

// Limit implements queue.Log.
func (l *log) Limit(bytes int64) { l.limit.Store(bytes) }

// Cursor implements queue.Log.
func (l *log) Cursor() (*queue.Cursor, error) {
	l.cursorMu.Lock()
	defer l.cursorMu.Unlock()
	return l.cursor.Clone(), nil
}

// SaveCursor implements queue.Log. Storage is given back even if the cursor
// cannot be written, or a full disk could never drain.
func (l *log) SaveCursor(c *queue.Cursor, sync bool) error {
	err := l.saveCursor(c, sync)
	if sync && !errors.Is(err, errClosed) {
		l.warnUntidy(l.giveBack(false))
	}
	return err
}

func (l *log) saveCursor(c *queue.Cursor, sync bool) error {
	l.cursorMu.Lock()
	defer l.cursorMu.Unlock()
	l.mu.Lock()
	end, closed := l.end, l.closed
	if !closed {
		l.tidyLocked(c)
	}
	l.mu.Unlock()
	if closed {
		return errClosed
	}
	l.cursor.Cursor = c.Clone()
	if err := l.cursor.write(end, sync); err != nil {
		return unavailable(err)
	}
	return nil
}

// Close implements queue.Log. It finishes the appends in progress.
func (l *log) Close() error {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	if again {
		return nil
	}
	l.stopWorkers()
	if err := l.syncCursor(); !diskFull(err) {
		return err
	}
	l.logger().Warn("the disk is too full to save the cursor; items may be sent again")
	return nil
}

func (l *log) stopWorkers() {
	l.nudge()
	l.workers.Wait()
}

// Remove implements queue.Log. Damaged bytes that were kept aside stay.
func (l *log) Remove() error {
	l.cursorMu.Lock()
	l.mu.Lock()
	again, empty := l.closed, l.appending == 0 && l.cursor.Covers(0, l.end.Items)
	l.closed = again || empty
	l.mu.Unlock()
	l.cursorMu.Unlock()
	switch {
	case again:
		return errClosed
	case !empty:
		return queue.ErrNotEmpty
	}
	l.stopWorkers()
	// The cursor goes last: without it, what is left would be delivered again.
	if err := l.giveBack(true); err != nil {
		return err
	}
	for _, name := range cursorFiles {
		if err := os.Remove(filepath.Join(l.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_ = os.Remove(l.dir) // It stays if it holds dead letters or damage.
	return nil
}
