package server

import (
	"cmp"
	"errors"
	"io"
	"math/bits"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// A client has ReadTimeout for its request, and a second more for each minRate bytes that it has sent.
	ReadTimeout = 30 * time.Second
	minRate     = 64 << 10

	// Large bodies together may hold max_request_size, or leastBudget if that is
	// more. Small ones have a reserve on top, so that large ones cannot shut them out.
	leastBudget  = 32 << 20
	smallReserve = 16 << 20
	smallBody    = 1 << 20

	// tinyBody is never refused: it costs less than its connection, and those are limited.
	tinyBody = 4 << 10
	// firstBuffer is what a Content-Length alone can claim, while little is held.
	firstBuffer = 256 << 10
	leastBuffer = 1 << 10
	maxPooled   = 4 << 20
)

// Bodies reads request bodies, and bounds the memory that they hold together.
type Bodies struct{ limit, held atomic.Int64 }

// SetLimit sets the size of the largest body, after decompression.
func (b *Bodies) SetLimit(bytes int64) { b.limit.Store(bytes) }

// Body is a request's bytes, which its handler may change, until Release.
type Body struct {
	Bytes  []byte
	owner  *Bodies
	buffer *[]byte
}

// Release gives the memory back. Nothing may still point into Bytes.
func (b *Body) Release() {
	if b.buffer != nil {
		b.owner.held.Add(-int64(len(*b.buffer)))
		recycle(b.buffer)
	}
	b.Bytes, b.buffer = nil, nil
}

// buffers has a pool for each power of two.
var buffers [32]sync.Pool

func recycle(buffer *[]byte) {
	if size := len(*buffer); size <= maxPooled {
		buffers[bits.Len(uint(size-1))].Put(buffer)
	}
}

var gunzips = sync.Pool{New: func() any { return new(gzip.Reader) }}

// Read reads a whole body and undoes Content-Encoding: gzip. Unless it fails,
// the caller must Release the result.
func (b *Bodies) Read(w http.ResponseWriter, r *http.Request) (Body, error) {
	return b.ReadUpTo(w, r, b.limit.Load())
}

// ReadUpTo is Read for a route with a lower limit of its own.
func (b *Bodies) ReadUpTo(w http.ResponseWriter, r *http.Request, limit int64) (Body, error) {
	limit = min(limit, b.limit.Load())
	if r.ContentLength > limit {
		return Body{}, tooLarge(limit)
	}
	var from io.Reader = r.Body
	length := r.ContentLength
	if length < 0 || length > minRate {
		from = &paced{Reader: from, control: http.NewResponseController(w), began: time.Now()}
	}
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip", "x-gzip":
		unzip := gunzips.Get().(*gzip.Reader)
		defer gunzips.Put(unzip)
		// The wire is limited too, or empty gzip members could go on for ever.
		if err := unzip.Reset(io.LimitReader(from, limit+smallBody)); errors.Is(err, io.EOF) {
			return Body{}, nil
		} else if err != nil {
			return Body{}, unreadable(err)
		}
		from, length = unzip, -1
	default:
		return Body{}, fault.New(fault.Encoding, "Content-Encoding %.40q is not supported; send gzip, or no encoding", encoding)
	}
	body := Body{owner: b}
	if err := body.fill(from, length, limit); err != nil {
		body.Release()
		return Body{}, err
	}
	return body, nil
}

func (b *Body) fill(from io.Reader, length, limit int64) error {
	most := limit + 1 // One byte more shows that a body of unknown length is too large.
	if length >= 0 {
		most = length
	}
	for int64(len(b.Bytes)) < most {
		if len(b.Bytes) == cap(b.Bytes) {
			if err := b.grow(min(most, cmp.Or(4*int64(len(b.Bytes)), b.owner.firstSize(length))), length); err != nil {
				return err
			}
		}
		n, err := from.Read(b.Bytes[len(b.Bytes):cap(b.Bytes)])
		b.Bytes = b.Bytes[:len(b.Bytes)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return unreadable(err)
		}
	}
	if int64(len(b.Bytes)) > limit {
		return tooLarge(limit)
	}
	return nil
}

// firstSize keeps clients that announce much and send nothing from using the budget up.
func (b *Bodies) firstSize(length int64) int64 {
	if length < 0 || b.held.Load() > smallReserve/4 {
		return tinyBody
	}
	return firstBuffer
}

// grow moves the body to a buffer of at least size bytes, if the budget allows.
func (b *Body) grow(size, length int64) error {
	class := bits.Len(uint(max(size, leastBuffer) - 1))
	if size <= maxPooled {
		size = 1 << class
	}
	budget := max(b.owner.limit.Load()+1, leastBudget)
	small := max(size, length) <= smallBody
	if small {
		budget += smallReserve
	}
	// The largest body must fit beside ordinary traffic.
	more := size - int64(cap(b.Bytes))
	if held := b.owner.held.Add(more); held > budget && size > tinyBody && (small || held-size > smallReserve/2) {
		b.owner.held.Add(-more)
		return fault.New(fault.Overloaded, "too many large requests are in progress; try again, with fewer at once")
	}
	buffer, _ := buffers[class].Get().(*[]byte)
	if buffer == nil {
		buffer = new(make([]byte, size))
	}
	b.Bytes = append((*buffer)[:0], b.Bytes...)
	if b.buffer != nil {
		recycle(b.buffer)
	}
	b.buffer = buffer
	return nil
}

func tooLarge(limit int64) error {
	return fault.New(fault.TooLarge, "the body is larger than %s, after decompression; send less at once (the limit is max_request_size, or lower for some routes)", humanize.IBytes(uint64(limit)))
}

func unreadable(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fault.New(fault.Timeout, "the body arrived too slowly: it gets %v and a second for each %s, and may not pause for %[1]v", ReadTimeout, humanize.IBytes(minRate))
	}
	return fault.New(fault.Invalid, "cannot read the body: %v", err)
}

func timeFor(bytes int64) time.Duration {
	return ReadTimeout + time.Duration(bytes/minRate)*time.Second
}

// LimitReply gives the client as long to read a reply as it would get to send one of that size.
func LimitReply(w http.ResponseWriter, bytes int) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeFor(int64(bytes)))) // As in paced.
}

// paced moves the connection's deadline on as the body arrives.
type paced struct {
	io.Reader
	control        *http.ResponseController
	began          time.Time
	read, credited int64
}

func (p *paced) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	if p.read += int64(n); err == nil && p.read-p.credited >= 4*minRate {
		p.credited = p.read
		// A fast start buys no long silence, during which the body would keep its memory.
		left := min(timeFor(p.read)-time.Since(p.began), ReadTimeout)
		_ = p.control.SetReadDeadline(time.Now().Add(left)) // A connection without deadlines has none to move.
	}
	return n, err
}
