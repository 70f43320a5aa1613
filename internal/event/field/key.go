package field

import (
	"unsafe"

	"github.com/tidwall/gjson"
)

// Key is a queue's `key`: the field whose value picks an item's subqueue. The zero Key finds nothing.
//
// The bytes that it gives are part of the disk format, because stored backlogs were partitioned by them. They are what
// gjson gives, where 1.0 and 1 agree. Only when gjson finds nothing is the path tried as a name with dots.
type Key struct {
	query string
	path  Path
}

// ParseKey reads a queue's `key`. An empty text gives the zero Key.
func ParseKey(text string) Key {
	path, _ := Parse(text) // What is no path is left to gjson alone.
	return Key{query: Dotted(text), path: path}
}

// IsZero reports whether k is the zero Key.
func (k Key) IsZero() bool { return k.query == "" }

// Get returns the key of a document, and whether it has one. The result may point into the document, and must not be
// changed. It allocates only for a string with escapes, or a number with a fraction or an exponent.
func (k Key) Get(document []byte) (key []byte, ok bool) {
	if k.IsZero() {
		return nil, false
	}
	result := gjson.Get(asString(document), k.query)
	if !result.Exists() && k.path.Len() > 1 {
		result = gjson.Parse(asString(k.path.Get(document)))
	}
	text := result.String()
	return unsafe.Slice(unsafe.StringData(text), len(text)), result.Exists()
}

// asString returns b as a string without copying it.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
