package disk

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

var errClosed = fault.New(fault.Unavailable, "the queue is closing; try again")

// log is what is known of one log, whether it is open or not. While it is idle
// it has no goroutine, no descriptor and no buffer.
//
// Its items before copied are in segments, and the rest in entries. Either may
// leave out what is settled.
type log struct {
	backend *Backend
	options queue.LogOptions
	dir     string
	volume  *volume
	size    atomic.Int64 // of the segments, the entries and the appends in progress
	owed    atomic.Int64 // the part of size that is not in segments
	limit   atomic.Int64
	// limitedAt is the number of items that the log had when it got its limit, or 0 once those are settled.
	limitedAt atomic.Uint64
	handles   int     // guarded by Backend.mu
	change    *change // its appends in the group that is being written; only the journal's writer uses it

	copying atomic.Pointer[pathCopy] // the last copy to its own path, until a checkpoint has seen it end

	watchMu sync.Mutex // held while watcher is called
	watcher func([]queue.Stored)

	saveMu     sync.Mutex // held from a change of the cursor until the journal has it
	savedEpoch uint64     // the journal's epoch in which it was given all of the cursor, or 0
	unsynced   uint64     // bytes that were settled since this log last asked for a sync

	folderMu   sync.Mutex // held while the folder is changed
	loaded     bool
	cursorFile cursorFile
	nextIndex  uint64 // the least name for a new segment

	mu          sync.Mutex
	id          uint64 // new at each creation, so that the journal's records of an earlier one do not apply
	cursor      *queue.Cursor
	modeVersion uint64     // counts the changes of the cursor's mode
	end         queue.Mark // of what is durable
	copied      queue.Mark
	segments    []*segment // oldest first; the slice is replaced, never changed
	entries     []entry    // in order
	bookmarks   []bookmark // nil until a segment is read
	appending   int        // appends in progress
	appended    sync.Cond  // signalled when appending reaches 0
	failure     error      // why the entries cannot be copied
	missing     error      // why its path cannot be used; see path.go
	opened      bool       // it has had a handle, whose user relies on its id, cursor and end
	stored      bool       // the journal or the folder has something of it
	hasFolder   bool
	removed     bool
	releasing   bool // a goroutine is deleting settled segments
	releaseDue  bool // and the cursor has moved since it looked
}

// entry is a block in the journal, at its place in one log.
type entry struct {
	at queue.Mark
	*journalBlock
}

func (e entry) end() queue.Mark { return e.at.Add(e.amount) }

func (b *Backend) newLogLocked(o queue.LogOptions) *log {
	dir := b.folderOf(o)
	l := &log{
		backend: b, options: o, dir: dir, volume: b.volumeLocked(o.Path), id: newLogID(),
		cursor: new(queue.Cursor), cursorFile: cursorFile{files: b.files, dir: dir}, savedEpoch: firstEpoch,
	}
	l.appended.L = &l.mu
	return l
}

func (l *log) logger() *slog.Logger { return l.backend.opts.Logger.With("log", l.options.Name) }

func (l *log) isStored() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stored && !l.removed
}

// markStored is called once a journal file mentions the log. Even if that frame's sync fails, a checkpoint
// will save the log, so no other may take its name until it has been removed.
func (l *log) markStored() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored = true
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

// charge counts bytes that are in the journal, or on their way there.
func (l *log) charge(bytes int64) {
	l.size.Add(bytes)
	l.owed.Add(bytes)
	l.volume.owed.Add(bytes)
}

// entryAfterLocked returns the index of the first entry that ends after an item.
func (l *log) entryAfterLocked(item uint64) int {
	return sort.Search(len(l.entries), func(i int) bool { return l.entries[i].end().Items > item })
}

// dropEntriesLocked forgets the entries that lie wholly between two items.
func (l *log) dropEntriesLocked(from, to uint64) {
	first, stop := l.entryAfterLocked(from), l.entryAfterLocked(to)
	if first < stop && l.entries[first].at.Items < from {
		first++
	}
	if first >= stop {
		return
	}
	var size int64
	for _, e := range l.entries[first:stop] {
		size += e.storedSize()
		e.file.needed.Add(-e.storedSize())
	}
	l.charge(-size)
	if first == 0 && stop < len(l.entries)/2 { // Too many are left to move them all.
		clear(l.entries[:stop])
		l.entries = l.entries[stop:]
		return
	}
	l.entries = slices.Delete(l.entries, first, stop)
	if len(l.entries) == 0 {
		l.setFailureLocked(nil)
		if cap(l.entries) > keptEntries {
			l.entries = nil
		}
	}
}

// keptEntries is the most room for entries that an empty log keeps.
const keptEntries = 1024

// setFailureLocked starts, or with nil ends, the refusal of publishers whose items could not be copied.
func (l *log) setFailureLocked(err error) {
	// With errRetired, the items were settled while they were being copied.
	if l.missing != nil || errors.Is(err, errRetired) {
		return
	}
	if err != nil && l.failure == nil {
		l.logger().Error("cannot copy events out of the journal, where they stay; "+
			"publishers to this queue get 503 until the disk works", "folder", l.dir, "error", err)
	}
	if err != nil || l.failure != nil {
		l.failure = err
		l.volume.setFailure(l, err)
	}
}

// handle is an open log.
type handle struct {
	*log
	closed bool // guarded by log.mu
}

// Close implements queue.Log. It finishes the appends in progress. The cursor is
// durable within a second, or once the Backend is closed.
func (h *handle) Close() error {
	h.mu.Lock()
	again := h.closed
	h.closed = true
	for !again && h.appending > 0 {
		h.appended.Wait()
	}
	h.mu.Unlock()
	if again {
		return nil
	}
	h.Watch(nil)
	defer h.backend.forget(h.log)
	h.saveMu.Lock()
	defer h.saveMu.Unlock()
	err := h.save(nil, false) // It writes only if an earlier save has failed.
	if diskFull(err) {
		h.logger().Warn("the disk is too full to save the cursor; items may be sent again")
		return nil
	}
	return err
}

// isGone reports whether a call succeeded, or found no file.
func isGone(err error) bool { return err == nil || errors.Is(err, fs.ErrNotExist) }
