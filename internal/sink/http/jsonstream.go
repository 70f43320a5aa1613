package httpsink

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

var errNotJSON = errors.New("it is not the JSON of a _bulk API")

// jsonStream checks and walks JSON in fixed memory. The library decoders hold
// a whole token, and one string in a reply can be as large as a document.
// After the first error every method returns at once.
type jsonStream struct {
	r       io.Reader
	buf     []byte
	rest    []byte // the unread part of buf
	refills int
	depth   int
	token   []byte
	eof     error // why r ended
	err     error
}

func (s *jsonStream) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.rest = nil
}

// more reports whether rest has a byte, reading if need be.
func (s *jsonStream) more() bool {
	for len(s.rest) == 0 && s.eof == nil && s.err == nil {
		var n int
		n, s.eof = s.r.Read(s.buf)
		s.rest = s.buf[:n]
		s.refills++
	}
	return len(s.rest) > 0
}

// next consumes a byte that must be there.
func (s *jsonStream) next() byte {
	if len(s.rest) == 0 && !s.more() {
		s.fail(fmt.Errorf("it was cut off: %w", s.eof))
		return 0
	}
	c := s.rest[0]
	s.rest = s.rest[1:]
	return c
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *jsonStream) peek() byte {
	for len(s.rest) > 0 || s.more() {
		if c := s.rest[0]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
		s.rest = s.rest[1:]
	}
	return 0
}

func (s *jsonStream) expect(c byte) {
	if s.peek(); s.next() != c {
		s.fail(errNotJSON)
	}
}

// end checks that nothing follows and that the stream ended properly.
func (s *jsonStream) end() {
	if s.peek(); len(s.rest) > 0 {
		s.fail(errNotJSON)
	} else if !errors.Is(s.eof, io.EOF) {
		s.fail(fmt.Errorf("it was cut off: %w", s.eof))
	}
}

// list calls element to consume each element between the brackets.
func (s *jsonStream) list(open, shut byte, element func()) {
	const deepest = 10000
	if s.depth++; s.depth > deepest {
		s.fail(errNotJSON)
	}
	s.expect(open)
	for more := s.peek() != shut; more && s.err == nil; {
		element()
		if more = s.peek() == ','; more {
			s.next()
		}
	}
	s.expect(shut)
	s.depth--
}

// object calls member to consume each value. The key is valid until it does.
func (s *jsonStream) object(member func(key []byte)) {
	s.list('{', '}', func() {
		key := s.text(128)
		s.expect(':')
		member(key)
	})
}

// text consumes a string and returns about its first limit bytes, valid until the next token.
func (s *jsonStream) text(limit int) []byte {
	s.expect('"')
	s.token = append(s.token[:0], '"')
	escaped := false
	for s.err == nil {
		n := 0
		for n < len(s.rest) && s.rest[n] >= ' ' && s.rest[n] != '"' && s.rest[n] != '\\' {
			n++
		}
		s.token = append(s.token, s.rest[:max(0, min(n, limit-len(s.token)))]...)
		s.rest = s.rest[n:]
		if len(s.rest) == 0 && s.more() {
			continue
		}
		switch s.next() {
		case '"':
			if !escaped {
				return s.token[1:]
			}
			var decoded string
			_ = json.Unmarshal(append(s.token, '"'), &decoded) // It was checked on the way.
			return []byte(decoded)
		case '\\':
			kept := len(s.token)
			if s.escape(); kept >= limit {
				s.token = s.token[:kept]
			} else {
				escaped = true
			}
		default:
			s.fail(errNotJSON)
		}
	}
	return nil
}

// escape adds to the token the escape whose backslash was just consumed.
func (s *jsonStream) escape() {
	oneOf := func(allowed string) byte {
		c := s.next()
		if strings.IndexByte(allowed, c) < 0 {
			s.fail(errNotJSON)
		}
		s.token = append(s.token, c)
		return c
	}
	s.token = append(s.token, '\\')
	if oneOf(`"\/bfnrtu`) == 'u' {
		for range 4 {
			oneOf("0123456789abcdefABCDEF")
		}
	}
}

// scalar consumes a number, true, false or null, valid until the next token.
func (s *jsonStream) scalar() []byte {
	const longest = 2048
	s.peek()
	s.token = append(s.token[:0], s.next())
	for s.more() && len(s.token) < longest {
		if c := s.rest[0]; c <= ' ' || c == ',' || c == '}' || c == ']' {
			break
		}
		s.token = append(s.token, s.next())
	}
	plain := s.token[0] != '0' || len(s.token) == 1
	for _, c := range s.token {
		plain = plain && '0' <= c && c <= '9'
	}
	if !plain && (bytes.ContainsAny(s.token[:1], `"[{`) || !json.Valid(s.token)) {
		s.fail(errNotJSON)
	}
	return s.token
}

// skip consumes any value.
func (s *jsonStream) skip() {
	switch s.peek() {
	case '{':
		s.object(func([]byte) { s.skip() })
	case '[':
		s.list('[', ']', s.skip)
	case '"':
		s.text(0)
	default:
		s.scalar()
	}
}
