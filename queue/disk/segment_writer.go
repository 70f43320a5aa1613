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

// segmentWriter writes one segment.
type segmentWriter struct {
	log     *log
	staging string
	run     []entry

	// If the segment extends the last one, these are that one's blocks, which keep their offsets, and its summary.
	earlier        []queue.Stored
	earlierSummary summary

	wal     *wal.Log
	buffers *segmentBuffers
	entries uint64
	size    int64
}

// segmentBuffers is the memory that a segmentWriter borrows.
type segmentBuffers struct {
	payload []byte // as it was read from the journal
	blocks  []byte // those that wal has not been given yet, each after its length
	batch   wal.Batch
}

// borrowBuffers returns the buffers that the last copy left, if no other copy has them. A sync.Pool
// would seldom have any, since under load the collector runs several times between two copies.
func (j *journal) borrowBuffers() *segmentBuffers {
	buffers := j.spareBuffers.Swap(nil)
	if buffers == nil {
		return new(segmentBuffers)
	}
	buffers.blocks = buffers.blocks[:0]
	buffers.batch.Clear()
	return buffers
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

// storedSizeOf returns the most that entries take up in a segment.
func storedSizeOf(entries []entry) (size int64) {
	for _, e := range entries {
		size += e.storedSize()
	}
	return size
}

// write stages the segment, durably gives it its name, and sets its size and info.
func (w *segmentWriter) write(seg *segment) error {
	files := w.log.backend.files
	// A disk with no room is retried often, and this spares it the work.
	if total, free := files.Space(w.log.dir); total > 0 && free < storedSizeOf(w.run) {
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
	j := w.log.backend.journal
	w.buffers = j.borrowBuffers()
	defer j.spareBuffers.Store(w.buffers)

	for _, b := range append([]queue.Stored{info.block()}, w.earlier...) {
		w.add(headerOf(b), b.Payload)
	}
	w.batchEachBlock()
	for rest := w.run; len(rest) > 0; {
		chunk := firstRun(rest, writeChunk)
		rest = rest[len(chunk):]
		w.buffers.blocks = slices.Grow(w.buffers.blocks, int(storedSizeOf(chunk)))
		if err := j.readEach(chunk, &w.buffers.payload, w.addEntry); err != nil {
			return err
		}
		// wal keeps a copy of the segment, and copies all of it again whenever an entry does not fit.
		// So a large chunk is one entry. A small one has an entry for each block: its segment
		// may be extended later, and the blocks must then stay at the same offsets.
		if len(w.buffers.blocks) >= extendBelow {
			w.batchEntry(w.buffers.blocks)
			w.buffers.blocks = w.buffers.blocks[:0]
		}
		w.batchEachBlock()
		if err := w.wal.WriteBatch(&w.buffers.batch); err != nil {
			return err
		}
	}
	return nil
}

// batchEachBlock moves the blocks that were added into the batch, each as an entry by itself.
func (w *segmentWriter) batchEachBlock() {
	for in := (queue.Decoder{Rest: w.buffers.blocks}); len(in.Rest) > 0; {
		w.batchEntry(in.Take(in.Uvarint()))
	}
	w.buffers.blocks = w.buffers.blocks[:0]
}

func (w *segmentWriter) batchEntry(data []byte) {
	w.entries++
	w.buffers.batch.Write(w.entries, data)
	w.size += prefixSize(int64(len(data))) + int64(len(data))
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
	blocks := binary.AppendUvarint(w.buffers.blocks, uint64(headerSize+len(payload)))
	w.buffers.blocks = append(appendHeader(blocks, h), payload...)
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
		w.size, err = io.CopyBuffer(out, io.NewSectionReader(e.file.file, e.offset, e.length), make([]byte, bufferSize))
	}
	if e.file.retired.Load() {
		err = errRetired
	}
	w.size += int64(len(head))
	return errors.Join(err, file.Close())
}
