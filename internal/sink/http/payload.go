package httpsink

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
)

const (
	// smallBody is the size up to which a body leaves in one packet with its headers.
	smallBody = 4 << 10
	// largestPooled keeps one outsize item from pinning its memory.
	largestPooled = 32 << 20
)

// payload is a pooled request body. net/http may read a body after it has
// returned the reply, even after closing it, so a payload goes back to the pool
// only when its owner has released it and every reader has reached the end.
// One that was abandoned half way is left to the garbage collector.
type payload struct {
	data []byte
	refs atomic.Int32
}

var (
	payloads    = sync.Pool{New: func() any { return new(payload) }}
	gzipWriters = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
		return w
	}}
)

func newPayload() *payload {
	p := payloads.Get().(*payload)
	p.data = p.data[:0]
	p.refs.Store(1)
	return p
}

// payloadOf returns a request's body as a payload.
func payloadOf(r *Request) *payload {
	if r.Frozen {
		p := &payload{data: r.Body}
		p.refs.Store(2) // The second is never released, which keeps it out of the pool.
		return p
	}
	p := newPayload()
	p.data = append(p.data, r.Body...)
	return p
}

func (p *payload) release() {
	if p.refs.Add(-1) == 0 && cap(p.data) <= largestPooled {
		payloads.Put(p)
	}
}

func (p *payload) Write(b []byte) (int, error) {
	p.data = append(p.data, b...)
	return len(b), nil
}

// gzipped returns a new payload that holds p compressed.
func (p *payload) gzipped() *payload {
	out, w := newPayload(), gzipWriters.Get().(*gzip.Writer)
	w.Reset(out)
	_, _ = w.Write(p.data) // Writing to a payload cannot fail.
	_ = w.Close()
	gzipWriters.Put(w)
	return out
}

// attach makes p the body of req.
func (p *payload) attach(req *http.Request) {
	if len(p.data) == 0 {
		return
	}
	req.ContentLength = int64(len(p.data))
	req.GetBody = func() (io.ReadCloser, error) {
		if len(p.data) <= smallBody {
			// Before any other kind of reader, net/http flushes the headers.
			return io.NopCloser(bytes.NewReader(bytes.Clone(p.data))), nil
		}
		p.refs.Add(1)
		return &payloadReader{p, p.data}, nil
	}
	req.Body, _ = req.GetBody()
}

type payloadReader struct {
	from *payload
	rest []byte
}

func (r *payloadReader) Read(b []byte) (int, error) {
	if len(r.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(b, r.rest)
	r.advance(n)
	return n, nil
}

func (r *payloadReader) advance(n int) {
	if r.rest = r.rest[n:]; n > 0 && len(r.rest) == 0 {
		r.from.release()
	}
}

func (*payloadReader) Close() error { return nil }
