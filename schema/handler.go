package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"github.com/bulkhub/bulkhub/internal/base/redact"
)

// ParseDelivery returns the queue of a handler that sends to url: format
// jsonarray with one item a request, which is the bare event. keys is a JSON
// object of delivery keys, or empty; ${…} in it is plain text. Unless it is
// trusted, no key may use the daemon's files or AWS identity. The error is
// Problems.
func ParseDelivery(id, url string, keys json.RawMessage, trusted bool) (Queue, error) {
	d := newDecoderIn("", verbatim)
	q := d.delivery(keys)
	q.ID, q.URLs = id, Strings{url}
	if err := CheckID(id); err != nil {
		d.report("", "%v", err)
	}
	if err := CheckURL(url); err != nil {
		d.report("", "the destination %v", err)
	}
	if !trusted {
		d.refuseLocalKeys(&q)
	}
	q.Format = JSONArray
	d.finishQueue(&q, "")
	if err := d.err(); err != nil {
		return Queue{}, err
	}
	return q, nil
}

// queueDefaults holds single values only, so its copies share nothing.
var queueDefaults = sync.OnceValue(func() Queue { return *withDefaults[Queue](rules().queue) })

// delivery returns as much of a queue as can be read from keys.
func (d *decoder) delivery(keys json.RawMessage) Queue {
	q := queueDefaults()
	if len(bytes.TrimSpace(keys)) == 0 {
		return q
	}
	var object map[string]any
	stream := json.NewDecoder(bytes.NewReader(keys))
	stream.UseNumber()
	if !json.Valid(keys) || stream.Decode(&object) != nil {
		d.report("", "the settings must be a JSON object")
		return q
	}
	d.object(treeOf(object), reflect.ValueOf(&q).Elem(), rules().handler, "")
	return q
}

func (d *decoder) refuseLocalKeys(q *Queue) {
	const advice = "so it can be set only in the configuration file"
	v := reflect.ValueOf(q).Elem()
	for _, name := range pathKeys() {
		if !fieldFor(v, name).IsZero() {
			d.report(name, "names one of the daemon's files, %s", advice)
		}
	}
	if q.AWSSigV4 != "" && q.Username == "" {
		d.report("aws_sigv4", "without username it uses the daemon's AWS identity, %s", advice)
	}
}

// pathKeys lists the delivery keys that name a file or a folder.
var pathKeys = sync.OnceValue(func() []string {
	keys := rules().handler.keys
	return slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(name string) bool { return !keys[name].isPath })
})

// treeOf turns decoded JSON into the tree that the decoder walks.
func treeOf(value any) *yaml.Node {
	switch value := value.(type) {
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	case map[string]any:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			n.Content = append(n.Content, treeOf(name), treeOf(value[name]))
		}
		return n
	case []any:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		for _, element := range value {
			n.Content = append(n.Content, treeOf(element))
		}
		return n
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: fmt.Sprint(value)}
	}
}

// handlerConfig converts a handler's settings to JSON.
func (d *decoder) handlerConfig(n *yaml.Node, key string) json.RawMessage {
	if isNull(n) {
		return nil
	}
	entries, _ := d.entries(n, key)
	return marshal(d.jsonMembers(entries, key, "script"))
}

// jsonMembers leaves references alone in the key named literal, if there is one.
func (d *decoder) jsonMembers(entries []entry, key, literal string) map[string]json.RawMessage {
	object := map[string]json.RawMessage{}
	for _, e := range entries {
		at := join(key, printable(e.name))
		d.lines[at] = e.line
		d.checkComment(e.value, at, redact.Sensitive(e.name))
		if literal != "" && e.name == literal && e.value.ShortTag() == "!!str" {
			object[e.name] = marshal(e.value.Value)
		} else {
			object[e.name] = d.jsonValue(e.value, at)
		}
	}
	return object
}

func (d *decoder) jsonValue(n *yaml.Node, key string) json.RawMessage {
	switch n.Kind {
	case yaml.MappingNode:
		entries, _ := d.entries(n, key)
		return marshal(d.jsonMembers(entries, key, ""))
	case yaml.SequenceNode:
		list := make([]json.RawMessage, len(n.Content))
		for i, child := range n.Content {
			d.lines[item(key, i)] = child.Line
			list[i] = d.jsonValue(target(child), item(key, i))
		}
		return marshal(list)
	}
	text, _ := d.text(n, key)
	if strings.HasSuffix(key, ".config.callback") || strings.HasSuffix(key, ".config.url") {
		d.checkURL(text, key)
	}
	tag := n.ShortTag()
	switch {
	case tag == "!!null":
		return marshal(nil)
	case tag == "!!bool":
		return marshal(strings.EqualFold(text, "true"))
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(text)):
		return json.RawMessage(text)
	}
	// This includes 0123 and 0x1F, whose spelling a number would lose.
	return marshal(text)
}

// anchorPaths makes the paths among a handler's settings absolute, as the
// handler does not know where the file is.
func (d *decoder) anchorPaths(h *Handler) {
	var object map[string]json.RawMessage
	if json.Unmarshal(h.Config, &object) != nil {
		return
	}
	for _, name := range pathKeys() {
		// To a program's own handler, "path" may mean anything.
		if name == "path" && h.Name != "pass-through" && h.Name != "hubot-say" {
			continue
		}
		var path string
		if json.Unmarshal(object[name], &path) == nil && path != "" {
			object[name] = marshal(d.absolute(path))
		}
	}
	h.Config = marshal(object)
}

// marshal is given only text, booleans and valid JSON, which always encode.
func marshal(value any) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}
