package split

import (
	"encoding/binary"
	"math/bits"
)

// maxDepth is how deep the arrays and objects of an item may nest.
const maxDepth = 512

// flaw is why scan stopped short of a whole value.
type flaw uint8

const (
	none flaw = iota
	wantValue
	wantKey
	wantColon
	wantObjectComma
	wantArrayComma
	badNumber
	badLiteral
	badEscape
	badString
	tooDeep
)

// The classes of white space, as bits.
const (
	blank = 1 << iota
	lineBreak
)

var spaceClass = [256]uint8{' ': blank, '\t': blank, '\n': lineBreak, '\r': lineBreak}

// scan reads the JSON value at b[i:], checking all but its UTF-8. It returns the value's end and the classes of white
// space in it. With a flaw, end is the offending byte, or len(b) if more input could complete the value.
func scan(b []byte, i int) (end int, spaces uint8, _ flaw) {
	var v validator
	end = v.value(b, i)
	if v.flaw != none {
		end = v.flawAt
	}
	return end, v.spaces, v.flaw
}

// validator checks JSON by recursive descent. Every published byte passes through it, so it is written for speed: each
// method takes the input and a position and returns a later position, which keeps them all in registers.
//
// No method returns an error. One that meets a flaw records it and returns the end of the input, where each of its
// callers stops in turn. Only the first flaw is kept.
type validator struct {
	depth  int
	spaces uint8
	flaw   flaw
	flawAt int
}

func (v *validator) fail(b []byte, i int, why flaw) int {
	if v.flaw == none {
		v.flaw = why
		v.flawAt = i
	}
	return len(b)
}

// value returns the position just past the value at b[i:].
func (v *validator) value(b []byte, i int) int {
	switch c := peek(b, i); {
	case isDigit(c):
		return v.number(b, i)
	case c == '{':
		return v.object(b, i)
	case c == '"':
		return v.closingQuote(b, i+1) + 1
	case c == '[':
		return v.array(b, i)
	case c == 't' || c == 'f' || c == 'n':
		return v.literal(b, i)
	case c == '-':
		return v.number(b, i+1)
	case spaceClass[c] != 0:
		return v.value(b, v.skipSpace(b, i))
	}
	return v.fail(b, i, wantValue)
}

// object returns the position just past the object that opens at b[i]. A member that is a plain string with no white
// space around it, as most are, costs no call.
func (v *validator) object(b []byte, i int) int {
	if v.depth == maxDepth {
		return v.fail(b, i, tooDeep)
	}
	i = v.skipSpace(b, i+1)
	if peek(b, i) == '}' {
		return i + 1
	}
	v.depth++
	for {
		if peek(b, i) != '"' {
			i = v.seek(b, i, '"', wantKey)
		}
		i = skipPlain(b, i+1)
		if peek(b, i) != '"' {
			i = v.closingQuote(b, i)
		}
		i++
		if peek(b, i) != ':' {
			i = v.seek(b, i, ':', wantColon)
		}
		i++

		if peek(b, i) == '"' {
			i = skipPlain(b, i+1)
			if peek(b, i) != '"' {
				i = v.closingQuote(b, i)
			}
			i++
		} else {
			i = v.value(b, i)
		}

		if peek(b, i) != ',' {
			i = v.skipSpace(b, i)
			if peek(b, i) != ',' {
				return v.close(b, i, '}', wantObjectComma)
			}
		}
		i++
	}
}

// array returns the position just past the array that opens at b[i].
func (v *validator) array(b []byte, i int) int {
	if v.depth == maxDepth {
		return v.fail(b, i, tooDeep)
	}
	i = v.skipSpace(b, i+1)
	if peek(b, i) == ']' {
		return i + 1
	}
	v.depth++
	for {
		i = v.value(b, i)
		i = v.skipSpace(b, i)
		if peek(b, i) != ',' {
			return v.close(b, i, ']', wantArrayComma)
		}
		i++
	}
}

// close returns the position just past the bracket that must be at b[i].
func (v *validator) close(b []byte, i int, bracket byte, why flaw) int {
	if peek(b, i) != bracket {
		return v.fail(b, i, why)
	}
	v.depth--
	return i + 1
}

// seek returns the position of the byte that must come next, after any white space.
func (v *validator) seek(b []byte, i int, want byte, why flaw) int {
	i = v.skipSpace(b, i)
	if peek(b, i) != want {
		return v.fail(b, i, why)
	}
	return i
}

func (v *validator) skipSpace(b []byte, i int) int {
	for uint(i) < uint(len(b)) && spaceClass[b[i]] != 0 {
		v.spaces |= spaceClass[b[i]]
		i++
	}
	return i
}

// closingQuote returns the position of the quote that ends the string whose text goes on at b[i].
func (v *validator) closingQuote(b []byte, i int) int {
	for {
		switch c := peek(b, i); {
		case c == '"':
			return i
		case c == '\\' && shortEscape[peek(b, i+1)]:
			i += 2
		case c == '\\':
			i = v.unicodeEscape(b, i+1)
		case c < ' ':
			return v.fail(b, i, badString)
		default:
			i++
		}
		i = skipPlain(b, i)
	}
}

// unicodeEscape returns the position just past the u and the four hex digits that must be at b[i:].
func (v *validator) unicodeEscape(b []byte, i int) int {
	if peek(b, i) != 'u' {
		return v.fail(b, i, badEscape)
	}
	for digit := i + 1; digit <= i+4; digit++ {
		if !hexDigit[peek(b, digit)] {
			return v.fail(b, digit, badEscape)
		}
	}
	return i + 5
}

// number returns the position just past the number whose first digit must be at b[i].
func (v *validator) number(b []byte, i int) int {
	if peek(b, i) == '0' && isDigit(peek(b, i+1)) {
		return v.fail(b, i+1, badNumber)
	}
	start := i // of the digits that were read last
	i = skipDigits(b, i)
	if i > start && peek(b, i) == '.' {
		start = i + 1
		i = skipDigits(b, start)
	}
	if i > start && (peek(b, i) == 'e' || peek(b, i) == 'E') {
		start = i + 1
		if sign := peek(b, start); sign == '+' || sign == '-' {
			start++
		}
		i = skipDigits(b, start)
	}
	if i == start {
		return v.fail(b, i, badNumber)
	}
	return i
}

// literal returns the position just past the true, false or null that starts at b[i].
func (v *validator) literal(b []byte, i int) int {
	rest := b[i:]
	switch {
	case len(rest) >= 4 && (string(rest[:4]) == "true" || string(rest[:4]) == "null"):
		return i + 4
	case len(rest) >= 5 && string(rest[:5]) == "false":
		return i + 5
	}
	word := literals[b[i]]
	spelled := 0
	for peek(rest, spelled) == word[spelled] {
		spelled++
	}
	return v.fail(b, i+spelled, badLiteral)
}

var literals = map[byte]string{'t': "true", 'f': "false", 'n': "null"}

// skipPlain moves over the text of a string, eight bytes at a time, to the first quote, backslash or control
// character. It may stop short within the last eight bytes of the input.
func skipPlain(b []byte, i int) int {
	for ; i <= len(b)-8; i += 8 {
		if found := specialBytes(binary.LittleEndian.Uint64(b[i : i+8])); found != 0 {
			return i + bits.TrailingZeros64(found)>>3
		}
	}
	return i
}

// specialBytes sets the top bit of the first byte of a word that is a quote, a backslash or a control character. The
// bytes after that one may have it set wrongly.
//
// Flipping bit 1 turns a quote into 0x20, next to the control characters, so that one subtraction finds them all. The
// other subtraction finds a backslash.
func specialBytes(word uint64) uint64 {
	const each = 0x0101010101010101
	return (((word ^ 0x02*each) - 0x21*each) | ((word ^ '\\'*each) - each)) &^ word & (0x80 * each)
}

// peek returns b[i], or past the end a zero, which JSON allows nowhere.
func peek(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

// skipSpace returns the end of the white space at b[i:].
func skipSpace(b []byte, i int) int {
	for uint(i) < uint(len(b)) && spaceClass[b[i]] != 0 {
		i++
	}
	return i
}

func skipDigits(b []byte, i int) int {
	for uint(i) < uint(len(b)) && isDigit(b[i]) {
		i++
	}
	return i
}

func isDigit(c byte) bool { return c-'0' <= 9 }

var shortEscape, hexDigit = setOf(`"\/bfnrt`), setOf("0123456789abcdefABCDEF")

func setOf(members string) (set [256]bool) {
	for _, c := range []byte(members) {
		set[c] = true
	}
	return set
}

// compact copies the valid JSON in src to dst, less the white space between its tokens, and returns the length.
// Dst may overlap src if it starts no later.
func compact(dst, src []byte) (n int) {
	var v validator
	for i := 0; i < len(src); {
		c := src[i]
		if c == '"' {
			end := v.closingQuote(src, skipPlain(src, i+1)) + 1
			n += copy(dst[n:], src[i:end])
			i = end
			continue
		}
		if c > ' ' {
			dst[n] = c
			n++
		}
		i++
	}
	return n
}
