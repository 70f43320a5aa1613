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

// scan reads the JSON value at b[i:], checking all but its UTF-8. It returns
// the value's end and the classes of white space in it. With a flaw, end is
// the offending byte, or len(b) if more input could complete the value.
//
// It is a state machine whose state is the label, and it calls only what the
// compiler inlines, so that its variables stay in registers.
func scan(b []byte, i int) (end int, spaces uint8, _ flaw) {
	var (
		closers [maxDepth]byte // of the containers around the innermost
		depth   int
		closer  byte // of the innermost container
		inKey   bool
		c       byte
	)

value:
	c = peek(b, i)
	if c == '"' {
		goto text
	}
	switch c {
	case '{', '[':
		if depth == maxDepth {
			return i, spaces, tooDeep
		}
		closers[depth%maxDepth], closer = closer, c+2 // In ASCII, both closers come two after their openers.
		depth++
		i, spaces = skipSpace(b, i+1, spaces)
		if peek(b, i) == closer {
			goto after
		}
		if c == '{' {
			goto key
		}
		goto value
	case 't', 'n':
		if i+4 <= len(b) && (string(b[i:i+4]) == "true" || string(b[i:i+4]) == "null") {
			i += 4
			goto after
		}
		return literalFlaw(b, i), spaces, badLiteral
	case 'f':
		if i+5 <= len(b) && string(b[i:i+5]) == "false" {
			i += 5
			goto after
		}
		return literalFlaw(b, i), spaces, badLiteral
	case ' ', '\t', '\n', '\r':
		i, spaces = skipSpace(b, i, spaces)
		goto value
	case '-':
		i++
		if c = peek(b, i); !isDigit(c) {
			return i, spaces, badNumber
		}
	default:
		if !isDigit(c) {
			return i, spaces, wantValue
		}
	}

	// What is left is a number, and c is its first digit.
	if i++; c != '0' {
		i = skipDigits(b, i)
	} else if isDigit(peek(b, i)) {
		return i, spaces, badNumber
	}
	if peek(b, i) == '.' {
		if i++; !isDigit(peek(b, i)) {
			return i, spaces, badNumber
		}
		i = skipDigits(b, i+1)
	}
	if peek(b, i)|0x20 == 'e' {
		i++
		if c = peek(b, i); c == '+' || c == '-' {
			i++
		}
		if !isDigit(peek(b, i)) {
			return i, spaces, badNumber
		}
		i = skipDigits(b, i+1)
	}

after:
	if depth == 0 {
		return i, spaces, none
	}
	switch c = peek(b, i); {
	case c == ',':
		i++
		if closer == ']' {
			goto value
		}
	case c == closer:
		i++
		depth--
		closer = closers[uint(depth)%maxDepth]
		goto after
	case spaceClass[c] != 0:
		i, spaces = skipSpace(b, i, spaces)
		goto after
	case closer == ']':
		return i, spaces, wantArrayComma
	default:
		return i, spaces, wantObjectComma
	}

key:
	if peek(b, i) != '"' {
		if i, spaces = skipSpace(b, i, spaces); peek(b, i) != '"' {
			return i, spaces, wantKey
		}
	}
	inKey = true

text: // b[i] is the opening quote, or the last byte of an escape.
	for i++; i+8 <= len(b); i += 8 {
		if m := stops(binary.LittleEndian.Uint64(b[i : i+8])); m != 0 {
			i += bits.TrailingZeros64(m) >> 3
			goto stop
		}
	}
	for i < len(b) && stops(uint64(b[i]))&0x80 == 0 {
		i++
	}

stop:
	if c = peek(b, i); c == '"' {
		i++
		if !inKey {
			goto after
		}
		inKey = false
		if peek(b, i) != ':' {
			if i, spaces = skipSpace(b, i, spaces); peek(b, i) != ':' {
				return i, spaces, wantColon
			}
		}
		i++
		goto value
	}
	if c != '\\' {
		return i, spaces, badString
	}
	i++
	if c = peek(b, i); shortEscape[c] {
		goto text
	}
	if c != 'u' {
		return i, spaces, badEscape
	}
	for range 4 {
		if i++; !hexDigit[peek(b, i)] {
			return i, spaces, badEscape
		}
	}
	goto text
}

// stops sets the top bit of the first byte of w that is a quote, a backslash
// or a control character. The bytes after that one may have it set wrongly.
func stops(w uint64) uint64 {
	const each = 0x0101010101010101
	// Flipping bit 1 turns a quote into 0x20, next to the control characters,
	// so that one subtraction finds them all.
	quoteOrControl := (w ^ 0x02*each) - 0x21*each
	backslash := (w ^ '\\'*each) - each
	return (quoteOrControl | backslash) &^ w & (0x80 * each)
}

// peek returns b[i], or past the end a zero, which JSON allows nowhere.
func peek(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

// skipSpace returns the end of the white space at b[i:], and seen with its classes added.
func skipSpace(b []byte, i int, seen uint8) (int, uint8) {
	for ; uint(i) < uint(len(b)) && spaceClass[b[i]] != 0; i++ {
		seen |= spaceClass[b[i]]
	}
	return i, seen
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

// literalFlaw returns where b[i:] stops spelling true, false or null.
func literalFlaw(b []byte, i int) int {
	word := "null"
	switch b[i] {
	case 't':
		word = "true"
	case 'f':
		word = "false"
	}
	for ; word != "" && peek(b, i) == word[0]; word = word[1:] {
		i++
	}
	return i
}

// compact copies the valid JSON in src to dst, less the white space between
// its tokens, and returns the length. Dst may overlap src if it starts no later.
func compact(dst, src []byte) (n int) {
	for i := 0; i < len(src); {
		c := src[i]
		if c == '"' {
			end, _, _ := scan(src, i)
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
