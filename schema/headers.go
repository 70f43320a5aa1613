package schema

import (
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
	"gopkg.in/yaml.v3"

	"github.com/bulkhub/bulkhub/internal/base/redact"
)

// headers reads a map, or a list of "Name: value". It returns nil if there are none.
func (d *decoder) headers(n *yaml.Node, key string) http.Header {
	h := http.Header{}
	switch {
	case n.Kind == yaml.SequenceNode:
		for i, child := range n.Content {
			d.lines[item(key, i)] = child.Line
			d.headerItem(h, target(child), item(key, i))
		}
	case n.Kind == yaml.MappingNode || isNull(n):
		d.headerMap(h, n, key)
	default:
		d.report(key, `must be a list of "Name: value", or a map`)
	}
	if len(h) == 0 {
		return nil
	}
	return h
}

// headerItem reads an item of a list. Without its quotes, "Name: value" is a map.
func (d *decoder) headerItem(h http.Header, n *yaml.Node, key string) {
	if n.Kind == yaml.MappingNode {
		d.headerMap(h, n, key)
		return
	}
	line, known := d.text(n, key)
	if !known {
		return
	}
	name, value, ok := strings.Cut(line, ":")
	if !ok {
		d.report(key, `must be "Name: value"`)
		return
	}
	d.addHeader(h, name, value, key)
}

func (d *decoder) headerMap(h http.Header, n *yaml.Node, key string) {
	entries, _ := d.entries(n, key)
	for _, e := range entries {
		at := join(key, printable(e.name))
		d.lines[at] = e.line
		d.checkComment(e.value, at, redact.Sensitive(e.name))
		value, _ := d.text(e.value, at)
		d.addHeader(h, e.name, value, at)
	}
}

func (d *decoder) addHeader(h http.Header, name, value, key string) {
	value = strings.Trim(value, " \t")
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		d.report(key, "a header's name may hold only letters, digits and marks such as - and _")
	case !httpguts.ValidHeaderFieldValue(value):
		d.report(key, "a header's value may not hold a line break or a control character")
	default:
		h.Add(name, value)
	}
}
