package bodies

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// maxZstdWindow bounds a decoder's memory. The zstd command stays within it up to level 19.
const maxZstdWindow = 8 << 20

// encoding opens a decoder on compressed bytes.
type encoding func(compressed []byte) (decoder, error)

// decoder yields a body's plain bytes.
type decoder struct {
	io.Reader
	// expected is the length that the compressed bytes claim, which may be false, or unknownLength.
	expected int64
	close    func()
}

// encodingOf returns nil for a body that is not encoded.
func encodingOf(header http.Header) (encoding, error) {
	values := header["Content-Encoding"]
	if len(values) == 0 {
		return nil, nil
	}
	name := strings.ToLower(strings.Join(values, ", "))
	switch name {
	case "", "identity":
		return nil, nil
	case "gzip", "x-gzip":
		return openGzip, nil
	case "deflate":
		return openDeflate, nil
	case "zstd":
		return openZstd, nil
	}
	return nil, fault.New(fault.Encoding,
		"Content-Encoding %.40q is not supported; send gzip, deflate, zstd or no encoding", name)
}

// Decode undoes the Content-Encoding of a body that is already in memory. Unless it fails,
// the caller must Release the result, which may share its bytes with data.
func (b *Budget) Decode(data []byte, header http.Header) (Body, error) {
	open, err := encodingOf(header)
	if err != nil {
		return Body{}, err
	}
	if open == nil || len(data) == 0 {
		return Body{Bytes: data}, nil
	}
	return b.decode(data, open, b.limit.Load(), int64(len(data)))
}

func (b *Budget) decode(compressed []byte, open encoding, limit, besides int64) (Body, error) {
	from, err := open(compressed)
	if err != nil {
		return Body{}, unreadable(err)
	}
	defer from.close()
	into := builder{budget: b, expected: min(from.expected, limit), limit: limit, besides: besides}
	return into.readAll(from)
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func openGzip(compressed []byte) (decoder, error) {
	reader := gzipReaders.Get().(*gzip.Reader)
	if err := reader.Reset(bytes.NewReader(compressed)); err != nil {
		return decoder{}, err
	}
	// The last four bytes are the length of the last member, which is usually the only one.
	expected := binary.LittleEndian.Uint32(compressed[len(compressed)-4:])
	return decoder{reader, int64(expected), func() { gzipReaders.Put(reader) }}, nil
}

// openDeflate takes the zlib format, which HTTP means by "deflate", and the bare stream that some clients send.
func openDeflate(compressed []byte) (decoder, error) {
	rest := bytes.NewReader(compressed)
	reader, err := zlib.NewReader(rest)
	if errors.Is(err, zlib.ErrHeader) {
		rest.Reset(compressed)
		reader = flate.NewReader(rest)
	} else if err != nil {
		return decoder{}, err
	}
	return decoder{soleStream{reader, rest}, unknownLength, func() {}}, nil
}

// soleStream fails if bytes follow a deflate stream. Its decoder would leave them out without a word.
type soleStream struct {
	decoder io.Reader
	rest    *bytes.Reader
}

func (s soleStream) Read(p []byte) (int, error) {
	n, err := s.decoder.Read(p)
	if errors.Is(err, io.EOF) && s.rest.Len() > 0 {
		err = errors.New("more data follows the deflate stream; compress the body as one stream, or use gzip")
	}
	return n, err
}

var (
	zstdReaders sync.Pool
	// zstdSlots bounds the decoders at work, since each may hold a whole window.
	zstdSlots = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
)

func openZstd(compressed []byte) (decoder, error) {
	var header zstd.Header
	if err := header.Decode(compressed); err != nil {
		return decoder{}, err
	}
	expected := int64(unknownLength)
	if header.HasFCS {
		expected = int64(min(header.FrameContentSize, 1<<62))
	}
	zstdSlots <- struct{}{}
	reader, pooled := zstdReaders.Get().(*zstd.Decoder)
	if !pooled {
		// The options are valid. With a concurrency of 1 a decoder starts no goroutine, and needs no Close.
		reader, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	}
	_ = reader.Reset(bytes.NewReader(compressed)) // Only a closed decoder fails.
	return decoder{reader, expected, func() {
		_ = reader.Reset(nil) // The pool must not keep the body alive.
		zstdReaders.Put(reader)
		<-zstdSlots
	}}, nil
}

func isWindowTooLarge(err error) bool {
	return errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)
}
