package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/durable"
)

func segmentName(index uint64) string { return fmt.Sprintf("%020d", index) }

// segmentIndex returns 0 for a name that is not a segment's.
func segmentIndex(name string) uint64 {
	index, err := strconv.ParseUint(name, 10, 64)
	if err != nil || len(name) != 20 {
		return 0
	}
	return index
}

const windowSize = 32 << 10

var windows = sync.Pool{New: func() any { return new([windowSize]byte) }}

// reader walks the blocks of one segment. It stands in for wal's own reading,
// which holds whole segments in memory, waits for syncs, and gives up on a
// segment at one bad length. It trusts only the checksummed headers.
type reader struct {
	file   *os.File
	size   int64
	window *[windowSize]byte
	held   []byte // the bytes at heldAt
	heldAt int64
}

// frame is a block's place in a segment.
type frame struct {
	header
	start, payload int64
}

func (f frame) stop() int64 { return f.payload + f.length }

func openReader(path string, size int64) (*reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &reader{file: file, size: size, window: windows.Get().(*[windowSize]byte)}, nil
}

func (r *reader) close() {
	windows.Put(r.window)
	_ = r.file.Close() // Nothing was written.
}

// peek returns the bytes from offset on: at least atLeast, unless the segment ends first.
func (r *reader) peek(offset int64, atLeast int) ([]byte, error) {
	if offset >= r.size {
		return nil, nil
	}
	if offset < r.heldAt || min(offset+int64(atLeast), r.size) > r.heldAt+int64(len(r.held)) {
		n, err := r.file.ReadAt(r.window[:min(windowSize, r.size-offset)], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		r.held, r.heldAt = r.window[:n], offset
	}
	return r.held[offset-r.heldAt:], nil
}

// next finds the first sound header at or after offset, or returns io.EOF.
// The frame may start after offset, past damage, and may stop after the segment does.
func (r *reader) next(offset int64) (frame, error) {
	at, err := r.searchFrom(offset)
	if err != nil {
		return frame{}, err
	}
	for {
		b, err := r.peek(at, 2*headerSize)
		if err != nil {
			return frame{}, err
		}
		if len(b) < headerSize {
			return frame{}, io.EOF
		}
		i := bytes.Index(b, blockMagic)
		switch {
		case i < 0:
			at += int64(len(b) - len(blockMagic))
			continue
		case i+headerSize > len(b):
			at += int64(i)
			continue
		}
		h, ok := parseHeader(b[i:])
		if at += int64(i); !ok {
			at++
			continue
		}
		if h.version > formatVersion {
			return frame{}, fmt.Errorf("%s has format %d: %w", r.file.Name(), h.version, ErrNewerFormat)
		}
		return frame{h, max(offset, at-prefixSize(headerSize+h.length)), at + headerSize}, nil
	}
}

// searchFrom returns offset, or the end of the entry there if its header is
// damaged but still agrees with wal's length. An event may hold anything, a copy
// of a segment too, so a payload is searched for headers only as a last resort.
func (r *reader) searchFrom(offset int64) (int64, error) {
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

// payload returns a frame's payload in a slice of its own, or nil if it is damaged.
func (r *reader) payload(f frame) ([]byte, error) {
	if f.stop() > r.size {
		return nil, nil
	}
	var data []byte
	if f.length < windowSize/2 {
		b, err := r.peek(f.payload, int(f.length))
		if err != nil {
			return nil, err
		}
		data = bytes.Clone(b[:min(int(f.length), len(b))])
	} else {
		data = make([]byte, f.length)
		if _, err := r.file.ReadAt(data, f.payload); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	if checksum(data) != f.sum {
		return nil, nil
	}
	return data, nil
}

// zeros reports whether the segment holds only zeros from offset on.
func (r *reader) zeros(offset int64) (bool, error) {
	for {
		b, err := r.peek(offset, 1)
		if err != nil || len(b) == 0 || len(bytes.TrimLeft(b, "\x00")) > 0 {
			return len(b) == 0, err
		}
		offset += int64(len(b))
	}
}

// keepAside copies damaged bytes to the log's damaged folder, once.
func (l *log) keepAside(r *reader, from, to int64) {
	data := make([]byte, min(to, r.size)-from)
	n, _ := r.file.ReadAt(data, from) // Whatever can be read is kept.
	dir := filepath.Join(l.dir, "damaged")
	path := filepath.Join(dir, fmt.Sprintf("%s-%d-%08x.bad", filepath.Base(r.file.Name()), from, checksum(data)))
	if _, err := os.Stat(path); err == nil {
		return
	}
	err := durable.MkdirAll(dir)
	if err == nil {
		err = durable.WriteFile(path, data[:n])
	}
	if err != nil {
		l.logger().Error("skipped damaged bytes, and could not keep them", "segment", r.file.Name(), "offset", from, "bytes", len(data), "error", err)
		return
	}
	l.logger().Error("skipped damaged bytes; check the disk", "segment", r.file.Name(), "offset", from, "bytes", len(data), "kept", path)
}
