package disk

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
)

// segmentReader walks the blocks of one segment. It stands in for wal's own reading,
// which holds whole segments in memory, and gives up on a segment at one bad length.
// It trusts only the checksummed headers.
type segmentReader struct {
	window
	closer io.Closer
}

// located is a block's place in a segment.
type located struct {
	header
	start, payloadAt int64
}

func (b located) stop() int64 { return b.payloadAt + b.length }

func openSegment(path string, size int64) (*segmentReader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &segmentReader{newWindow(file, path, size), file}, nil
}

func (r *segmentReader) close() {
	r.release()
	_ = r.closer.Close() // Nothing was written.
}

// next finds the first sound header at or after offset, or returns io.EOF.
// The block may start after offset, past damage, and may stop after the segment does.
func (r *segmentReader) next(offset int64) (located, error) {
	inside, err := r.skipOuterLength(offset)
	if err != nil {
		return located{}, err
	}
	at, err := r.searchFrom(inside)
	for ; err == nil; at++ {
		var b []byte
		at, b, err = r.find(at, blockMagic, headerSize)
		h, sound := parseHeader(b)
		if sound && h.version > formatVersion {
			return located{}, errNewer(r.path, int(h.version))
		}
		if !sound {
			continue
		}
		start := at - prefixSize(headerSize+h.length)
		if start <= inside {
			start = offset
		}
		return located{h, start, at + headerSize}, nil
	}
	return located{}, err
}

// skipOuterLength returns offset, or if an entry of several blocks starts there, the offset of its first block.
func (r *segmentReader) skipOuterLength(offset int64) (int64, error) {
	b, err := r.peek(offset, 2*headerSize)
	_, outerSize := binary.Uvarint(b)
	if outerSize <= 0 || bytes.HasPrefix(b[outerSize:], blockMagic) {
		return offset, err
	}
	b = b[outerSize:]
	first, size := binary.Uvarint(b)
	if size <= 0 || len(b) < size+headerSize || !resemblesHeader(b[size:], first) {
		return offset, nil
	}
	return offset + int64(outerSize), nil
}

// searchFrom returns offset, or the end of the entry there if its header is
// damaged but still agrees with wal's length. An event may hold anything, a copy
// of a segment too, so a payload is searched for headers only as a last resort.
func (r *segmentReader) searchFrom(offset int64) (int64, error) {
	b, err := r.peek(offset, 2*headerSize)
	entry, n := binary.Uvarint(b)
	if n <= 0 || len(b) < n+headerSize || entry > uint64(r.size-offset)-uint64(n) {
		return offset, err
	}
	if _, sound := parseHeader(b[n:]); sound || !resemblesHeader(b[n:], entry) {
		return offset, nil
	}
	return offset + int64(n) + int64(entry), nil
}

// payload returns a block's payload in a slice of its own, or nil if it is damaged.
func (r *segmentReader) payload(b located) ([]byte, error) {
	return r.verified(b.payloadAt, b.length, b.sum)
}
