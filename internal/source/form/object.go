package form

import (
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// The limits of a form. A field takes far more memory here than it does in a body.
const (
	maxDepth = 32
	// maxFields counts each level of a nested name.
	maxFields = 100_000
	// maxControls bounds the control characters that take six bytes in JSON: all but tabs and line breaks.
	maxControls = 100_000
)

// object is an event that is being put together.
type object struct {
	root             node
	fields, controls int
}

func (o *object) addText(name, text string) error {
	if !utf8.ValidString(text) {
		return fieldError(name, "is not valid UTF-8")
	}
	o.controls += countControls(text)
	return o.add(name, &node{text: text})
}

func (o *object) add(name string, value *node) error {
	path := pathOf(name)
	o.controls += countControls(name)
	o.fields += len(path)
	switch {
	case !utf8.ValidString(name):
		return fieldError(name, "is not valid UTF-8")
	case o.controls > maxControls:
		return fault.New(fault.Invalid, "the form has more than %d control characters: send binary data as base64",
			maxControls)
	case len(path) > maxDepth:
		return fault.New(fault.Invalid, "form field %.60q nests more than %d deep", name, maxDepth)
	case o.fields > maxFields:
		return fault.New(fault.Invalid, "the form has more than %d fields: send JSON instead", maxFields)
	}
	if !o.root.set(path, value) {
		return fieldError(name, "conflicts with an earlier field: a name holds either values or named fields")
	}
	return nil
}

// encode returns the JSON, for a form of the given size.
func (o *object) encode(size int) []byte {
	o.root.kind = objectNode
	return o.root.appendJSON(make([]byte, 0, size+6*o.fields))
}

func countControls(text string) (n int) {
	for _, c := range []byte(text) {
		if c < ' ' && c != '\t' && c != '\r' && c != '\n' {
			n++
		}
	}
	return n
}

// pathOf splits a[b][] into "a", "b" and "". It stops splitting past maxDepth.
func pathOf(name string) []string {
	open := strings.IndexByte(name, '[')
	if open <= 0 || !strings.HasSuffix(name, "]") {
		return []string{name}
	}
	inner := name[open+1 : len(name)-1]
	joints := strings.Count(inner, "][")
	if strings.Count(inner, "[") != joints || strings.Count(inner, "]") != joints {
		return []string{name}
	}
	return append([]string{name[:open]}, strings.SplitN(inner, "][", maxDepth)...)
}

type nodeKind uint8

const (
	// textNode is a string. A new node on a path is one too, until it gets its first child.
	textNode nodeKind = iota
	objectNode
	// valuesNode holds the values of one name. It is an array only if there are several.
	valuesNode
	// arrayNode is an array even with one value.
	arrayNode
)

// node is a JSON value.
type node struct {
	kind     nodeKind
	name     string // of a member of an object
	text     string
	children []*node
	byName   map[string]*node
}

// set stores a value below the object n, and reports whether it fits what is there.
func (n *node) set(path []string, value *node) bool {
	for i, name := range path {
		switch {
		case i == 0 || name != "":
			n = n.member(name)
		case i == len(path)-1:
			return n.push(arrayNode, value) != nil
		default:
			n = n.push(arrayNode, new(node))
		}
		if n == nil {
			return false
		}
	}
	return n.push(valuesNode, value) != nil
}

// push adds an element to a list, and returns the element. It returns nil if n is an object.
func (n *node) push(kind nodeKind, element *node) *node {
	if n.kind == objectNode {
		return nil
	}
	if n.kind != arrayNode {
		n.kind = kind
	}
	n.children = append(n.children, element)
	return element
}

// member finds or adds a member of an object. It returns nil if n is a list.
func (n *node) member(name string) *node {
	if n.kind == valuesNode || n.kind == arrayNode {
		return nil
	}
	if n.byName == nil {
		n.kind = objectNode
		n.byName = map[string]*node{}
	}
	if n.byName[name] == nil {
		n.byName[name] = &node{name: name}
		n.children = append(n.children, n.byName[name])
	}
	return n.byName[name]
}

func (n *node) appendJSON(dst []byte) []byte {
	brackets := "[]"
	switch {
	case n.kind == textNode:
		return appendString(dst, n.text)
	case n.kind == valuesNode && len(n.children) == 1:
		return n.children[0].appendJSON(dst)
	case n.kind == objectNode:
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if n.kind == objectNode {
			dst = append(appendString(dst, child.name), ':')
		}
		dst = child.appendJSON(dst)
	}
	return append(dst, brackets[1])
}

// appendString writes U+FFFD for a byte that is not UTF-8, which only a file's name and type can hold.
func appendString(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}
