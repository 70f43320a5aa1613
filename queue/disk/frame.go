package disk

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/bulkhub/bulkhub/queue"
)

// A segment is a run of wal entries: a uvarint length, then a header and a
// block's payload. The header is little-endian:
//
//	 0  magic            4  first item's number   20  items    28  payload length
//	 3  format version  12  data bytes before it  24  bytes    32  payload CRC32C
//	36  CRC32C of the 36 bytes before
//
// Every version keeps the magic, the version and the last field in place, so
// that a newer block is never mistaken for a damaged one.
const headerSize = 40

var (
	blockMagic = []byte{0xb7, 'h', 'b'}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

type header struct {
	version    byte
	at, amount queue.Mark
	length     int64
	sum        uint32
}

func (h header) end() queue.Mark { return h.at.Add(h.amount) }

func appendEntry(dst []byte, b queue.Stored) []byte {
	start := len(dst)
	dst = append(append(dst, blockMagic...), formatVersion)
	dst = le.AppendUint64(le.AppendUint64(dst, b.At.Items), b.At.Bytes)
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(b.Amount.Items)), uint32(b.Amount.Bytes))
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(len(b.Payload))), checksum(b.Payload))
	dst = le.AppendUint32(dst, checksum(dst[start:]))
	return append(dst, b.Payload...)
}

func parseHeader(b []byte) (header, bool) {
	if len(b) < headerSize || !bytes.HasPrefix(b, blockMagic) || checksum(b[:36]) != le.Uint32(b[36:]) {
		return header{}, false
	}
	return header{
		version: b[3],
		at:      queue.Mark{Items: le.Uint64(b[4:]), Bytes: le.Uint64(b[12:])},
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

// frameSize is what a payload takes up in a segment.
func frameSize(payload int64) int64 { return prefixSize(headerSize+payload) + headerSize + payload }
