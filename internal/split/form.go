package split

import (
	"bytes"
	"encoding/json"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/fault"
)

// The limits of a form. A field takes far more memory here than it does in a body.
const (
	maxFormDepth  = 32
	maxFormFields = 100_000 // each level of a nested name counts
)

// Form turns a URL-encoded form or query into one JSON object of strings, in
// the order of first appearance. A repeated name gives an array, a[b] nests,
// and a[] appends to an array. A name with unmatched brackets is taken as it is.
func Form(encoded string) ([]byte, error) {
	root, fields := &field{}, 0
	for pair := range strings.SplitSeq(strings.TrimPrefix(encoded, bom), "&") {
		if pair == "" {
			continue
		}
		rawName, rawValue, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(rawValue)
		if nameErr != nil || valueErr != nil {
			return nil, formError(rawName, "has a bad escape: write a percent sign as %25")
		}
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return nil, formError(rawName, "is not valid UTF-8")
		}
		path := formPath(name)
		if len(path) > maxFormDepth {
			return nil, fault.New(fault.Invalid, "form field %.60q nests more than %d deep", name, maxFormDepth)
		}
		if fields += len(path); fields > maxFormFields {
			return nil, fault.New(fault.Invalid, "the form has more than %d fields: send JSON instead", maxFormFields)
		}
		if !root.set(path, value) {
			return nil, formError(name, "conflicts with an earlier field: a name holds either values or named fields")
		}
	}
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	root.write(&out, func(text string) {
		_ = enc.Encode(text)        // A string and a buffer cannot fail.
		out.Truncate(out.Len() - 1) // Encode ends the line.
	})
	return out.Bytes(), nil
}

func formError(name, cause string) error {
	return fault.New(fault.Invalid, "form field %.60q %s", name, cause)
}

// formPath splits a[b][] into "a", "b" and "". It stops splitting past maxFormDepth.
func formPath(name string) []string {
	open := strings.IndexByte(name, '[')
	if open <= 0 || !strings.HasSuffix(name, "]") {
		return []string{name}
	}
	inner := name[open+1 : len(name)-1]
	if joints := strings.Count(inner, "]["); strings.Count(inner, "[") != joints || strings.Count(inner, "]") != joints {
		return []string{name}
	}
	return append([]string{name[:open]}, strings.SplitN(inner, "][", maxFormDepth)...)
}

// field is a string, an object, or a list of the values given for one name.
type field struct {
	name     string // in an object
	text     string
	isText   bool
	isList   bool
	isArray  bool // a list that is an array even with one value
	children []*field
	byName   map[string]*field // of an object
}

// set stores a value below the object f, and reports whether it fits what is there.
func (f *field) set(path []string, value string) bool {
	for i, name := range path {
		if i > 0 && name == "" {
			if f = f.push(); f == nil {
				return false
			}
			if i == len(path)-1 {
				f.text, f.isText = value, true
				return true
			}
		} else if f = f.child(name); f == nil {
			return false
		}
	}
	if f.byName != nil {
		return false
	}
	f.isList = true
	f.children = append(f.children, &field{text: value, isText: true})
	return true
}

// push adds an element to an array. It returns nil if f is an object.
func (f *field) push() *field {
	if f.byName != nil {
		return nil
	}
	f.isList, f.isArray = true, true
	f.children = append(f.children, &field{})
	return f.children[len(f.children)-1]
}

// child finds or adds a member of an object. It returns nil if f is a list.
func (f *field) child(name string) *field {
	if f.isList {
		return nil
	}
	if f.byName == nil {
		f.byName = map[string]*field{}
	}
	if f.byName[name] == nil {
		f.byName[name] = &field{name: name}
		f.children = append(f.children, f.byName[name])
	}
	return f.byName[name]
}

func (f *field) write(out *bytes.Buffer, quote func(string)) {
	brackets := "{}"
	switch {
	case f.isText:
		quote(f.text)
		return
	case f.isList && !f.isArray && len(f.children) == 1:
		f.children[0].write(out, quote)
		return
	case f.isList:
		brackets = "[]"
	}
	out.WriteByte(brackets[0])
	for i, child := range f.children {
		if i > 0 {
			out.WriteByte(',')
		}
		if !f.isList {
			quote(child.name)
			out.WriteByte(':')
		}
		child.write(out, quote)
	}
	out.WriteByte(brackets[1])
}
