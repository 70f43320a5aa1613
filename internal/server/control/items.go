package control

import (
	"encoding/base64"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

// streamItems answers with the items, or the first ?limit of them, cut to ?preview bytes. next is as for streamPage.
func streamItems(
	w http.ResponseWriter, query url.Values, items iter.Seq2[queue.Item, error], next func() string,
) error {
	limit, err := positive(query, "limit")
	if err != nil {
		return err
	}
	preview, err := positive(query, "preview")
	if err != nil {
		return err
	}
	appendJSON := func(dst []byte, it *queue.Item) []byte { return appendPreview(dst, it, preview) }
	return streamPage(w, items, limit, appendJSON, next)
}

// masked hides the credentials in a relayed request's headers and query, which a dashboard session may not see.
func masked(it queue.Item) queue.Item {
	if it.Meta == nil || len(it.Meta.Header) == 0 && it.Meta.Query == "" {
		return it
	}
	it.Meta = it.Meta.Clone()
	it.Meta.Header = redact.Header(it.Meta.Header)
	it.Meta.Query = redact.URL("?" + it.Meta.Query)[1:]
	return it
}

func allMasked(items iter.Seq2[queue.Item, error]) iter.Seq2[queue.Item, error] {
	return func(yield func(queue.Item, error) bool) {
		for it, err := range items {
			if !yield(masked(it), err) {
				return
			}
		}
	}
}

// positive returns a parameter that is a number, or 0 if there is none.
func positive(query url.Values, name string) (uint64, error) {
	if !query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseUint(query.Get(name), 10, 64)
	if err != nil || n == 0 {
		return 0, fault.New(fault.Invalid, "%s must be a whole number, 1 or more", name)
	}
	return n, nil
}

var kinds = [...]ctl.Kind{queue.Raw: ctl.Raw, queue.JSON: ctl.JSON, queue.Action: ctl.Action}

// appendItem appends the JSON of a ctl.Item. It allocates only for tags and headers.
func appendItem(dst []byte, it *queue.Item) []byte { return appendPreview(dst, it, 0) }

// appendPreview is appendItem with the body cut to about so many bytes, unless that is 0.
func appendPreview(dst []byte, it *queue.Item, preview uint64) []byte {
	dst = append(dst, `{"id":"`...)
	dst = it.ID.Append(dst)
	dst = append(dst, '"')
	if it.Meta != nil && it.Meta.Rejection != nil {
		r := it.Meta.Rejection
		dst = appendTime(dst, "time", r.Time)
		dst = strconv.AppendInt(appendName(dst, "status"), int64(r.Status), 10)
		dst = appendQuoted(appendName(dst, "reason"), r.Reason)
		dst = appendTime(dst, "arrived", it.Arrived())
	} else {
		dst = appendTime(dst, "time", it.Arrived())
	}
	dst = appendText(dst, "kind", string(kinds[it.Kind]))
	if it.Meta != nil {
		dst = appendMeta(dst, it.Meta)
	}
	body := it.Data
	if preview > 0 && uint64(len(body)) > preview {
		dst = appendNumber(dst, "size", len(body))
		body = cutAtRune(body, int(preview))
	}
	if utf8.Valid(body) {
		dst = appendQuoted(appendName(dst, "body"), body)
		return append(dst, '}')
	}
	dst = append(appendName(dst, "body_base64"), '"')
	dst = base64.StdEncoding.AppendEncode(dst, body)
	return append(dst, `"}`...)
}

// cutAtRune returns the first n bytes of a longer text, less the part of a character that it would split.
func cutAtRune(text []byte, n int) []byte {
	for back := 0; back < utf8.UTFMax && back <= n; back++ {
		if utf8.RuneStart(text[n-back]) {
			return text[:n-back]
		}
	}
	return text[:n]
}

func appendMeta(dst []byte, m *queue.Meta) []byte {
	if m.Delivered != 0 {
		dst = appendTime(dst, "delivered", time.Unix(0, m.Delivered))
	}
	dst = appendText(dst, "type", m.Type)
	if len(m.Tags) > 0 {
		dst = appendValue(dst, "tags", m.Tags)
	}
	dst = appendNumber(dst, "hops", m.Hops)
	dst = appendNumber(dst, "fanout", m.Fanout)
	dst = appendText(dst, "method", m.Method)
	dst = appendText(dst, "path", m.Path)
	dst = appendText(dst, "query", m.Query)
	if len(m.Header) > 0 {
		dst = appendValue(dst, "headers", m.Header)
	}
	dst = appendText(dst, "sender", m.Sender)
	if m.Verified {
		dst = append(appendName(dst, "verified"), "true"...)
	}
	return appendText(dst, "topic", m.Topic)
}

func appendName(dst []byte, name string) []byte {
	dst = append(dst, `,"`...)
	dst = append(dst, name...)
	return append(dst, `":`...)
}

// appendQuoted turns bytes that are not UTF-8 into U+FFFD.
func appendQuoted[T string | []byte](dst []byte, text T) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

func appendTime(dst []byte, name string, t time.Time) []byte {
	dst = append(appendName(dst, name), '"')
	dst = t.UTC().AppendFormat(dst, time.RFC3339Nano)
	return append(dst, '"')
}

// appendText leaves an empty text out.
func appendText(dst []byte, name, text string) []byte {
	if text == "" {
		return dst
	}
	return appendQuoted(appendName(dst, name), text)
}

// appendNumber leaves 0 out.
func appendNumber(dst []byte, name string, n int) []byte {
	if n == 0 {
		return dst
	}
	return strconv.AppendInt(appendName(dst, name), int64(n), 10)
}

func appendValue[T []string | map[string][]string](dst []byte, name string, value T) []byte {
	// With these options, strings always encode.
	encoded, _ := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return append(appendName(dst, name), encoded...)
}
