package split

import (
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// The limits of a form. A field takes far more memory here than it does in a body.
const (
	maxFormDepth  = 32
	maxFormFields = 100_000 // each level of a nested name counts
	// A control character takes six bytes in JSON, unless it is a tab or a line break.
	maxFormControls = 100_000
)

// Form turns a URL-encoded form or query into one JSON object of strings, in
// the order of first appearance. A repeated name gives an array, a[b] nests,
// and a[] appends to an array. A name with unmatched brackets is taken as it is.
func Form(encoded string) ([]byte, error) {
	if advice := Misencoded([]byte(encoded[:min(len(encoded), 4)])); advice != "" {
		return nil, fault.New(fault.Invalid, "%s", advice)
	}
	root, fields, controls := &formField{}, 0, 0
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
		if controls += countControls(name) + countControls(value); controls > maxFormControls {
			return nil, fault.New(fault.Invalid, "the form has more than %d control characters: send binary data as base64", maxFormControls)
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
	return root.appendJSON(make([]byte, 0, len(encoded)+6*fields)), nil
}

func countControls(text string) (n int) {
	for _, c := range []byte(text) {
		if c < ' ' && c != '\t' && c != '\r' && c != '\n' {
			n++
		}
	}
	return n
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

// formField is a string, an object, or a list of the values given for one name.
type formField struct {
	name     string // in an object
	text     string
	isText   bool
	isList   bool
	isArray  bool // a list that is an array even with one value
	children []*formField
	byName   map[string]*formField // of an object
}

// set stores a value below the object f, and reports whether it fits what is there.
func (f *formField) set(path []string, value string) bool {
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
	f.children = append(f.children, &formField{text: value, isText: true})
	return true
}

// push adds an element to an array. It returns nil if f is an object.
func (f *formField) push() *formField {
	if f.byName != nil {
		return nil
	}
	f.isList, f.isArray = true, true
	f.children = append(f.children, &formField{})
	return f.children[len(f.children)-1]
}

// child finds or adds a member of an object. It returns nil if f is a list.
func (f *formField) child(name string) *formField {
	if f.isList {
		return nil
	}
	if f.byName == nil {
		f.byName = map[string]*formField{}
	}
	if f.byName[name] == nil {
		f.byName[name] = &formField{name: name}
		f.children = append(f.children, f.byName[name])
	}
	return f.byName[name]
}

func (f *formField) appendJSON(dst []byte) []byte {
	brackets := "{}"
	switch {
	case f.isText:
		dst, _ = jsontext.AppendQuote(dst, f.text) // Form has checked the UTF-8.
		return dst
	case f.isList && !f.isArray && len(f.children) == 1:
		return f.children[0].appendJSON(dst)
	case f.isList:
		brackets = "[]"
	}
	dst = append(dst, brackets[0])
	for i, child := range f.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if !f.isList {
			dst, _ = jsontext.AppendQuote(dst, child.name)
			dst = append(dst, ':')
		}
		dst = child.appendJSON(dst)
	}
	return append(dst, brackets[1])
}
