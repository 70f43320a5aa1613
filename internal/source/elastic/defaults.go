package elasticsource

import (
	"encoding/json"
	"net/url"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
)

// maxDefault is the longest value that a URL may put into every action.
const maxDefault = 512

// field is a member of an action's metadata.
type field struct {
	key   string
	value []byte // JSON
}

// defaults are what a request's URL says about all its actions. They go into
// each action, because actions of many requests travel on together.
type defaults []field

func readDefaults(index string, query url.Values) (defaults, error) {
	var d defaults
	for _, given := range [...][2]string{{"_index", index}, {"pipeline", query.Get("pipeline")}, {"routing", query.Get("routing")}} {
		key, text := given[0], given[1]
		if len(text) > maxDefault {
			return nil, fault.New(fault.Invalid, "the URL's %s has %d bytes, and the limit is %d", key, len(text), maxDefault)
		}
		if text != "" {
			d = append(d, field{key, quote(text)})
		}
	}
	for _, key := range [...]string{"require_alias", "require_data_stream"} {
		if query.Has(key) && query.Get(key) != "false" {
			d = append(d, field{key, []byte("true")})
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
	var (
		n          names
		overridden uint
		typed      bool
	)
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
	if !typed && overridden == 1<<len(d)-1 {
		return dst, n
	}
	dst = append(append(append(dst, `{"`...), a.Verb...), `":{`...)
	for key, value := range a.Fields() {
		if string(key) != "_type" && string(value) != "null" {
			dst = appendField(dst, key, value)
		}
	}
	for i, f := range d {
		if overridden&(1<<i) == 0 {
			if dst = appendField(dst, f.key, f.value); f.key == "_index" {
				n.index = f.value
			}
		}
	}
	return append(dst, "}}"...), n
}

// appendField adds to an open object. The key needs no escapes, being one that servers know.
func appendField[K string | []byte](dst []byte, key K, value []byte) []byte {
	if last := dst[len(dst)-1]; last != '{' {
		dst = append(dst, ',')
	}
	return append(append(append(append(dst, '"'), key...), `":`...), value...)
}
