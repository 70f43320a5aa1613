package inbox

import (
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

// record is a request as the log holds it. Data is the body, and Meta has the
// method, the headers and, as tags, the rest.
type record struct{ queue.Item }

// The positions of the tags, part of the disk format.
const (
	tagSender = iota
	tagPath
	tagQuery
	tagID // only in a record that was moved
)

func newRecord(sender string, r *http.Request, body []byte) record {
	meta := &queue.Meta{Tags: []string{sender, r.URL.EscapedPath(), r.URL.RawQuery}, Method: r.Method, Header: r.Header}
	return record{queue.Item{Meta: meta, Data: body}}
}

func (r record) tag(i int) string {
	if r.Meta == nil || i >= len(r.Meta.Tags) {
		return ""
	}
	return r.Meta.Tags[i]
}

func (r record) sender() string      { return r.tag(tagSender) }
func (r record) header() http.Header { return r.Meta.Header }

// number is the id that users see: one more than the place that the record was first stored at.
func (r record) number() uint64 {
	if moved := r.tag(tagID); moved != "" {
		id, _ := strconv.ParseUint(moved, 10, 64) // Only movable writes it.
		return id
	}
	return r.At.Items + 1
}

// movable returns a copy that keeps its id at any place.
func (r record) movable() record {
	meta := *r.Meta
	meta.Tags = []string{r.sender(), r.tag(tagPath), r.tag(tagQuery), strconv.FormatUint(r.number(), 10)}
	r.Meta = &meta
	return r
}

// blockOf encodes an item that no reader is waiting for.
func blockOf(it queue.Item) *queue.Block {
	block := queue.Encode([]queue.Item{it})[0]
	block.Shed()
	return block
}

// view is how a caller wants records shown.
type view struct {
	masked  bool
	preview int // the most of a body, or 0 for all
}

func (v view) of(r record) ctl.Record {
	header, query := r.header(), r.tag(tagQuery)
	if v.masked {
		header, query = redact.Header(header), redact.URL("?" + query)[1:]
	}
	shown := ctl.Record{
		ID: r.number(), Sender: r.sender(), Method: r.Meta.Method, Path: r.tag(tagPath), Query: query,
		Headers: header, Referrer: header.Get("Referer"), Timestamp: r.Arrived(), Size: len(r.Data),
	}
	n, text := len(r.Data), utf8.Valid(r.Data)
	if 0 < v.preview && v.preview < n {
		for n = v.preview; text && !utf8.RuneStart(r.Data[n]); {
			n--
		}
	}
	if text {
		shown.Text = new(string(r.Data[:n]))
	} else {
		shown.Binary = r.Data[:n]
	}
	return shown
}

// size is about the bytes of the request.
func (r record) size() int {
	size := len(r.Data) + len(r.tag(tagPath)) + len(r.tag(tagQuery))
	for name, values := range r.header() {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}
