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

// WriteBody implements Format.
func (l *layout) WriteBody(body *Body, items []queue.Item, maxBytes int) (taken int, misfit string) {
	body.Text = append(body.Text, l.head...)
	for i := range items {
		data, misfit := l.bytesOf(&items[i])
		if i == 0 && misfit != "" {
			return l.countMisfits(items, misfit), misfit
		}
		between, end := l.between, l.endOf(data)
		if i == 0 {
			between = ""
		} else if misfit != "" || l.single || body.Len()+len(between)+len(data)+len(end)+len(l.tail) > maxBytes {
			break
		}
		body.Text = append(body.Text, between...)
		body.Add(data)
		body.Text = append(body.Text, end...)
		taken++
	}
	body.Text = append(body.Text, l.tail...)
	return taken, ""
}

func (l *layout) countMisfits(items []queue.Item, reason string) int {
	for i := range items {
		if _, misfit := l.bytesOf(&items[i]); misfit != reason {
			return i
		}
	}
	return len(items)
}

// bytesOf returns what is sent for an item, or says why it does not fit the format.
func (l *layout) bytesOf(item *queue.Item) (data []byte, misfit string) {
	switch {
	case l.kind == bytesBody || l.kind == csvBody || item.Kind == queue.JSON:
		return item.Data, ""
	case item.Kind != queue.Action:
		return JSONLine(item.Data)
	case l.kind == jsonBody:
		return nil, "a _bulk action cannot be sent with format: jsonarray"
	}
	return item.Data, ""
}

// endOf returns what follows an item's bytes.
func (l *layout) endOf(data []byte) string {
	if l.kind == linesBody || l.kind == csvBody && !bytes.HasSuffix(data, []byte("\n")) {
		return "\n"
	}
	return ""
}
