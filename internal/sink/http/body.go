package httpsink

import (
	"bytes"
	"cmp"
	"encoding/json"
	"hash/maphash"
	"math"
	"mime"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// bodyKind is a format, with the URL and the Content-Type taken into account.
type bodyKind uint8

const (
	linesBody     bodyKind = iota // ndjson
	jsonBody                      // jsonarray
	bytesBody                     // custom
	csvBody                       // custom, as text/csv
	actionsBody                   // _bulk, from the publisher's actions
	documentsBody                 // _bulk, from documents or actions
)

// layout is how a queue writes items into a body.
type layout struct {
	kind                bodyKind
	header              http.Header
	head, between, tail string
	maxBytes            int
	index               string // the template, escaped for a JSON string
	autoID              bool
}

func newLayout(q *schema.Queue, configuredType string) layout {
	l := layout{head: q.Preamble, tail: q.Postamble, maxBytes: cmp.Or(int(q.MaxBytes), math.MaxInt)}
	contentType := "application/x-ndjson"
	switch {
	case q.TakesActions():
		l.kind = actionsBody
	case q.Format == schema.Elasticsearch:
		quoted, _ := json.Marshal(q.Index) // A string always encodes.
		l.kind, l.index, l.autoID = documentsBody, string(quoted[1:len(quoted)-1]), q.DocumentID == schema.AutoID
	case q.Format == schema.JSONArray:
		l.kind, contentType = jsonBody, "application/json"
		if q.MaxItems != 1 {
			l.head, l.between, l.tail = l.head+"[", ",", "]"+l.tail
		} else {
			l.maxBytes = 0 // A bare item goes alone.
		}
	case q.Format == schema.Custom:
		l.kind, l.between, contentType = bytesBody, q.Separator, "application/octet-stream"
		if mediaType, _, _ := mime.ParseMediaType(configuredType); mediaType == "text/csv" {
			l.kind = csvBody
		}
	}
	l.header = http.Header{"Content-Type": {contentType}}
	return l
}

// appendBody appends a body of the first items, and says how many it took: at
// least one. If the first cannot be sent in this format it returns the reason
// instead, and how many in a row that reason holds for.
func (l *layout) appendBody(dst []byte, items []queue.Item) (_ []byte, taken int, misfit string) {
	w := bodyWriter{layout: l}
	defer w.done()
	dst = append(dst, l.head...)
	for i := range items {
		before := len(dst)
		if i > 0 && l.between != "" {
			dst = append(dst, l.between...)
		}
		dst, misfit = w.appendItem(dst, &items[i])
		if i == 0 && misfit != "" {
			return dst, w.countMisfits(dst, items, misfit), misfit
		}
		if i > 0 && (misfit != "" || w.repeated || len(dst)+len(l.tail) > l.maxBytes) {
			dst = dst[:before]
			break
		}
		taken++
	}
	return append(dst, l.tail...), taken, ""
}

// bodyWriter is the state of one body.
type bodyWriter struct {
	*layout
	// create opens the action line of a document that arrived in the hour from hourStart.
	create, indexField []byte
	hourStart          int64
	// ids holds a hash of each _id so far. A collision only ends a batch early.
	ids      map[uint64]struct{}
	repeated bool
}

var (
	idSets = sync.Pool{New: func() any { return map[uint64]struct{}{} }}
	idSeed = maphash.MakeSeed()
)

func (w *bodyWriter) done() {
	if w.ids != nil {
		clear(w.ids)
		idSets.Put(w.ids)
	}
}

func (w *bodyWriter) countMisfits(scratch []byte, items []queue.Item, reason string) int {
	for i := range items {
		if _, misfit := w.appendItem(scratch, &items[i]); misfit != reason {
			return i
		}
	}
	return len(items)
}

// appendItem appends the item, or says why it does not fit the format.
func (w *bodyWriter) appendItem(dst []byte, it *queue.Item) (_ []byte, misfit string) {
	data := it.Data
	switch {
	case w.kind == bytesBody:
		return append(dst, data...), ""
	case w.kind == csvBody:
		if dst = append(dst, data...); !bytes.HasSuffix(data, []byte("\n")) {
			dst = append(dst, '\n')
		}
		return dst, ""
	case it.Kind == queue.Action && w.kind == jsonBody:
		return dst, "a _bulk action cannot be sent with format: jsonarray"
	case it.Kind == queue.Action && w.kind != linesBody:
		return w.appendAction(dst, it)
	case w.kind == actionsBody:
		return dst, "the item has no _bulk action line, which this queue needs; documents alone need format: elasticsearch"
	case it.Kind != queue.JSON && it.Kind != queue.Action:
		data = bytes.Trim(data, " \t\r\n")
		if bytes.ContainsAny(data, "\r\n") || !utf8.Valid(data) || !json.Valid(data) {
			return dst, "the item is not one line of JSON, so only format: custom can send it"
		}
	}
	switch w.kind {
	case jsonBody:
		return append(dst, data...), ""
	case documentsBody:
		if len(data) == 0 || data[0] != '{' {
			return dst, "the item is not a JSON object, which format: elasticsearch needs"
		}
		w.setHour(it.Time)
		if dst = append(dst, w.create...); w.autoID {
			dst = append(it.ID.Append(dst), '"')
		}
		dst = append(dst, "}}\n"...)
	}
	return append(append(dst, data...), '\n'), ""
}

// setHour prepares what the action lines of one hour's arrivals have in common.
func (w *bodyWriter) setHour(arrival int64) {
	const hour = int64(time.Hour)
	if w.create != nil && (w.index == "" || uint64(arrival-w.hourStart) < uint64(hour)) {
		return
	}
	const opening = `{"create":{`
	w.hourStart = arrival - arrival%hour
	w.create = append(w.create[:0], opening...)
	if w.index != "" {
		w.create = appendDated(append(w.create, `"_index":"`...), w.index, time.Unix(0, arrival).UTC())
		w.create = append(w.create, '"')
		w.indexField = w.create[len(opening):]
		if w.autoID {
			w.create = append(w.create, ',')
		}
	}
	if w.autoID {
		w.create = append(w.create, `"_id":"`...)
	}
}

var dateLayouts = map[byte]string{'Y': "2006", 'm': "01", 'd': "02", 'H': "15"}

func appendDated(dst []byte, template string, t time.Time) []byte {
	for {
		text, rest, found := strings.Cut(template, "%")
		if dst = append(dst, text...); !found {
			return dst
		}
		if rest != "" && dateLayouts[rest[0]] != "" {
			dst, template = t.AppendFormat(dst, dateLayouts[rest[0]]), rest[1:]
		} else {
			dst, template = append(dst, '%'), rest
		}
	}
}

// appendAction appends a publisher's action, with the queue's index and the
// event's id if it has none of its own, and notes whether its _id is a repeat.
func (w *bodyWriter) appendAction(dst []byte, it *queue.Item) (_ []byte, misfit string) {
	a, err := split.ParseAction(it.Data)
	if err != nil {
		return dst, err.Error()
	}
	if a.ID != nil {
		if w.ids == nil {
			w.ids = idSets.Get().(map[uint64]struct{})
		}
		known := len(w.ids)
		w.ids[maphash.Bytes(idSeed, a.ID)] = struct{}{}
		w.repeated = len(w.ids) == known
	}
	addIndex, addID := a.Index == nil && w.index != "", a.ID == nil && w.autoID
	if !addIndex && !addID {
		return append(append(dst, it.Data...), '\n'), ""
	}
	dst = append(append(append(dst, `{"`...), a.Verb...), `":{`...)
	for key, value := range a.Fields() {
		if string(value) != "null" { // A null _id beside the new one would be a duplicate key.
			dst = append(append(append(dst, '"'), key...), `":`...)
			dst = append(append(dst, value...), ',')
		}
	}
	if addIndex {
		w.setHour(it.Time)
		dst = append(append(dst, w.indexField...), ',')
	}
	if addID {
		dst = append(it.ID.Append(append(dst, `"_id":"`...)), `",`...)
	}
	if dst = append(dst[:len(dst)-1], "}}\n"...); a.Verb != split.Delete {
		dst = append(append(dst, a.Source...), '\n')
	}
	return dst, ""
}
