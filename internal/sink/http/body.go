package httpsink

import (
	"bytes"
	"mime"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// bodyKind is a format, with the Content-Type taken into account.
type bodyKind uint8

const (
	linesBody bodyKind = iota // ndjson
	jsonBody                  // jsonarray
	bytesBody                 // custom
	csvBody                   // custom, as text/csv
)

// layout is the Format of a destination that answers for a whole request: ndjson, jsonarray or custom.
type layout struct {
	kind                bodyKind
	contentType         string
	head, between, tail string
	single              bool // Each item is sent alone, with no array around it.
}

func newLayout(q *schema.Queue, configuredType string) *layout {
	l := &layout{head: q.Preamble, tail: q.Postamble, contentType: "application/x-ndjson"}
	switch q.Format {
	case schema.JSONArray:
		l.kind, l.contentType, l.single = jsonBody, "application/json", q.MaxItems == 1
		if !l.single {
			l.head, l.between, l.tail = l.head+"[", ",", "]"+l.tail
		}
	case schema.Custom:
		l.kind, l.between, l.contentType = bytesBody, q.Separator, "application/octet-stream"
		if mediaType, _, _ := mime.ParseMediaType(configuredType); mediaType == "text/csv" {
			l.kind = csvBody
		}
	}
	return l
}

// ContentType implements Format.
func (l *layout) ContentType() string { return l.contentType }

// AppendBody implements Format.
func (l *layout) AppendBody(dst []byte, items []queue.Item, maxBytes int) (_ []byte, taken int, misfit string) {
	dst = append(dst, l.head...)
	for i := range items {
		before := len(dst)
		if i > 0 && l.between != "" {
			dst = append(dst, l.between...)
		}
		dst, misfit = l.appendItem(dst, &items[i])
		if i == 0 && misfit != "" {
			return dst, l.countMisfits(dst, items, misfit), misfit
		}
		if i > 0 && (misfit != "" || l.single || len(dst)+len(l.tail) > maxBytes) {
			dst = dst[:before]
			break
		}
		taken++
	}
	return append(dst, l.tail...), taken, ""
}

func (l *layout) countMisfits(scratch []byte, items []queue.Item, reason string) int {
	for i := range items {
		if _, misfit := l.appendItem(scratch, &items[i]); misfit != reason {
			return i
		}
	}
	return len(items)
}

// appendItem appends the item, or says why it does not fit the format.
func (l *layout) appendItem(dst []byte, it *queue.Item) (_ []byte, misfit string) {
	data := it.Data
	switch {
	case l.kind == bytesBody:
		return append(dst, data...), ""
	case l.kind == csvBody:
		dst = append(dst, data...)
		if !bytes.HasSuffix(data, []byte("\n")) {
			dst = append(dst, '\n')
		}
		return dst, ""
	case it.Kind == queue.Action && l.kind == jsonBody:
		return dst, "a _bulk action cannot be sent with format: jsonarray"
	case it.Kind != queue.JSON && it.Kind != queue.Action:
		data, misfit = JSONLine(data)
		if misfit != "" {
			return dst, misfit
		}
	}
	dst = append(dst, data...)
	if l.kind == linesBody {
		dst = append(dst, '\n')
	}
	return dst, ""
}
