package field

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// Value is a field's value as JSON text. It is nil for a field that is missing.
type Value []byte

// Kind is the type of a Value.
type Kind uint8

// The kinds.
const (
	Missing Kind = iota
	Null
	Bool
	Number
	String
	Object
	Array
)

// Kind returns the value's type.
func (v Value) Kind() Kind {
	switch peek(v, 0) {
	case 0:
		return Missing
	case 'n':
		return Null
	case 't', 'f':
		return Bool
	case '"':
		return String
	case '{':
		return Object
	case '[':
		return Array
	}
	return Number
}

// Text returns a string's characters, nothing for null or a missing field, and any other value as it is written. It
// allocates only for a string with escapes.
func (v Value) Text() []byte {
	switch kind := v.Kind(); {
	case kind == Null:
		return nil
	case kind != String:
		return v
	case len(v) < 2 || bytes.IndexByte(v, '\\') >= 0:
		return appendUnquoted(make([]byte, 0, len(v)), v)
	}
	return v[1 : len(v)-1 : len(v)-1]
}

func appendUnquoted(dst, quoted []byte) []byte {
	// In valid JSON the only error is half a surrogate pair, for which the result has U+FFFD.
	dst, _ = jsontext.AppendUnquote(dst, quoted)
	return dst
}
