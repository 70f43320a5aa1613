package elasticsource

import (
	"encoding/json"
	"net/url"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
)

// maxDefault is the longest value that a URL may put into every action.
const maxDefault = 512

// member is a key of an action's metadata, with its value.
type member struct {
	key   string
	value []byte // JSON
}

// defaults are what a request's URL says about all its actions. They go into
// each action, because actions of many requests travel on together.
type defaults []member

func readDefaults(index string, query url.Values) (defaults, error) {
	var d defaults
	for _, given := range [...]struct{ key, text string }{
		{"_index", index}, {"pipeline", query.Get("pipeline")}, {"routing", query.Get("routing")},
	} {
		key, text := given.key, given.text
		if len(text) > maxDefault {
			return nil, fault.New(fault.Invalid, "the URL's %s has %d bytes, and the limit is %d", key, len(text), maxDefault)
		}
		if text != "" {
			d = append(d, member{key, quote(text)})
		}
	}
	for _, key := range [...]string{"require_alias", "require_data_stream"} {
		if query.Has(key) && query.Get(key) != "false" {
			d = append(d, member{key, []byte("true")})
		}
	}
	return d, nil
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return quoted
}

// names holds an action's _index and _id as JSON, or nil.
type names struct{ index, id []byte }

// apply appends the line that replaces the action's own, which is nothing if
// that can stay: it has no _type, and overrides every default.
func (d defaults) apply(dst []byte, a *split.Action) ([]byte, names) {
	n, overridden, typed := d.inspect(a)
	if !typed && overridden == 1<<len(d)-1 {
		return dst, n
	}
	dst = indexing.OpenAction(dst, a.Verb)
	for key, value := range a.Fields() {
		if string(key) != "_type" && string(value) != "null" {
			dst = append(indexing.AppendKey(dst, key), value...)
		}
	}
	for i, m := range d {
		if overridden&(1<<i) != 0 {
			continue
		}
		dst = append(indexing.AppendKey(dst, m.key), m.value...)
		if m.key == "_index" {
			n.index = m.value
		}
	}
	return append(dst, "}}"...), n
}

// inspect returns an action's own names, a bit for each default that it overrides, and whether it has a _type.
func (d defaults) inspect(a *split.Action) (n names, overridden uint, typed bool) {
	for key, value := range a.Fields() {
		typed = typed || string(key) == "_type"
		if string(value) == "null" {
			continue
		}
		switch string(key) {
		case "_index":
			n.index = value
		case "_id":
			n.id = value
		case "_routing":
			key = key[1:]
		}
		for i := range d {
			if d[i].key == string(key) {
				overridden |= 1 << i
			}
		}
	}
	return n, overridden, typed
}
