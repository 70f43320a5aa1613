package field

import "bytes"

// Cursor walks over the members of an object or the elements of an array. It trusts that the JSON is valid. On other
// bytes it stops somewhere, but never reads outside them.
type Cursor struct {
	// PreviousEnd is just past the value before the current one, or just past the opening bracket.
	PreviousEnd int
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
func (c *Cursor) Next() bool { return c.Seek(AnyInitial) }

// Initials is a set of bytes with which a name may start. Bytes that are 64 apart share a bit.
type Initials uint64

// AnyInitial holds every byte.
const AnyInitial = ^Initials(0)

// initialsOf returns the bytes with which a name can be written in JSON: its own first, or the start of an escape.
func initialsOf(name string) Initials { return 1<<(name[0]%64) | 1<<('\\'%64) }

// Seek is Next, but passes over the members whose names cannot start with one of the initials. It takes half the time
// of Next for each of those. In an array it is the same as Next.
func (c *Cursor) Seek(initials Initials) bool {
	if !c.isObject {
		c.PreviousEnd = c.ValueEnd()
		c.Start = skipComma(c.b, c.PreviousEnd)
		return c.beginValue(c.Start)
	}
	b, end := c.b, c.ValueEnd()
	for {
		start := skipComma(b, end)
		if peek(b, start) != '"' {
			c.PreviousEnd = end
			c.Start = start
			return false
		}
		nameEnd := skipShortText(b, start+1)
		escaped := false
		if peek(b, nameEnd) == '"' {
			nameEnd++
		} else {
			nameEnd = skipText(b, nameEnd)
			escaped = bytes.IndexByte(b[start:nameEnd], '\\') >= 0
		}
		colon := skipSpace(b, nameEnd)
		if peek(b, colon) != ':' {
			return false
		}
		value := skipSpace(b, colon+1)
		if initials>>(b[start+1]%64)&1 != 0 {
			c.PreviousEnd = end
			c.Start = start
			c.nameEnd = nameEnd
			c.escaped = escaped
			return c.beginValue(value)
		}
		if peek(b, value) != '"' {
			end = skipValue(b, value)
			continue
		}
		end = skipShortText(b, value+1)
		if peek(b, end) == '"' {
			end++
		} else {
			end = skipText(b, end)
		}
	}
}

func (c *Cursor) beginValue(at int) bool {
	if endsValue[peek(c.b, at)] {
		return false
	}
	c.ValueStart = at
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
