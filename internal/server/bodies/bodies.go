// Package bodies reads request bodies into memory, and bounds what they hold together.
//
// A body is charged for the bytes that have arrived, not for those that its client announces.
// When memory runs short, uploads that have stalled are cut off to make room for those that have not.
package bodies

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// ReadTimeout is what a client has for its request. It gets a second more for each minRate bytes that it sends.
	ReadTimeout = 30 * time.Second
	minRate     = 64 << 10

	unknownLength = -1
)

// Read reads a whole body and undoes its Content-Encoding. Unless it fails, the caller must Release the result.
func (b *Budget) Read(w http.ResponseWriter, r *http.Request) (Body, error) {
	return b.ReadUpTo(w, r, b.limit.Load())
}

// ReadUpTo is Read for a route with a lower limit of its own.
func (b *Budget) ReadUpTo(w http.ResponseWriter, r *http.Request, limit int64) (Body, error) {
	limit = min(limit, b.limit.Load())
	if r.ContentLength > limit {
		return Body{}, tooLarge(limit)
	}
	encoding, err := encodingOf(r.Header)
	if err != nil {
		return Body{}, err
	}
	sent, err := b.receive(w, r, limit)
	if err != nil || encoding == nil || len(sent.Bytes) == 0 {
		return sent, err
	}
	// Decoding starts once the body is here, so that no slow client holds a decoder's memory.
	defer sent.Release()
	return b.decode(sent.Bytes, encoding, limit, sent.size())
}

// receive reads a body as it was sent.
func (b *Budget) receive(w http.ResponseWriter, r *http.Request, limit int64) (Body, error) {
	if 0 <= r.ContentLength && r.ContentLength <= tinyBody {
		return b.receiveTiny(r.Body, r.ContentLength)
	}
	from := b.beginUpload(w, r.Body)
	into := builder{budget: b, upload: from, expected: r.ContentLength, exact: r.ContentLength >= 0, limit: limit}
	body, err := into.readAll(from)
	if wasCutOff := b.endUpload(from); wasCutOff {
		body.Release()
		w.Header().Set("Connection", "close") // Its deadline has passed, so it can serve no other request.
		return Body{}, fault.New(fault.Timeout, "the body arrived at less than %s a second while hubd was short of "+
			"memory for bodies; send it again", humanize.IBytes(minRate))
	}
	return body, err
}

// receiveTiny is the path of a single small event. It takes no lock and allocates nothing.
func (b *Budget) receiveTiny(from io.Reader, length int64) (Body, error) {
	if length == 0 {
		return Body{}, nil
	}
	body := Body{owner: b, buffer: newBuffer(length)}
	b.held.Add(body.size())
	body.Bytes = (*body.buffer)[:length]
	if _, err := io.ReadFull(from, body.Bytes); err != nil {
		body.Release()
		return Body{}, unreadable(err)
	}
	return body, nil
}

func tooLarge(limit int64) error {
	return fault.New(fault.TooLarge, "the body is larger than %s, after decompression; send less at once "+
		"(the limit is max_request_size, or lower for some routes)", humanize.IBytes(uint64(limit)))
}

func unreadable(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fault.New(fault.Timeout,
			"the body arrived too slowly: it gets %v and a second for each %s, and may not pause for %[1]v",
			ReadTimeout, humanize.IBytes(minRate))
	}
	if isWindowTooLarge(err) {
		return fault.New(fault.Encoding, "the zstd window is larger than %s; compress at level 19 or lower, "+
			"without --long", humanize.IBytes(maxZstdWindow))
	}
	return fault.New(fault.Invalid, "cannot read the body: %v", err)
}

func timeFor(bytes int64) time.Duration {
	return ReadTimeout + time.Duration(bytes/minRate)*time.Second
}

// LimitReply gives the client as long to read a reply as it would get to send one of that size.
func LimitReply(w http.ResponseWriter, bytes int) {
	// A connection without deadlines has none to set.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeFor(int64(bytes))))
}
