package disk

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/tidwall/wal"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// stagingFolder, in a log's folder, is where wal writes a segment. It gets its place in
	// the log only once it is whole and synced, so a segment's presence vouches for all of it.
	stagingFolder = ".staging"
	// A last segment under extendBelow bytes is written again with the next blocks, so that a trickle makes few files.
	extendBelow = 128 << 10
	// writeChunk is how much is read from the journal, and given to wal, at a time.
	writeChunk = 256 << 10
	// A block over hugeBlock bytes is a segment by itself. It goes around wal, which would hold three copies of it.
	hugeBlock = 4 << 20
)

// segmentSize is what a segment should take up at most. Storage comes back a segment at a time.
func (l *log) segmentSize() int64 {
	size := l.backend.journal.fileSize / 2
	if limit := l.limit.Load(); limit > 0 {
		size = min(size, max(limit/8, 4<<10))
	}
	return size
}

// copyOut makes the log independent of some journal files, or with nil of all. It writes the cursor to its
// file, and copies the entries, up to the last one in those files, to segments. It returns the entries that
// are left. If it fails, the log's publishers are refused until it succeeds or the entries are settled.
func (l *log) copyOut(files fileSet) (left []entry, err error) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil || len(l.entries) > 0 {
			l.setFailureLocked(err)
		}
	}()
	left, err = runFor(l.volume, l.volume.writers, l.writeCursorFile)
	if err != nil {
		return nil, err
	}
	due := len(left)
	for files != nil && due > 0 && !files[left[due-1].file] {
		due--
	}
	for due > 0 {
		// A segment is filled up with later entries. A log that is this far behind would soon copy those too.
		run := firstRun(left, l.segmentSize())
		if err := l.volume.run(l.volume.writers, func() error { return l.addSegment(run) }); err != nil {
			return nil, err
		}
		left, due = left[len(run):], due-len(run)
	}
	l.releaseSoon() // What was copied may have been settled meanwhile.
	return left, nil
}

// firstRun returns as many of the first entries as fit in a size, and at least one.
func firstRun(entries []entry, size int64) []entry {
	for i, e := range entries {
		size -= e.storedSize()
		if size < 0 {
			return entries[:max(i, 1)]
		}
	}
	return entries
}

// addSegment copies entries to the end of the log's segments, and then forgets them.
func (l *log) addSegment(run []entry) error {
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	l.mu.Lock()
	segments, copied, removed := slices.Clone(l.segments), l.copied, l.removed
	l.mu.Unlock()
	if removed {
		return errClosed
	}
	w := segmentWriter{log: l, staging: filepath.Join(l.dir, stagingFolder), run: run}
	// The name of a segment that was deleted does not recur, so no bookmark can point into the wrong one.
	seg := &segment{index: max(l.nextIndex, run[0].at.Items+1)}
	var replaced *segment
	if n := len(segments); n > 0 && w.extend(segments[n-1], copied) {
		replaced = segments[n-1]
		seg.index = replaced.index
		segments = segments[:n-1]
	}
	if err := w.write(seg); err != nil {
		return err
	}
	l.nextIndex = seg.index + 1

	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.copied = append(segments, seg), run[len(run)-1].end()
	l.dropEntriesLocked(0, l.copied.Items)
	if replaced != nil {
		l.uncountLocked(replaced)
	}
	l.size.Add(seg.size)
	return nil
}

// segmentWriter writes one segment.
type segmentWriter struct {
	log     *log
	staging string
	run     []entry

	// If the segment extends the last one, these are that one's blocks, which keep their offsets, and its summary.
	earlier        []queue.Stored
	earlierSummary summary

	wal     *wal.Log
	batch   wal.Batch
	entry   []byte
	entries uint64
	size    int64
}

// extend reports whether a segment is small and sound, and if so takes its blocks over. One that ends
// before copied had a successor, so a scan may have left it for good, and it stays as it is.
func (w *segmentWriter) extend(last *segment, copied queue.Mark) bool {
	if last.size >= min(extendBelow, w.log.segmentSize()/4) || w.run[0].length > hugeBlock {
		return false
	}
	info, err := w.log.describe(last)
	if err != nil || !info.hasSummary || info.To != copied {
		return false
	}
	r, err := openSegment(w.log.segmentPath(last.index), last.size)
	if err != nil {
		return false
	}
	defer r.close()
	var blocks []queue.Stored
	for offset := storedSize(summarySize); offset < last.size; {
		b, err := r.next(offset)
		if err != nil || b.start != offset {
			return false
		}
		payload, _ := r.payload(b)
		if payload == nil {
			return false
		}
		blocks = append(blocks, queue.Stored{At: b.at, Block: &queue.Block{Amount: b.amount, Payload: payload}})
		offset = b.stop()
	}
	w.earlier, w.earlierSummary = blocks, info.summary
	return len(blocks) > 0
}

func (w *segmentWriter) summary() summary {
	s := summary{queue.Span{From: w.run[0].at, To: w.run[len(w.run)-1].end()}, w.run[0].period}
	for _, e := range w.run {
		s.period = s.period.Join(e.period)
	}
	if len(w.earlier) > 0 {
		s.From, s.period = w.earlierSummary.From, s.period.Join(w.earlierSummary.period)
	}
	return s
}

// write stages the segment, durably gives it its name, and sets its size and info.
func (w *segmentWriter) write(seg *segment) error {
	files := w.log.backend.files
	// A disk with no room is retried often, and this spares it the work.
	var most int64
	for _, e := range w.run {
		most += e.storedSize()
	}
	if total, free := files.Space(w.log.dir); total > 0 && free < most {
		return &os.PathError{Op: "write", Path: w.log.dir, Err: syscall.ENOSPC}
	}
	if err := os.RemoveAll(w.staging); err != nil { // A crash may have left it.
		return err
	}
	if err := files.Mkdir(w.staging); err != nil {
		return err
	}
	defer os.RemoveAll(w.staging)

	staged, info := filepath.Join(w.staging, segmentName(1)), w.summary()
	var err error
	if w.run[0].length > hugeBlock {
		err = w.writeHuge(staged, info)
	} else {
		err = w.writeThroughWAL(info)
	}
	if err == nil {
		err = files.Sync(staged)
	}
	if err == nil {
		err = files.Rename(staged, w.log.segmentPath(seg.index))
	}
	if err == nil {
		err = files.Sync(w.log.dir)
	}
	seg.size = w.size
	seg.info.Store(&segmentInfo{summary: info, hasBlock: true, hasSummary: true})
	return err
}

func (w *segmentWriter) writeThroughWAL(info summary) (err error) {
	w.wal, err = wal.Open(w.staging, &wal.Options{
		NoSync: true, AllowEmpty: true, SegmentSize: math.MaxInt32, DirPerms: 0o700, FilePerms: 0o600,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.wal.Close()) }()
	for _, b := range append([]queue.Stored{info.block()}, w.earlier...) {
		w.add(headerOf(b), b.Payload)
	}
	for rest := w.run; len(rest) > 0; {
		chunk := firstRun(rest, writeChunk)
		rest = rest[len(chunk):]
		if err := w.log.backend.journal.readEach(chunk, w.addEntry); err != nil {
			return err
		}
		if err := w.wal.WriteBatch(&w.batch); err != nil {
			return err
		}
	}
	return nil
}

// addEntry adds a block of the journal, compressed if that makes it smaller. A damaged one
// is copied with the checksum that it fails, so that the reader who meets it counts it.
func (w *segmentWriter) addEntry(e entry, payload []byte, sound bool) {
	h := e.header()
	h.length = int64(len(payload))
	if sound {
		block := &queue.Block{Amount: e.amount, Payload: payload}
		if smaller := block.Compressed(); smaller != block {
			h, payload = headerOf(queue.Stored{At: e.at, Block: smaller}), smaller.Payload
		}
	}
	w.add(h, payload)
}

func (e entry) header() header { return header{formatVersion, e.at, e.amount, e.length, e.sum} }

func (w *segmentWriter) add(h header, payload []byte) {
	w.entry = append(appendHeader(w.entry[:0], h), payload...)
	w.entries++
	w.batch.Write(w.entries, w.entry)
	w.size += storedSize(h.length)
}

// writeHuge streams one block from the journal into a file of wal's format.
func (w *segmentWriter) writeHuge(path string, info summary) error {
	file, err := w.log.backend.files.OpenFile(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	e, first := w.run[0], info.block()
	head := queue.AppendSized(nil, append(appendHeader(nil, headerOf(first)), first.Payload...))
	head = appendHeader(binary.AppendUvarint(head, uint64(headerSize+e.length)), e.header())
	out := io.NewOffsetWriter(file, 0)
	_, err = out.Write(head)
	if err == nil {
		w.size, err = io.CopyBuffer(out, io.NewSectionReader(e.file.file, e.offset, e.length), make([]byte, writeChunk))
	}
	if e.file.retired.Load() {
		err = errRetired
	}
	w.size += int64(len(head))
	return errors.Join(err, file.Close())
}
