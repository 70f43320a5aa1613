package field

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// Cursor walks over the members of an object or the elements of an array. It trusts that the JSON is valid. On other
// bytes it stops somewhere, but never reads outside them.
type Cursor struct {
	// Start is where the current member's name, or the current element, starts.
	Start int
	// ValueStart is where the current value starts.
	ValueStart int

	b        []byte
	nameEnd  int // just past the closing quote of the name
	valueEnd int // 0 until it is known
	isObject bool
	escaped  bool // the name has a backslash
}

// NameBuffer is room in which a name with escapes is decoded.
type NameBuffer [96]byte

// Enter returns a Cursor before the first member or element of the object or array that opens at b[at].
func Enter(b []byte, at int) Cursor {
	return Cursor{b: b, valueEnd: at + 1, isObject: b[at] == '{'}
}

// Next moves to the next member or element, and reports whether there is one. After the last, Start is the position of
// the closing bracket.
func (c *Cursor) Next() bool {
	b := c.b
	i := skipSpace(b, c.ValueEnd())
	if peek(b, i) == ',' {
		i = skipSpace(b, i+1)
	}
	c.Start = i
	if c.isObject {
		if peek(b, i) != '"' {
			return false
		}
		c.nameEnd, c.escaped = skipName(b, i)
		i = skipSpace(b, c.nameEnd)
		if peek(b, i) != ':' {
			return false
		}
		i = skipSpace(b, i+1)
	}
	if endsValue[peek(b, i)] {
		return false
	}
	c.ValueStart = i
	c.valueEnd = 0
	return true
}

// ValueEnd returns the position just past the current value. Before the first, that is just past the opening bracket.
func (c *Cursor) ValueEnd() int {
	if c.valueEnd == 0 {
		c.valueEnd = skipValue(c.b, c.ValueStart)
	}
	return c.valueEnd
}

// SetValueEnd tells the Cursor where the current value ends, so that it does not read what the caller has just read.
func (c *Cursor) SetValueEnd(end int) { c.valueEnd = end }

// Value returns the current value.
func (c *Cursor) Value() Value {
	end := c.ValueEnd()
	return c.b[c.ValueStart:end:end]
}

// Name returns the current member's name, decoded. It points into the object or into the buffer. If the buffer is nil,
// a name with escapes is allocated.
func (c *Cursor) Name(buffer *NameBuffer) []byte {
	if c.escaped {
		return c.decodedName(buffer)
	}
	return c.b[c.Start+1 : c.nameEnd-1]
}

func (c *Cursor) decodedName(buffer *NameBuffer) []byte {
	if buffer == nil {
		return appendUnquoted(nil, c.b[c.Start:c.nameEnd])
	}
	return appendUnquoted(buffer[:0], c.b[c.Start:c.nameEnd])
}

// endsValue holds the bytes that cannot be part of a number or a literal, nor start any value.
var endsValue = [256]bool{0: true, ',': true, '}': true, ']': true, ' ': true, '\t': true, '\r': true, '\n': true}

// skipValue returns the position just past the value at b[i].
func skipValue(b []byte, i int) int {
	switch peek(b, i) {
	case '"':
		return skipString(b, i+1)
	case '{', '[':
		return skipContainer(b, i)
	}
	for !endsValue[peek(b, i)] {
		i++
	}
	return i
}

func skipContainer(b []byte, i int) int {
	depth := 0
	for i < len(b) {
		c := b[i]
		i++
		switch c {
		case '"':
			i = skipString(b, i)
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth == 0 {
				return i
			}
		}
	}
	return len(b)
}

// skipName returns the position just past the string that opens at b[i], and whether it has a backslash.
func skipName(b []byte, i int) (end int, escaped bool) {
	start := i + 1
	for i = start; i+8 <= len(b); i += 8 {
		found := quotesAndBackslashes(binary.LittleEndian.Uint64(b[i:]))
		if found == 0 {
			continue
		}
		i += bits.TrailingZeros64(found) / 8
		if b[i] == '"' {
			return i + 1, false
		}
		break
	}
	end = skipLongString(b, i)
	return end, bytes.IndexByte(b[start:end], '\\') >= 0
}

// skipString returns the position just past the string whose text starts at b[i]. Most strings are short, and for
// those a few words cost less than a call to bytes.IndexByte.
func skipString(b []byte, i int) int {
	for limit := min(i+32, len(b)-7); i < limit; i += 8 {
		found := quotesAndBackslashes(binary.LittleEndian.Uint64(b[i:]))
		if found == 0 {
			continue
		}
		i += bits.TrailingZeros64(found) / 8
		if b[i] == '"' {
			return i + 1
		}
		break
	}
	return skipLongString(b, i)
}

// skipLongString returns the position just past the first quote from b[i] on that is not escaped. A quote is escaped
// if an odd number of backslashes come before it. b[i] must not be in the middle of an escape.
func skipLongString(b []byte, i int) int {
	for {
		length := bytes.IndexByte(b[i:], '"')
		if length < 0 {
			return len(b)
		}
		quote := i + length
		backslashes := 0
		for backslashes < length && b[quote-1-backslashes] == '\\' {
			backslashes++
		}
		i = quote + 1
		if backslashes%2 == 0 {
			return i
		}
	}
}

// quotesAndBackslashes sets the top bit of the first byte of a word that is a quote or a backslash. The bytes after
// that one may have it set wrongly.
func quotesAndBackslashes(word uint64) uint64 {
	const each = 0x0101010101010101
	quotes := (word ^ '"'*each) - each
	backslashes := (word ^ '\\'*each) - each
	return (quotes | backslashes) &^ word & (0x80 * each)
}

// peek returns b[i], or a zero past the end.
func peek(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func skipSpace(b []byte, i int) int {
	for uint(i) < uint(len(b)) && b[i] <= ' ' {
		i++
	}
	return i
}
