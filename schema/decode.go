package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"gopkg.in/yaml.v3"
)

// decoder walks a YAML tree, the JSON Schema and a Go value side by side. It
// goes on after a mistake, so that one run finds them all.
type decoder struct {
	file       string
	dir        string // what relative paths start from
	references references

	source   []string // the file's lines
	bareTags map[position]bool
	lines    lineIndex
	included map[string]string // the content of each ${file:…}
	// unknown holds the keys whose value is wrong or unresolved. No rule
	// between keys is applied to them: it would only add noise.
	unknown  map[string]bool
	problems Problems
	notices  Problems
}

func newDecoder(file string, refs references) *decoder {
	d := newDecoderIn(absolute(filepath.Dir(file)), refs)
	d.file = file
	return d
}

// newDecoderIn returns a decoder for text that comes from no file. An empty dir is the working directory.
func newDecoderIn(dir string, refs references) *decoder {
	return &decoder{
		dir: dir, references: refs, lines: lineIndex{}, included: map[string]string{}, unknown: map[string]bool{},
	}
}

func (d *decoder) report(key, format string, args ...any) {
	d.unknown[key] = true
	d.reportAt(d.lines.of(key), key, format, args...)
}

func (d *decoder) reportAt(line int, key, format string, args ...any) {
	d.problems = append(d.problems, Problem{d.file, line, key, fmt.Sprintf(format, args...)})
}

// notice records something that is allowed, but may not be what was meant.
func (d *decoder) notice(key, format string, args ...any) {
	d.notices = append(d.notices, Problem{d.file, d.lines.of(key), key, fmt.Sprintf(format, args...)})
}

func (d *decoder) err() error {
	if len(d.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(d.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return d.problems
}

// decode stores n in v, which already holds its default, and reports whether n
// held anything: a null or empty text is the same as no key.
func (d *decoder) decode(n *yaml.Node, v reflect.Value, r *rule, key string) bool {
	switch p := v.Addr().Interface().(type) {
	case *http.Header:
		*p = d.headers(n, key)
		return true
	case *json.RawMessage:
		*p = d.handlerConfig(n, key)
		return true
	case *Constants:
		*p = d.constants(n, key)
		return true
	case *Strings:
		return d.oneOrMore(n, v, r, key)
	case **bool:
		value := reflect.New(v.Type().Elem())
		given := d.scalar(n, value.Elem(), r, key)
		if given {
			v.Set(value)
		}
		return given
	case *netip.Prefix:
		return d.scalar(n, v, r, key)
	case *Handler:
		d.object(n, v, r, key)
		d.anchorPaths(p)
		return true
	}
	switch v.Kind() {
	case reflect.Pointer:
		// An empty section is on, so that an empty verify: is a mistake and not an open door.
		v.Set(reflect.New(v.Type().Elem()))
		setDefaults(v.Elem(), r)
		d.object(n, v.Elem(), r, key)
	case reflect.Struct:
		d.object(n, v, r, key)
	case reflect.Map:
		d.dictionary(n, v, r, key)
	case reflect.Slice:
		return d.list(n, v, r, key)
	default:
		return d.scalar(n, v, r, key)
	}
	return true
}

func (d *decoder) object(n *yaml.Node, v reflect.Value, r *rule, key string) {
	entries, ok := d.entries(n, key)
	if !ok {
		return
	}
	missing := slices.Clone(r.required)
	for _, e := range entries {
		name := e.name
		if sub := r.keys[name]; sub == nil {
			// A misspelt key is one mistake, not also a missing key.
			name = d.unknownKey(e, n, r, key)
		} else {
			at := join(key, name)
			d.lines[at] = e.line
			if !d.decode(e.value, fieldFor(v, name), sub, at) {
				continue
			}
		}
		missing = slices.DeleteFunc(missing, func(m string) bool { return m == name })
	}
	for _, name := range missing {
		d.report(join(key, name), "is required")
	}
}

// unknownKey reports e, and returns the key that was probably meant.
func (d *decoder) unknownKey(e entry, parent *yaml.Node, r *rule, key string) string {
	if lacksValue(parent, e.value) {
		// Not named: it may be the end of a password that holds a comma.
		d.reportAt(e.line, key, "%s", noValue)
		return ""
	}
	name := printable(e.name)
	at := join(key, name)
	if rules().queue.keys[name] != nil && r.keys["retry"] != nil {
		d.reportAt(e.line, at, "cannot be set here, only on an entry of queues")
		return ""
	}
	meant := nearest(name, r.keys)
	if meant == "" {
		hint := ""
		if key == "" && r == rules().config && rules().queue.keys[name] != nil {
			hint = "; it belongs in an entry of queues"
		}
		d.reportAt(e.line, at, "unknown key%s", hint)
		return ""
	}
	d.unknown[join(key, meant)] = true
	d.reportAt(e.line, at, "unknown key; did you mean %s?", meant)
	return meant
}

func (d *decoder) dictionary(n *yaml.Node, v reflect.Value, r *rule, key string) {
	entries, _ := d.entries(n, key)
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range entries {
		if err := r.name.check(e.name, nil); err != nil {
			d.reportAt(e.line, join(key, printable(e.name)), "the name %v", err)
			continue
		}
		at, value := join(key, e.name), reflect.New(v.Type().Elem()).Elem()
		d.lines[at] = e.line
		setDefaults(value, r.elem)
		d.decode(e.value, value, r.elem, at)
		v.SetMapIndex(reflect.ValueOf(e.name), value)
	}
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, r *rule, key string) bool {
	switch {
	case isNull(n):
		return false
	case n.Kind != yaml.SequenceNode:
		d.report(key, `must be a list: [a, b], or lines that start with "- "`)
	case len(n.Content) < r.minItems:
		d.report(key, "must list at least %d", r.minItems)
	case len(n.Content) > 0:
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, child := range n.Content {
			at := item(key, i)
			d.lines[at] = child.Line
			setDefaults(v.Index(i), r.elem)
			if !d.decode(target(child), v.Index(i), r.elem, at) {
				d.report(at, "is empty")
			}
			if d.unknown[at] {
				d.unknown[key] = true
			}
		}
	}
	return true
}

// oneOrMore reads a list, or a single value as a list of one.
func (d *decoder) oneOrMore(n *yaml.Node, v reflect.Value, r *rule, key string) bool {
	if n.Kind == yaml.SequenceNode {
		return d.list(n, v, r, key)
	}
	var text string
	given := d.scalar(n, reflect.ValueOf(&text).Elem(), r.elem, key)
	if given {
		v.Set(reflect.ValueOf(Strings{text}))
	}
	return given
}

func (d *decoder) constants(n *yaml.Node, key string) Constants {
	d.checkKeysHaveValues(n, key)
	entries, _ := d.entries(n, key)
	if len(entries) == 0 {
		return nil
	}
	return d.jsonMembers(entries, key, "")
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, r *rule, key string) bool {
	if v.Kind() == reflect.String {
		d.checkComment(n, key, r.secret)
	}
	text, known := d.text(n, key)
	if known && r.isURL {
		d.checkURL(text, key)
	}
	if known && r.secret {
		d.checkSpaceAround(text, key)
	}
	switch {
	case !known || d.unknown[key] && r.isURL:
		if v.Kind() == reflect.String {
			v.SetString(text)
		}
	case text == "":
		d.checkEmpty(n, v.Kind(), r, key)
		return d.unknown[key] // A value that was reported is not also missing.
	default:
		if r.isPath {
			text = d.absolute(text)
		}
		if err := setScalar(v, text, r); err != nil {
			d.report(key, "%v", err)
		}
	}
	return true
}

// checkEmpty reports a reference that came out empty, where that would quietly switch a token off or move the data.
func (d *decoder) checkEmpty(n *yaml.Node, kind reflect.Kind, r *rule, key string) {
	isReference := !isNull(n) && n.Value != ""
	if isReference && (r.secret || r.fallback != "" || kind != reflect.String) {
		d.report(key, "its reference is empty; give it a value, or remove the key")
	}
}

// text returns a single value with its references expanded, and whether it is known.
func (d *decoder) text(n *yaml.Node, key string) (string, bool) {
	switch {
	case n.Kind != yaml.ScalarNode:
		d.report(key, "must be a single value; put text that starts with [ or { in quotes")
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, n.ShortTag()),
		d.bareTags[position{n.Line, n.Column}],
		n.Anchor != "" && n.Value == "" && isNull(n):
		d.report(key, "YAML does not read this as text; put a value that starts with ! or & in quotes")
	case isNull(n):
		return "", true
	default:
		return d.expand(n.Value, key)
	}
	return "", false
}

var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null"}

// setDefaults gives v, and the structs within it, the JSON Schema's defaults.
func setDefaults(v reflect.Value, r *rule) {
	if r.fallback != "" {
		if err := setScalar(v, r.fallback, r); err != nil {
			panic("schema: a default " + err.Error())
		}
	}
	if v.Type() == reflect.TypeFor[Queue]() {
		r = rules().queue // A forward also needs the keys that it may not set.
	}
	if v.Kind() == reflect.Struct {
		for name, sub := range r.keys {
			setDefaults(fieldFor(v, name), sub)
		}
	}
}

var fieldCache sync.Map

// fieldFor returns the field of a struct that holds a key.
func fieldFor(v reflect.Value, key string) reflect.Value {
	return v.FieldByIndex(fieldsOf(v.Type())[key])
}

// fieldsOf maps a struct's keys, and those of the structs that it embeds, to their fields.
func fieldsOf(t reflect.Type) map[string][]int {
	if fields, ok := fieldCache.Load(t); ok {
		return fields.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		if name := field.Tag.Get("yaml"); name != "" && name != "-" {
			fields[name] = field.Index
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
