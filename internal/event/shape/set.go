package shape

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// assignment is one path of a set, and its value.
type assignment struct {
	path  field.Path
	value []byte
	// nested[depth] and dotted[depth] are the two spellings of the member that adds the field to an object at that
	// depth. Each has a comma before it: `,"user":{"id":1}` and `,"user.id":1`.
	nested, dotted [][]byte
	// mayOverlap is set if an earlier assignment may have added a member that is on this path.
	mayOverlap bool
}

func newAssignment(text string, value json.RawMessage) (assignment, error) {
	path, err := field.Parse(text)
	if err != nil {
		return assignment{}, err
	}
	var oneLine bytes.Buffer
	if err := json.Compact(&oneLine, value); err != nil {
		return assignment{}, fmt.Errorf("the value of %s is not JSON: %w", text, err)
	}
	a := assignment{
		path:   path,
		value:  oneLine.Bytes(),
		nested: make([][]byte, path.Len()),
		dotted: make([][]byte, path.Len()),
	}
	inner := a.value
	for depth := path.Len() - 1; depth >= 0; depth-- {
		a.nested[depth] = member(path.Name(depth), inner)
		a.dotted[depth] = member(path.Rest(depth), a.value)
		inner = slices.Concat([]byte("{"), a.nested[depth][1:], []byte("}"))
	}
	return a, nil
}

func member(name string, value []byte) []byte {
	quoted, _ := jsontext.AppendQuote(nil, name) // Bytes that are not UTF-8 become U+FFFD.
	return slices.Concat([]byte(","), quoted, []byte(":"), value)
}

// insertion is where a field goes if the document turns out not to have it: at the end of the deepest object that is
// on its path.
type insertion struct {
	depth  int
	at     int
	member []byte
}

// set returns the document with every occurrence of a field given the value, or else with the field added. The document
// must be an object.
func (e *editor) set(document []byte, a *assignment) []byte {
	e.begin(document)
	fallback := insertion{depth: -1}
	e.setInObject(0, a, 0, &fallback)
	if e.copied == 0 {
		e.replace(fallback.at, fallback.at, fallback.member)
	}
	return e.finish()
}

// add is set for an object that is known to have no member on the path.
func (e *editor) add(object []byte, a *assignment) []byte {
	member := a.nested[0]
	if members := field.Enter(object, 0); !members.Next() {
		member = member[1:]
	}
	e.begin(object)
	e.replace(len(object)-1, len(object)-1, member)
	return e.finish()
}

func (e *editor) setInObject(at int, a *assignment, depth int, fallback *insertion) {
	var buffer field.NameBuffer
	member := a.nested[depth]
	members := field.Enter(e.source, at)
	for members.Seek(a.path.Initials(depth)) {
		names := a.path.Match(depth, members.Name(&buffer))
		if names == 0 {
			continue
		}
		if names == 1 {
			member = a.dotted[depth] // The name is taken, perhaps by a string, which must stay.
		}
		e.setInValue(&members, a, depth+names, fallback)
	}
	if isEmpty := members.PreviousEnd == at+1; isEmpty {
		member = member[1:]
	}
	if depth > fallback.depth {
		*fallback = insertion{depth: depth, at: members.Start, member: member}
	}
}

// setInValue goes on in the cursor's current value, which the names before depth have led to.
func (e *editor) setInValue(cursor *field.Cursor, a *assignment, depth int, fallback *insertion) {
	switch at := cursor.ValueStart; {
	case depth == a.path.Len():
		e.replace(at, cursor.ValueEnd(), a.value)
	case e.source[at] == '{':
		e.setInObject(at, a, depth, fallback)
	case e.source[at] == '[':
		elements := field.Enter(e.source, at)
		for index := 0; index <= a.path.Index(depth) && elements.Next(); index++ {
			if index == a.path.Index(depth) {
				e.setInValue(&elements, a, depth+1, fallback)
			}
		}
	}
}
