package elasticsink

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/event/split"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/queue"
)

// AppendBody implements httpsink.Format.
func (p *protocol) AppendBody(dst []byte, items []queue.Item, maxBytes int) (_ []byte, taken int, misfit string) {
	w := bodyWriter{protocol: p}
	defer w.done()
	dst = append(dst, p.head...)
	for i := range items {
		before := len(dst)
		dst, misfit = w.appendItem(dst, &items[i])
		if i == 0 && misfit != "" {
			return dst, w.countMisfits(dst, items, misfit), misfit
		}
		if i > 0 && (misfit != "" || w.repeated || len(dst)+len(p.tail) > maxBytes) {
			dst = dst[:before]
			break
		}
		taken++
	}
	return append(dst, p.tail...), taken, ""
}

// appendItem appends the item, or says why it does not fit the format.
func (w *bodyWriter) appendItem(dst []byte, it *queue.Item) (_ []byte, misfit string) {
	data := it.Data
	switch {
	case it.Kind == queue.Action:
		return w.appendAction(dst, it)
	case !w.documents:
		return dst, "the item has no _bulk action line, which this queue needs; documents alone need format: elasticsearch"
	case it.Kind != queue.JSON:
		data, misfit = httpsink.JSONLine(data)
		if misfit != "" {
			return dst, misfit
		}
	}
	if len(data) == 0 || data[0] != '{' {
		return dst, "the item is not a JSON object, which format: elasticsearch needs"
	}
	w.setHour(it.Time)
	dst = append(dst, w.create...)
	if w.autoID {
		dst = append(it.ID.Append(dst), '"')
	}
	dst = append(dst, "}}\n"...)
	return append(append(dst, data...), '\n'), ""
}

// bodyWriter is the state of one body.
type bodyWriter struct {
	*protocol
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
