package field

import (
	"bytes"

	"github.com/bulkhub/bulkhub/queue"
)

// Document returns the bytes that hold an item's fields. For a _bulk action that is its source, and a delete has none.
func Document(it *queue.Item) []byte {
	if it.Kind != queue.Action {
		return it.Data
	}
	_, source, _ := bytes.Cut(it.Data, []byte("\n"))
	return source
}

// Get returns the field's value in a document, or nil if it has none. The value points into the document.
//
// A nested field wins over a name with a dot, and among equals the first wins. Get allocates nothing. It takes any
// bytes without harm, but does not check that they are JSON.
func (p Path) Get(document []byte) Value {
	if p.IsZero() {
		return nil
	}
	value, _ := p.find(document[skipSpace(document, 0):], 0)
	return value
}

// find looks in the value at the start of b for the names from a depth on. Nested reports that each name was found on
// a level of its own, so that no better match can follow.
func (p Path) find(b []byte, depth int) (value Value, nested bool) {
	switch {
	case depth == len(p.steps):
		return valueAt(b), true
	case peek(b, 0) == '{':
		return p.findInObject(b, depth)
	case peek(b, 0) == '[':
		return p.findInArray(b, depth)
	}
	return nil, false
}

func (p Path) findInObject(object []byte, depth int) (value Value, nested bool) {
	var dotted Value
	var buffer NameBuffer
	for members := Enter(object, 0); members.Seek(p.Initials(depth)); {
		names := p.Match(depth, members.Name(&buffer))
		if names == 0 {
			continue
		}
		value, nested = p.find(object[members.ValueStart:], depth+names)
		if nested && names == 1 {
			return value, true
		}
		if dotted == nil {
			dotted = value
		}
	}
	return dotted, false
}

func (p Path) findInArray(array []byte, depth int) (value Value, nested bool) {
	index := p.steps[depth].index
	for elements := Enter(array, 0); index >= 0 && elements.Next(); index-- {
		if index == 0 {
			return p.find(array[elements.ValueStart:], depth+1)
		}
	}
	return nil, false
}

// valueAt returns the value at the start of b, or nil if there is none.
func valueAt(b []byte) Value {
	end := skipValue(b, 0)
	if end == 0 {
		return nil
	}
	return b[:end:end]
}
