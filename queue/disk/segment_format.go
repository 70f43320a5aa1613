package disk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/bulkhub/bulkhub/queue"
)

// A segment is a run of wal entries: a uvarint length, then a header and a block's payload. From
// format 2 on, an entry may instead hold several blocks, each in that same form. The header is little-endian:
//
//	 0  magic            4  first item's number   20  items    28  payload length
//	 3  format version  12  data bytes before it  24  bytes    32  payload CRC32C
//	36  CRC32C of the 36 bytes before
//
// Every version keeps the magic, the version and the last field in place, so
// that a newer block is never mistaken for a damaged one.
//
// From format 2 on, the first block of a segment is its summary. That has no items, and its payload is:
//
//	0  the mark after the segment's last item   16  the earliest arrival time   24  the latest
const (
	headerSize  = 40
	summarySize = 32
)

var (
	blockMagic = []byte{0xb7, 'h', 'b'}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func appendMark(dst []byte, m queue.Mark) []byte {
	return le.AppendUint64(le.AppendUint64(dst, m.Items), m.Bytes)
}

func readMark(b []byte) queue.Mark { return queue.Mark{Items: le.Uint64(b), Bytes: le.Uint64(b[8:])} }

func segmentName(index uint64) string { return fmt.Sprintf("%020d", index) }

// segmentIndex returns 0 for a name that is not a segment's.
func segmentIndex(name string) uint64 {
	if len(name) != 20 {
		return 0
	}
	index, err := strconv.ParseUint(name, 10, 64)
	if err != nil {
		return 0
	}
	return index
}

// header describes a block in a segment.
type header struct {
	version    byte
	at, amount queue.Mark
	length     int64
	sum        uint32
}

func (h header) end() queue.Mark { return h.at.Add(h.amount) }

func headerOf(b queue.Stored) header {
	return header{formatVersion, b.At, b.Amount, int64(len(b.Payload)), checksum(b.Payload)}
}

func appendHeader(dst []byte, h header) []byte {
	start := len(dst)
	dst = append(append(dst, blockMagic...), h.version)
	dst = appendMark(dst, h.at)
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(h.amount.Items)), uint32(h.amount.Bytes))
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(h.length)), h.sum)
	return le.AppendUint32(dst, checksum(dst[start:]))
}

// summary describes a whole segment.
type summary struct {
	queue.Span
	period queue.Period
}

func (s summary) block() queue.Stored {
	payload := appendMark(make([]byte, 0, summarySize), s.To)
	payload = le.AppendUint64(payload, uint64(s.period.Earliest))
	payload = le.AppendUint64(payload, uint64(s.period.Latest))
	return queue.Stored{At: s.From, Block: &queue.Block{Payload: payload}}
}

func parseSummary(at queue.Mark, payload []byte) summary {
	period := queue.Period{Earliest: int64(le.Uint64(payload[16:])), Latest: int64(le.Uint64(payload[24:]))}
	return summary{queue.Span{From: at, To: readMark(payload)}, period}
}

func parseHeader(b []byte) (header, bool) {
	if len(b) < headerSize || !bytes.HasPrefix(b, blockMagic) || checksum(b[:36]) != le.Uint32(b[36:]) {
		return header{}, false
	}
	return header{
		version: b[3],
		at:      readMark(b[4:]),
		amount:  queue.Mark{Items: uint64(le.Uint32(b[20:])), Bytes: uint64(le.Uint32(b[24:]))},
		length:  int64(le.Uint32(b[28:])),
		sum:     le.Uint32(b[32:]),
	}, true
}

// resemblesHeader reports whether b, though not sound, starts an entry of that length.
func resemblesHeader(b []byte, entry uint64) bool {
	return bytes.HasPrefix(b, blockMagic) || entry == headerSize+uint64(le.Uint32(b[28:]))
}

// prefixSize is the length of the uvarint that wal puts before an entry.
func prefixSize(entry int64) int64 {
	var buf [binary.MaxVarintLen64]byte
	return int64(binary.PutUvarint(buf[:], uint64(entry)))
}

// storedSize is what a payload takes up in a segment.
func storedSize(payload int64) int64 { return prefixSize(headerSize+payload) + headerSize + payload }
