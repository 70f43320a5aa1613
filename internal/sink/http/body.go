package httpsink

import (
	"bytes"
	"hash"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// smallBody is the size up to which a body leaves in one packet with its headers.
	smallBody = 4 << 10
	// leastShared is the size from which an item is sent from its own bytes. A
	// smaller one is cheaper to copy than to give to the kernel as a piece of its own.
	leastShared = 512
	// largestPooled keeps one outsize batch from pinning its memory.
	largestPooled = 8 << 20
)

// Body is a request body under construction. Large items are not copied into it,
// so an event that goes to many queues is in memory once.
//
// Bodies are pooled. net/http may read one after it has returned the reply, even
// after closing it, so a Body goes back to the pool only when its owner has
// released it and every reader has reached the end. One that was abandoned half
// way is left to the garbage collector.
type Body struct {
	// Text is the body without the shared bytes. A Format may append to it.
	Text []byte

	shared      []sharedBytes
	sharedTotal int
	refs        atomic.Int32
}

// sharedBytes belong before the byte of Body.Text with a number.
type sharedBytes struct {
	before int
	data   []byte
}

var (
	bodies      = sync.Pool{New: func() any { return new(Body) }}
	gzipWriters = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
		return w
	}}
)

func newBody() *Body {
	b := bodies.Get().(*Body)
	b.refs.Store(1)
	return b
}

func (b *Body) release() {
	if b.refs.Add(-1) == 0 && cap(b.Text) <= largestPooled {
		b.Truncate(0)
		bodies.Put(b)
	}
}

// Add appends bytes that never change, such as an item's.
func (b *Body) Add(data []byte) {
	if len(data) < leastShared {
		b.Text = append(b.Text, data...)
		return
	}
	b.shared = append(b.shared, sharedBytes{len(b.Text), data})
	b.sharedTotal += len(data)
}

// reserve makes room for the items that Add would copy, with so many bytes after each, up to a limit.
// Growing by appends would allocate five times as much.
func (b *Body) reserve(items []queue.Item, after, limit int) {
	size := 0
	for i := range items {
		if n := len(items[i].Data); n < leastShared {
			size += n
		}
		size += after
	}
	b.Text = slices.Grow(b.Text, min(size, limit))
}

// Len returns the size of the whole body.
func (b *Body) Len() int { return len(b.Text) + b.sharedTotal }

// Truncate takes back all that was appended since Len returned n.
func (b *Body) Truncate(n int) {
	for len(b.shared) > 0 {
		last := &b.shared[len(b.shared)-1]
		if last.before+b.sharedTotal <= n {
			break
		}
		b.sharedTotal -= len(last.data)
		last.data = nil
		b.shared = b.shared[:len(b.shared)-1]
	}
	b.Text = b.Text[:n-b.sharedTotal]
}

// Bytes returns a copy of the whole body.
func (b *Body) Bytes() []byte { return bytes.Join(b.pieces(), nil) }

// pieces returns the parts of the body in order.
func (b *Body) pieces() net.Buffers {
	pieces := make(net.Buffers, 0, 2*len(b.shared)+1)
	from := 0
	for _, s := range b.shared {
		if s.before > from {
			pieces = append(pieces, b.Text[from:s.before])
		}
		pieces = append(pieces, s.data)
		from = s.before
	}
	if from < len(b.Text) {
		pieces = append(pieces, b.Text[from:])
	}
	return pieces
}

// copyTo writes the body to a writer that cannot fail.
func (b *Body) copyTo(w io.Writer) {
	for _, piece := range b.pieces() {
		_, _ = w.Write(piece)
	}
}

// sum adds the body to a hash, and returns the result.
func (b *Body) sum(h hash.Hash) []byte {
	b.copyTo(h)
	return h.Sum(nil)
}

// textWriter appends to a Body's Text.
type textWriter Body

func (w *textWriter) Write(data []byte) (int, error) {
	w.Text = append(w.Text, data...)
	return len(data), nil
}

// gzipped returns a new Body that holds b compressed.
func (b *Body) gzipped() *Body {
	out, w := newBody(), gzipWriters.Get().(*gzip.Writer)
	w.Reset((*textWriter)(out))
	b.copyTo(w)
	_ = w.Close() // A textWriter takes every write.
	gzipWriters.Put(w)
	return out
}

// attach makes b the body of req.
func (b *Body) attach(req *http.Request) {
	if b.Len() == 0 {
		return
	}
	req.ContentLength = int64(b.Len())
	req.GetBody = func() (io.ReadCloser, error) {
		if b.Len() <= smallBody {
			// Before any other kind of reader, net/http flushes the headers.
			return io.NopCloser(bytes.NewReader(b.Bytes())), nil
		}
		b.refs.Add(1)
		return &bodyReader{from: b, rest: b.pieces(), size: int64(b.Len())}, nil
	}
	req.Body, _ = req.GetBody()
}

// bodyReader reads a Body, and releases it at the end.
type bodyReader struct {
	from *Body
	rest net.Buffers
	size int64 // of the rest
}

func (r *bodyReader) Read(dst []byte) (int, error) {
	if r.size == 0 {
		return 0, io.EOF
	}
	n, _ := r.rest.Read(dst) // Its only error is the end, which the next call reports.
	r.advance(int64(n))
	return n, nil
}

// sendTo writes the rest, to a socket in one call.
func (r *bodyReader) sendTo(conn net.Conn) (int64, error) {
	n, err := r.rest.WriteTo(conn)
	r.advance(n)
	return n, err
}

func (r *bodyReader) advance(n int64) {
	r.size -= n
	if n > 0 && r.size == 0 {
		r.from.release()
	}
}

func (*bodyReader) Close() error { return nil }
