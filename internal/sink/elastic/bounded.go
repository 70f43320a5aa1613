package elasticsink

import (
	"errors"
	"io"
)

const (
	// longestString is how much of each string in a reply is kept. It is far more than
	// a reason shows, so that no secret is cut in two before it is masked.
	longestString = 16 << 10
	// largestValue bounds one item of a reply, once its strings are shortened.
	largestValue = 1 << 20
)

var errValueTooLarge = errors.New("one of its values is larger than 1 MiB")

// boundedReader limits the memory of a JSON decoder, which holds a whole value at a time. An error in a reply may
// quote a document of any size, so the reader drops the end of each long string. It fails once it has passed on
// left bytes; the caller sets left afresh for each value.
type boundedReader struct {
	r    io.Reader
	left int

	inString  bool
	length    int  // of the string so far
	backslash bool // The last byte began an escape.
	hexDigits int  // how many of a \u escape are still to come
	dropping  bool
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, errValueTooLarge
	}
	n, err := b.r.Read(p)
	kept := 0
	for _, c := range p[:n] {
		if b.keep(c) {
			p[kept] = c
			kept++
		}
	}
	b.left -= kept
	return kept, err
}

// keep notes the next byte, and reports whether to pass it on. It never cuts inside an escape.
func (b *boundedReader) keep(c byte) bool {
	switch {
	case !b.inString:
		b.inString = c == '"'
		return true
	case b.backslash:
		b.backslash = false
		if c == 'u' {
			b.hexDigits = 4
		}
	case b.hexDigits > 0:
		b.hexDigits--
	case c == '"':
		b.inString, b.length, b.dropping = false, 0, false
		return true
	default:
		b.backslash = c == '\\'
		b.dropping = b.length >= longestString
	}
	b.length++
	return !b.dropping
}
