package disk

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// A journal file starts with two pages that each hold a copy of its header. All numbers are little-endian.
//
//	0  magic   3  format version   4  sequence number   12  salt   20  CRC32C of the 20 bytes before
//
// Frames follow. A frame is a header, a table, and the payloads of the blocks that the table lists:
//
//	 0  the file's salt
//	 8  how many groups of this file were synced when the frame was written
//	12  the table's length   16  the payloads' length   24  the table's CRC32C
//	28  CRC32C of the 28 bytes before and of the frame's offset
//
// A frame that has blocks is a group; one that has none is a note. The salt is drawn anew for each
// use of a file, so neither the frames of an earlier use nor a publisher's bytes can pass for a frame.
// After each sync the next frame starts on a new page, so no write touches a page that was acknowledged.
const (
	pageSize        = 4096
	fileHeaderSize  = 24
	firstFrameAt    = 2 * pageSize
	frameHeaderSize = 32
)

var journalMagic = []byte{0xb7, 'h', 'j'}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

type fileHeader struct {
	version  byte
	sequence uint64
	salt     [8]byte
}

// pages returns the start of a file that has the header.
func (h fileHeader) pages() []byte {
	b := append(slices.Clone(journalMagic), h.version)
	b = append(le.AppendUint64(b, h.sequence), h.salt[:]...)
	b = le.AppendUint32(b, checksum(b))
	pages := make([]byte, firstFrameAt)
	copy(pages, b)
	copy(pages[pageSize:], b)
	return pages
}

func parseFileHeader(b []byte) (fileHeader, bool) {
	if len(b) < fileHeaderSize || !bytes.HasPrefix(b, journalMagic) || checksum(b[:20]) != le.Uint32(b[20:]) {
		return fileHeader{}, false
	}
	return fileHeader{b[3], le.Uint64(b[4:]), [8]byte(b[12:])}, true
}

type frameHeader struct {
	synced      uint32
	tableSize   int64
	payloadSize int64
	tableSum    uint32
}

func (h frameHeader) size() int64 { return frameHeaderSize + h.tableSize + h.payloadSize }

// put writes the header over the start of dst.
func (h frameHeader) put(dst []byte, salt [8]byte, offset int64) {
	copy(dst, salt[:])
	le.PutUint32(dst[8:], h.synced)
	le.PutUint32(dst[12:], uint32(h.tableSize))
	le.PutUint64(dst[16:], uint64(h.payloadSize))
	le.PutUint32(dst[24:], h.tableSum)
	le.PutUint32(dst[28:], frameHeaderSum(dst, offset))
}

func frameHeaderSum(header []byte, offset int64) uint32 {
	var covered [36]byte
	copy(covered[:], header[:28])
	le.PutUint64(covered[28:], uint64(offset))
	return checksum(covered[:])
}

// parseFrameHeader reads at least frameHeaderSize bytes that start with the file's salt.
func parseFrameHeader(b []byte, offset int64) (frameHeader, bool) {
	h := frameHeader{le.Uint32(b[8:]), int64(le.Uint32(b[12:])), int64(le.Uint64(b[16:])), le.Uint32(b[24:])}
	return h, frameHeaderSum(b, offset) == le.Uint32(b[28:]) && h.payloadSize >= 0 && h.payloadSize < 1<<50
}

// journalBlock is a block's payload in a journal file. The entries of all the logs that have the block share it.
type journalBlock struct {
	file           *journalFile
	offset, length int64
	amount         queue.Mark
	period         queue.Period
	sum            uint32
	number         uint32 // in its frame's table
}

func (b *journalBlock) storedSize() int64 { return storedSize(b.length) }

// section is what one frame says of one log. Sections only ever add to what is known, and
// entries name their own places, so a replay may repeat them and take them in any order.
type section struct {
	options     queue.LogOptions
	id          uint64
	removed     bool
	end         queue.Mark
	modeVersion uint64
	cursor      *queue.Cursor // spans that are settled, and the mode; nil if the section has neither
	entries     []entry       // in order
}

// The flags of a section.
const (
	sectionRemoved = 1 << iota
	sectionHasCursor
)

// A table is the number of blocks, a row for each, and then sections up to its end. Numbers are uvarints.

func appendBlockRows(dst []byte, blocks []*journalBlock) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(blocks)))
	for _, b := range blocks {
		dst = queue.AppendMark(dst, b.amount)
		dst = binary.AppendUvarint(dst, uint64(b.length))
		dst = binary.AppendUvarint(dst, uint64(b.sum))
		dst = binary.AppendUvarint(dst, uint64(b.period.Earliest))
		dst = binary.AppendUvarint(dst, uint64(b.period.Latest-b.period.Earliest))
	}
	return dst
}

func appendSection(dst []byte, s *section) []byte {
	dst = queue.AppendSized(dst, s.options.Name)
	dst = queue.AppendSized(dst, s.options.Path)
	dst = binary.AppendUvarint(dst, s.id)
	dst = queue.AppendMark(dst, s.end)
	var flags byte
	if s.removed {
		flags |= sectionRemoved
	}
	if s.cursor == nil {
		dst = append(dst, flags)
	} else {
		cursor, _ := s.cursor.AppendBinary(nil) // It never fails.
		dst = binary.AppendUvarint(append(dst, flags|sectionHasCursor), s.modeVersion)
		dst = queue.AppendSized(dst, cursor)
	}
	dst = binary.AppendUvarint(dst, uint64(len(s.entries)))
	var last queue.Mark
	for _, e := range s.entries {
		dst = binary.AppendUvarint(dst, uint64(e.number))
		dst = queue.AppendMark(dst, e.at.Sub(last))
		last = e.end()
	}
	return dst
}

// table is a frame's table as it was read.
type table struct {
	blocks   []*journalBlock
	sections []section
}

// parseTable reads the table of a frame whose payloads take up a range of a file.
func parseTable(data []byte, file *journalFile, payloadAt, payloadSize int64) (table, error) {
	var t table
	in := queue.Decoder{Rest: data}
	offset := payloadAt
	for n := in.Uvarint(); n > 0 && in.Err == nil; n-- {
		b := &journalBlock{file: file, offset: offset, amount: in.Mark()}
		length := in.Uvarint()
		b.length, b.sum = int64(length), uint32(in.Uvarint())
		b.period.Earliest = int64(in.Uvarint())
		b.period.Latest = b.period.Earliest + int64(in.Uvarint())
		if b.amount.Items == 0 || max(length, b.amount.Items, b.amount.Bytes) > math.MaxUint32 {
			in.Fail()
		}
		t.blocks = append(t.blocks, b)
		offset += b.length
	}
	if offset != payloadAt+payloadSize {
		in.Fail()
	}
	for len(in.Rest) > 0 {
		t.sections = append(t.sections, parseSection(&in, t.blocks))
	}
	return t, in.Err
}

func parseSection(in *queue.Decoder, blocks []*journalBlock) section {
	s := section{
		options: queue.LogOptions{Name: string(in.Sized()), Path: string(in.Sized())},
		id:      in.Uvarint(),
		end:     in.Mark(),
	}
	flags := in.Byte()
	s.removed = flags&sectionRemoved != 0
	if flags&sectionHasCursor != 0 {
		s.modeVersion, s.cursor = in.Uvarint(), new(queue.Cursor)
		if s.cursor.UnmarshalBinary(in.Sized()) != nil {
			in.Fail()
		}
	}
	var last queue.Mark
	for n := in.Uvarint(); n > 0; n-- {
		number, at := in.Uvarint(), last.Add(in.Mark())
		inOrder := last.Items <= at.Items && at.Items < s.end.Items
		if in.Err != nil || number >= uint64(len(blocks)) || !inOrder || blocks[number].amount.Items > s.end.Items-at.Items {
			in.Fail()
			break
		}
		e := entry{at, blocks[number]}
		s.entries = append(s.entries, e)
		last = e.end()
	}
	return s
}
