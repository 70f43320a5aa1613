package disk

import (
	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// Payloads under copyBelow bytes are gathered in a buffer of about bufferSize. Larger ones are written as they lie.
	copyBelow  = 32 << 10
	bufferSize = 256 << 10
	// A sync of pages that were never written also writes the file system's metadata. So before small
	// groups reach such pages, a stretch of them is written with zeros, and one sync pays for many.
	smallGroup = 64 << 10
	// The stretch has room for framesAhead such groups. A longer one would show in the latency of the group that syncs it.
	framesAhead = 16
)

// change is a section on its way into the journal.
type change struct {
	section
	log *log
	// blocks are those of the section's entries, which the frame makes.
	blocks []queue.Stored
	kind   changeKind
}

// changeKind says what a change does to its log once it is durable.
type changeKind int

const (
	recorded changeKind = iota // Nothing: the log has it already.
	appended                   // Its blocks are new.
	settled                    // Its spans are those of items that have moved to other logs.
	carried                    // Its blocks are copies of entries in a file that is about to be retired.
)

// frame is changes that are written together.
type frame struct {
	changes []*change

	// encode sets these.
	header   frameHeader
	head     []byte // room for the header, and the table
	blocks   []*journalBlock
	payloads [][]byte
	numbered map[*queue.Block]*journalBlock
	entries  int
}

func (f *frame) size() int64 { return f.header.size() }

// encode makes the changes' entries and the table. A block that several logs have is listed once.
func (f *frame) encode() *frame {
	for _, c := range f.changes {
		c.entries = c.entries[:0]
		for _, b := range c.blocks {
			c.entries = append(c.entries, entry{b.At, f.add(b.Block)})
		}
		f.entries += len(c.entries)
	}
	f.head = append(f.head[:0], make([]byte, frameHeaderSize)...)
	f.head = appendBlockRows(f.head, f.blocks)
	for _, c := range f.changes {
		f.head = appendSection(f.head, &c.section)
	}
	table := f.head[frameHeaderSize:]
	f.header.tableSize, f.header.tableSum = int64(len(table)), checksum(table)
	return f
}

func (f *frame) add(b *queue.Block) *journalBlock {
	if known := f.numbered[b]; known != nil {
		return known
	}
	added := &journalBlock{
		length: int64(len(b.Payload)), sum: checksum(b.Payload), amount: b.Amount, period: b.Period,
		number: uint32(len(f.blocks)),
	}
	if added.period == (queue.Period{}) {
		added.period = queue.AllTime
	}
	if f.numbered == nil {
		f.numbered = map[*queue.Block]*journalBlock{}
	}
	f.numbered[b] = added
	f.blocks = append(f.blocks, added)
	f.payloads = append(f.payloads, b.Payload)
	f.header.payloadSize += added.length
	return added
}

// reset empties the frame, and keeps its memory.
func (f *frame) reset() {
	clear(f.changes)
	clear(f.blocks)
	clear(f.payloads)
	clear(f.numbered)
	*f = frame{
		changes: f.changes[:0], head: f.head[:0], blocks: f.blocks[:0], payloads: f.payloads[:0], numbered: f.numbered,
	}
}

// writeFrame writes an encoded frame to the head, which has room for it. The caller holds writeMu.
func (j *journal) writeFrame(f *frame) error {
	file := j.head
	if err := j.prewrite(f.size()); err != nil {
		return err
	}
	f.header.synced = file.synced
	f.header.put(f.head, file.salt, file.offset)
	out := gatherWriter{file: file.file, offset: file.offset, buffer: j.buffer[:0]}
	out.write(f.head)
	offset := file.offset + int64(len(f.head))
	for i, b := range f.blocks {
		b.file, b.offset = file, offset
		offset += b.length
		out.write(f.payloads[i])
	}
	if len(f.blocks) > 0 { // A write of part of a page may have to read the page first.
		out.write(zeroPage[:roundUp(offset, pageSize)-offset])
	}
	out.flush()
	j.buffer = out.buffer
	if out.err != nil {
		return out.err
	}
	for _, c := range f.changes {
		if _, mentioned := file.logs[c.log]; !mentioned {
			c.log.markStored()
		}
		file.logs[c.log] = false
	}
	file.offset, file.written = offset, max(file.written, offset)
	file.entries += f.entries
	j.changed = j.changed || len(f.changes) > 0
	return nil
}

var zeroPage [pageSize]byte

// prewrite writes zeros ahead of a small frame that reaches pages which were never written.
func (j *journal) prewrite(frame int64) error {
	file := j.head
	if frame >= smallGroup || file.offset+frame <= file.written || j.backend.opts.NoSync {
		return nil
	}
	from := max(file.written, file.offset)
	stretch := min(framesAhead*roundUp(frame, pageSize), j.reserve(publishing))
	to := min(roundUp(from+stretch, pageSize), file.size)
	if err := vfs.WriteZeros(file.file, from, to-from); err != nil {
		return err
	}
	file.written = to
	return nil
}

// gatherWriter writes consecutive parts of a file with few system calls. It keeps its first error.
type gatherWriter struct {
	file   vfs.File
	offset int64 // of the buffer
	buffer []byte
	err    error
}

func (w *gatherWriter) write(part []byte) {
	if len(part) >= copyBelow {
		w.flush()
		w.writeNow(part)
		return
	}
	w.buffer = append(w.buffer, part...)
	if len(w.buffer) >= bufferSize {
		w.flush()
	}
}

func (w *gatherWriter) flush() {
	w.writeNow(w.buffer)
	w.buffer = w.buffer[:0]
}

func (w *gatherWriter) writeNow(part []byte) {
	if w.err == nil && len(part) > 0 {
		_, w.err = w.file.WriteAt(part, w.offset)
		w.offset += int64(len(part))
	}
}
