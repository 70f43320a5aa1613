package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/durable"
)

const (
	windowSize = 32 << 10
	// Before a read of collectFrom bytes or more, the garbage is collected. It probably holds the same huge
	// item, from the request or from the last attempt, and the read can then use that memory again.
	collectFrom = 32 << 20
)

var windowBuffers = sync.Pool{New: func() any { return new([windowSize]byte) }}

// window reads a file through a small buffer, so that neighbouring small reads share a system call.
type window struct {
	file   io.ReaderAt
	path   string
	size   int64
	buffer *[windowSize]byte
	held   []byte // the bytes at heldAt
	heldAt int64
}

func newWindow(file io.ReaderAt, path string, size int64) window {
	return window{file: file, path: path, size: size, buffer: windowBuffers.Get().(*[windowSize]byte)}
}

// release ends the window's use. It leaves the file open.
func (w *window) release() { windowBuffers.Put(w.buffer) }

// peek returns the bytes from offset on: at least atLeast, unless the file ends first.
// They are valid until the next call.
func (w *window) peek(offset int64, atLeast int) ([]byte, error) {
	if offset >= w.size {
		return nil, nil
	}
	if offset < w.heldAt || min(offset+int64(atLeast), w.size) > w.heldAt+int64(len(w.held)) {
		n, err := w.file.ReadAt(w.buffer[:min(windowSize, w.size-offset)], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			w.held = nil
			return nil, err
		}
		w.held, w.heldAt = w.buffer[:n], offset
	}
	return w.held[offset-w.heldAt:], nil
}

// read returns a range in a slice of its own, which is shorter if the file ends first.
func (w *window) read(offset, length int64) ([]byte, error) { return w.readInto(nil, offset, length) }

// readInto is read that uses the memory of dst, if that is enough.
func (w *window) readInto(dst []byte, offset, length int64) ([]byte, error) {
	length = max(0, min(length, w.size-offset))
	if length < windowSize/2 {
		b, err := w.peek(offset, int(length))
		return append(dst[:0], b[:min(int(length), len(b))]...), err
	}
	if length >= collectFrom {
		runtime.GC()
	}
	data := slices.Grow(dst[:0], int(length))[:length]
	n, err := w.file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// verified is read for a range that has a checksum. It returns nil if the bytes are damaged.
func (w *window) verified(offset, length int64, sum uint32) ([]byte, error) {
	data, err := w.read(offset, length)
	if err != nil || int64(len(data)) != length || checksum(data) != sum {
		return nil, err
	}
	return data, nil
}

// find returns the first place at or after offset that has a pattern, with at least so many bytes
// from there on. It returns those bytes as peek does, or io.EOF.
func (w *window) find(offset int64, pattern []byte, atLeast int) (int64, []byte, error) {
	for {
		b, err := w.peek(offset, 2*atLeast)
		if err != nil {
			return 0, nil, err
		}
		if len(b) < atLeast {
			return 0, nil, io.EOF
		}
		i := bytes.Index(b, pattern)
		switch {
		case i < 0:
			offset += int64(len(b) - len(pattern) + 1)
		case i+atLeast > len(b):
			offset += int64(i)
		default:
			return offset + int64(i), b[i:], nil
		}
	}
}

// zeros reports whether the file holds only zeros from offset on.
func (w *window) zeros(offset int64) (bool, error) {
	for {
		b, err := w.peek(offset, 1)
		if err != nil || len(b) == 0 || len(bytes.TrimLeft(b, "\x00")) > 0 {
			return len(b) == 0, err
		}
		offset += int64(len(b))
	}
}

// keepAside copies damaged bytes, once, to the folder "damaged" beside the file.
func (w *window) keepAside(files durable.Files, logger *slog.Logger, from, to int64) {
	data, _ := w.read(from, to-from) // Whatever can be read is kept.
	dir := filepath.Join(filepath.Dir(w.path), "damaged")
	path := filepath.Join(dir, fmt.Sprintf("%s-%d-%08x.bad", filepath.Base(w.path), from, checksum(data)))
	if _, err := os.Stat(path); err == nil {
		return
	}
	err := files.MkdirAll(dir)
	if err == nil {
		err = files.WriteFile(path, data)
	}
	logger = logger.With("file", w.path, "offset", from, "bytes", len(data))
	if err != nil {
		logger.Error("skipped damaged bytes, and could not keep them", "error", err)
		return
	}
	logger.Error("skipped damaged bytes; check the disk", "kept", path)
}
