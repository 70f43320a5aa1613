// Package indexing applies a bulk queue's Elasticsearch keys to an item: which index it goes to, under which _id and
// with which verb, and whether it may. The write path and the sink both use it, so they agree. It knows no HTTP.
package indexing

import (
	"bytes"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/glob"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexname"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Rules are the compiled keys of one bulk queue. They are safe for concurrent use.
type Rules struct {
	queue      string
	documents  bool                // The queue takes plain documents as well as actions.
	template   *indexname.Template // nil without `index`
	urlIndices [][]byte            // the index in each of the queue's URLs that has one
	timeField  field.Path
	idField    field.Path
	takesOutID bool // id_field is _id, which a document may not hold
	eventIDs   bool

	documentVerb split.Verb
	replacesVerb bool

	allowed glob.Set // nil without `indices`
}

// Compile returns the rules of a bulk queue whose defaults are filled in. For any other queue it returns nil, on
// which ID, Restricts, Allow and OverridesIndex may be called too.
func Compile(q *schema.Queue) (*Rules, error) {
	if !q.Bulk() {
		return nil, nil
	}
	r := &Rules{queue: q.ID, allowed: glob.NewSet(q.Indices), urlIndices: indicesIn(q.URLs)}
	if q.Format != schema.Elasticsearch {
		return r, nil
	}
	r.documents, r.eventIDs, r.replacesVerb = true, q.DocumentID == schema.AutoID, q.Action != ""
	r.documentVerb = split.Create
	if q.Action == string(split.Index) || q.Action == "" && q.IDField != "" {
		r.documentVerb = split.Index
	}
	if err := r.parseKeys(q); err != nil {
		return nil, fault.New(fault.Invalid, "the queue %s: %v", q.ID, err)
	}
	r.takesOutID = !r.idField.IsZero() && r.idField.Name(0) == "_id"
	return r, nil
}

func (r *Rules) parseKeys(q *schema.Queue) (err error) {
	if q.Index != "" {
		r.template, err = indexname.Parse(q.Index)
	}
	if err == nil && q.TimeField != "" {
		r.timeField, err = field.Parse(q.TimeField)
	}
	if err == nil && q.IDField != "" {
		r.idField, err = field.Parse(q.IDField)
	}
	return err
}

// indicesIn returns the last segment, before any /_bulk, of each URL that has one.
func indicesIn(urls []string) (indices [][]byte) {
	for _, text := range urls {
		u, err := url.Parse(text)
		if err != nil {
			continue // The sender reports it.
		}
		_, last := path.Split(strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/_bulk"))
		if name, _ := url.PathUnescape(last); name != "" {
			indices = append(indices, []byte(name))
		}
	}
	return indices
}

// URLIndex returns the index that the queue's first URL names, if any.
func (r *Rules) URLIndex() string {
	if len(r.urlIndices) == 0 {
		return ""
	}
	return string(r.urlIndices[0])
}

// ID returns the _id that the publisher gave an item, in its action or in the queue's id_field, or nil. It is the
// item's key for partitioning and for order, and wins over the queue's `key`. It may point into the item.
func (r *Rules) ID(it *queue.Item) []byte {
	document := it.Data
	if it.Kind == queue.Action {
		var line []byte
		line, document, _ = bytes.Cut(it.Data, newline)
		if bytes.Contains(line, []byte(`"_id"`)) || bytes.IndexByte(line, '\\') >= 0 {
			if action, err := split.ParseAction(line); err == nil && len(action.ID) > 0 {
				return action.ID
			}
		}
	}
	if r == nil || r.idField.IsZero() {
		return nil
	}
	id, _ := r.fieldID(document) // An item with a bad id is never sent, so it needs no order.
	return id
}

var newline = []byte("\n")

func (r *Rules) fieldID(document []byte) ([]byte, error) {
	const longest = 512
	value := r.idField.Get(document)
	if kind := value.Kind(); kind == field.Object || kind == field.Array {
		return nil, fmt.Errorf("the id_field [%s] holds an object or an array, and an _id is text or a number", r.idField)
	}
	id := value.Text()
	switch {
	case len(id) > longest:
		return nil, fmt.Errorf("the id_field [%s] is longer than the %d bytes that an _id may have", r.idField, longest)
	case len(id) == 0:
		return nil, nil
	}
	return id, nil
}

// Restricts reports whether Allow can refuse anything.
func (r *Rules) Restricts() bool { return r != nil && r.allowed != nil }

// Allow returns an error with the code fault.Forbidden if the queue's `indices` refuse an item. The item must be
// as it will be stored: shaped, and with its arrival time. An item that could not be sent for another reason passes,
// and becomes a dead letter.
func (r *Rules) Allow(it *queue.Item) error {
	if !r.Restricts() {
		return nil
	}
	if _, err := r.NewResolver().Resolve(it); fault.Is(err, fault.Forbidden) {
		return err
	}
	return nil
}

// allow applies `indices` to an action.
func (r *Rules) allow(a *Action) error {
	if a.Pipeline != nil {
		return fault.New(fault.Forbidden, "the queue %s has `indices`, so it refuses a publisher's pipeline, which could "+
			"change the index; name the pipeline in the queue's url, or as the index's default_pipeline", r.queue)
	}
	names := [][]byte{a.Index}
	if a.Index == nil {
		names = r.urlIndices
	}
	for _, name := range names {
		if !r.allowed.Matches(indexname.FixedText(string(name))) {
			return fault.New(fault.Forbidden,
				"the queue %s may not write to the index [%.255s]; use one that its `indices` allow", r.queue, name)
		}
	}
	return nil
}

// OverridesIndex reports whether the queue has an `index`, which wins over an action's own behind an endpoint.
func (r *Rules) OverridesIndex() bool { return r != nil && r.template != nil }

// AppendWithoutIndex appends the data of an item of kind Action, less its _index.
func AppendWithoutIndex(dst, data []byte) []byte {
	action, err := split.ParseAction(data)
	if err != nil || action.Index == nil {
		return append(dst, data...)
	}
	dst = OpenAction(dst, action.Verb)
	for key, value := range action.Fields() {
		if string(key) != "_index" && string(value) != "null" {
			dst = append(AppendKey(dst, key), value...)
		}
	}
	dst = append(dst, "}}"...)
	if action.Verb == split.Delete {
		return dst
	}
	return append(append(dst, '\n'), action.Source...)
}

// OpenAction appends the start of an action line, up to its first key.
func OpenAction(dst []byte, verb split.Verb) []byte {
	dst = append(dst, `{"`...)
	dst = append(dst, verb...)
	return append(dst, `":{`...)
}

// AppendKey adds a key and its colon to an open action line. The key needs no escapes, being one that servers know.
func AppendKey[K string | []byte](dst []byte, key K) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	dst = append(dst, '"')
	dst = append(dst, key...)
	return append(dst, `":`...)
}
