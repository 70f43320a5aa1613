package field

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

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

// skipString returns the position just past the string whose text starts at b[i].
func skipString(b []byte, i int) int {
	i = skipShortText(b, i)
	if peek(b, i) == '"' {
		return i + 1
	}
	return skipText(b, i)
}

// skipShortText moves over at most 64 bytes of a string's text, and stops at a quote or a backslash. It may stop
// sooner near the end of b. Most strings are short, and for those a few words cost less than bytes.IndexByte.
func skipShortText(b []byte, i int) int {
	for limit := min(i+64, len(b)-7); i < limit; i += 8 {
		if found := quotesAndBackslashes(binary.LittleEndian.Uint64(b[i : i+8])); found != 0 {
			return i + bits.TrailingZeros64(found)>>3
		}
	}
	return i
}

// skipText returns the position just past the first quote from b[i] on that is not escaped. A quote is escaped if an
// odd number of backslashes come before it. b[i] must not be in the middle of an escape.
func skipText(b []byte, i int) int {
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
	return (((word ^ '"'*each) - each) | ((word ^ '\\'*each) - each)) &^ word & (0x80 * each)
}

// peek returns b[i], or a zero past the end.
func peek(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

// skipComma moves over white space and at most one comma.
func skipComma(b []byte, i int) int {
	i = skipSpace(b, i)
	if peek(b, i) == ',' {
		return skipSpace(b, i+1)
	}
	return i
}

func skipSpace(b []byte, i int) int {
	for uint(i) < uint(len(b)) && b[i] <= ' ' {
		i++
	}
	return i
}
