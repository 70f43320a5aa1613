package disk

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/tidwall/wal"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// wal holds each open log's tail segment in memory, so the more logs are
	// being written, the smaller their segments.
	tailBudget = 12 << 20
	maxSegment = 4 << 20
	minSegment = 128 << 10
	// wal remembers every segment that it has made, until it is opened again.
	maxRotations = 1024
	// writeChunk bounds wal's copy of a large group.
	writeChunk = 1 << 20
	// O_NONBLOCK means nothing to a file, but spares os.OpenFile four calls to set and clear it.
	forWriting = os.O_WRONLY | syscall.O_NONBLOCK
)

// writer appends to a log's files through wal. wal does not sync for it: that
// would hold wal's lock, and leave the folder unsynced.
type writer struct {
	log         *log
	wal         *wal.Log // nil at rest
	batch       wal.Batch
	entry       []byte
	segmentSize int64
	rotations   int        // since wal was opened
	tail        segment    // as written, which is ahead of log.segments
	end         queue.Mark // likewise
	newFile     bool       // a segment's name is not yet synced
	stuck       bool       // the last rest could not give its segments back
}

func (w *writer) wantedSegmentSize() int64 {
	size := max(minSegment, min(maxSegment, tailBudget/max(1, w.log.backend.writers.Load())))
	if limit := w.log.limit.Load(); limit > 0 {
		size = min(size, max(limit/8, 4<<10))
	}
	return size
}

// write appends a group, and returns the function that makes it durable.
func (w *writer) write(g *group) (sync func() error, err error) {
	if err := w.log.admit(g.size); err != nil {
		return nil, err
	}
	if w.wal == nil {
		w.end = w.log.End()
		if err := w.open(); err != nil {
			return nil, err
		}
	} else if want := w.wantedSegmentSize(); want <= w.segmentSize/2 || want >= 2*w.segmentSize || w.rotations > maxRotations {
		if err := errors.Join(w.close(), w.openWAL()); err != nil {
			return nil, err
		}
	}
	if w.tail.size > w.segmentSize {
		w.rotate(g)
	}
	g.at = w.end
	batched := 0
	for i := range g.blocks {
		b := &g.blocks[i]
		b.At = w.end
		w.entry = appendEntry(w.entry[:0], *b)
		w.batch.Write(w.log.nextIndex, w.entry)
		w.log.nextIndex++
		if w.tail.size == 0 {
			w.tail.first, w.tail.known = b.At, true
		}
		w.end = b.End()
		if w.tail.size += frameSize(int64(len(b.Payload))); w.tail.size >= w.segmentSize {
			w.rotate(g)
		}
		if batched += len(w.entry); batched >= writeChunk || i == len(g.blocks)-1 {
			if err := w.wal.WriteBatch(&w.batch); err != nil {
				return nil, err
			}
			batched = 0
		}
	}
	if len(g.grown) > 0 {
		_ = w.wal.ClearCache() // It fails only on a closed log.
	}
	if cap(w.entry) > writeChunk {
		w.entry, w.batch = nil, wal.Batch{}
	}
	g.grown = append(g.grown, w.tail)
	return w.syncer()
}

// rotate follows wal, which syncs a full segment and starts the next.
func (w *writer) rotate(g *group) {
	g.grown = append(g.grown, w.tail)
	w.tail, w.newFile = segment{index: w.log.nextIndex}, true
	w.rotations++
}

// syncer opens a descriptor for one sync alone. The kernel reports a failed
// write once to each descriptor, so of two syncs that overlapped on the same
// one, the wrong one might hear of it.
func (w *writer) syncer() (func() error, error) {
	opts := &w.log.backend.opts
	if opts.NoSync {
		return func() error { return nil }, nil
	}
	file, err := os.OpenFile(w.log.path(w.tail.index), forWriting, 0)
	if err != nil {
		return nil, err
	}
	newFile := w.newFile
	w.newFile = false
	return func() error {
		folder := make(chan error, 1)
		if newFile {
			go func() { folder <- durable.Sync(w.log.dir) }()
		} else {
			folder <- nil
		}
		return errors.Join(opts.sync(file), file.Close(), <-folder)
	}, nil
}

// open readies the files for an append to what is durable.
func (w *writer) open() error {
	l := w.log
	if l.ownPath != "" {
		if err := queue.Put(l.backend, pathKey+l.ownPath, []byte{1}); err != nil {
			return err
		}
	}
	l.cursorMu.Lock()
	err := l.cursor.prepare(w.end)
	l.cursorMu.Unlock()
	if err != nil {
		return err
	}
	if err := w.cutBack(); err != nil {
		return err
	}
	if w.tail.index != 0 {
		if err := w.openWAL(); !errors.Is(err, wal.ErrCorrupt) {
			return err
		}
		// wal cannot append after a damaged length, so that segment is left to the readers.
		l.nextIndex = max(l.nextIndex, w.tail.index+uint64(w.tail.size)+1)
	}
	w.tail, w.newFile = segment{index: l.nextIndex}, true
	if err := durable.MkdirAll(l.dir); err != nil {
		return err
	}
	if err := os.WriteFile(l.path(w.tail.index), nil, 0o600); err != nil {
		return err
	}
	return w.openWAL()
}

func (w *writer) openWAL() (err error) {
	w.log.backend.writers.Add(1)
	w.segmentSize, w.rotations = w.wantedSegmentSize(), 0
	w.wal, err = wal.Open(w.log.dir, &wal.Options{
		NoSync: true, AllowEmpty: true, SegmentSize: int(w.segmentSize), SegmentCacheSize: 1, DirPerms: 0o700, FilePerms: 0o600,
	})
	if err != nil {
		w.log.backend.writers.Add(-1)
		return err
	}
	last, err := w.wal.LastIndex()
	w.log.nextIndex = last + 1
	return err
}

// cutBack removes what failed appends left after the durable end, and sets
// tail to the last durable segment, if there is one.
func (w *writer) cutBack() error {
	l := w.log
	l.mu.Lock()
	w.tail = segment{}
	if n := len(l.segments); n > 0 {
		w.tail = l.segments[n-1]
	}
	l.mu.Unlock()
	if w.tail.index != 0 {
		if _, err := os.Stat(l.path(w.tail.index)); errors.Is(err, fs.ErrNotExist) { // Someone deleted it.
			l.nextIndex, w.tail = max(l.nextIndex, w.tail.index+1), segment{}
			return nil
		}
	}
	if !l.overhang {
		return nil
	}
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, e := range entries {
		switch index := segmentIndex(e.Name()); {
		case index > w.tail.index:
			err = os.Remove(l.path(index))
		case index == w.tail.index && index != 0:
			err = errors.Join(os.Truncate(l.path(index), w.tail.size), durable.Sync(l.path(index)))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if len(entries) > 0 {
		if err := durable.Sync(l.dir); err != nil {
			return err
		}
	}
	l.overhang = false
	return nil
}

func (w *writer) close() error {
	if w.wal == nil {
		return nil
	}
	err := w.wal.Close()
	w.wal, w.batch, w.entry = nil, wal.Batch{}, nil
	w.log.backend.writers.Add(-1)
	return err
}

// abandon drops wal's state after a failure, since it still holds the bytes that failed.
func (w *writer) abandon() {
	_ = w.close() // What was acknowledged is already synced.
	w.log.overhang = true
	_ = w.cutBack() // open tries again, and reports it.
}

// rest frees the descriptor and the buffers, and the tail segment if it is settled.
func (w *writer) rest() {
	w.log.warnUntidy(w.close())
	err := w.log.giveBack(true)
	w.stuck = err != nil
	w.log.warnUntidy(err)
}
