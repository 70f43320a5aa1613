package control

import (
	"encoding/base64"
	"iter"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// streamItems answers with the items, or the first ?limit of them.
func streamItems(w http.ResponseWriter, r *http.Request, items iter.Seq2[queue.Item, error]) error {
	limit, err := limitOf(r)
	if err != nil {
		return err
	}
	return Stream(w, items, limit, appendItem)
}

var kinds = map[queue.Kind]ctl.Kind{queue.Raw: ctl.Raw, queue.JSON: ctl.JSON, queue.Action: ctl.Action}

// appendItem appends the JSON of a ctl.Item, without allocating.
func appendItem(dst []byte, it *queue.Item) []byte {
	dst = it.ID.Append(append(dst, `{"id":"`...))
	dst = append(dst, `","time":"`...)
	if it.Meta != nil && it.Meta.Rejection != nil {
		r := it.Meta.Rejection
		dst = r.Time.UTC().AppendFormat(dst, time.RFC3339Nano)
		dst = strconv.AppendInt(append(dst, `","status":`...), int64(r.Status), 10)
		// A reason is for reading: bytes that are not UTF-8 become U+FFFD.
		dst, _ = jsontext.AppendQuote(append(dst, `,"reason":`...), r.Reason)
		dst = append(dst, `,"arrived":"`...)
	}
	dst = it.Arrived().AppendFormat(dst, time.RFC3339Nano)
	dst = append(append(dst, `","kind":"`...), kinds[it.Kind]...)
	if utf8.Valid(it.Data) {
		dst, _ = jsontext.AppendQuote(append(dst, `","body":`...), it.Data)
		return append(dst, '}')
	}
	dst = base64.StdEncoding.AppendEncode(append(dst, `","body_base64":"`...), it.Data)
	return append(dst, `"}`...)
}
