package elasticsink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

const filterAdvice = "a filter_path in the url must keep items.*.status and items.*.error"

var (
	errNotBulk  = errors.New("it is not the JSON of a _bulk API")
	errNoStatus = errors.New("an item has no status; " + filterAdvice)

	// lenient accepts what servers send when an error quotes a document.
	lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

	replyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// ReadReply implements httpsink.Protocol. It fails unless the reply is whole and gives each item a status.
func (p *protocol) ReadReply(body io.Reader, sent []queue.Item, clean func(string) string) ([]batcher.Outcome, error) {
	// The start is long enough to be the whole of a filtered reply in which nothing failed.
	const framing, perItem = 1 << 10, 32
	start := replyBuffers.Get().(*bytes.Buffer)
	defer replyBuffers.Put(start)
	start.Reset()
	limit := framing + perItem*len(sent)
	if _, err := start.ReadFrom(io.LimitReader(body, int64(limit))); err != nil {
		return nil, fmt.Errorf("the reply was cut off: %w", err)
	}
	if start.Len() < limit && allSucceeded(start.Bytes(), len(sent)) {
		return nil, nil
	}

	whole := io.MultiReader(bytes.NewReader(start.Bytes()), body)
	if !bytes.HasPrefix(bytes.TrimSpace(start.Bytes()), []byte("{")) {
		text, _ := io.ReadAll(io.LimitReader(whole, longestString)) // As much as arrives will do.
		return nil, fmt.Errorf("the reply is not that of a _bulk API; check the url and any proxy. It reads: %q", text)
	}
	r := replyReader{source: boundedReader{r: whole, left: largestValue}, sent: sent, clean: clean}
	r.decoder = jsontext.NewDecoder(&r.source, lenient)
	return r.read()
}

var successOpening = regexp.MustCompile(`^\{("took":(0|[1-9]\d*),)?"errors":false,("took":(0|[1-9]\d*),)?"items":\[`)

// allSucceeded recognises the usual reply at the cost of a comparison for each item: filtered, and with no failure.
// Any other reply has to be decoded.
func allSucceeded(reply []byte, sent int) bool {
	opening := successOpening.Find(reply[:min(len(reply), 128)])
	if opening == nil {
		return false
	}
	rest := reply[len(opening):]
	var item []byte
	for i := range sent {
		if i > 0 {
			if len(rest) == 0 || rest[0] != ',' {
				return false
			}
			rest = rest[1:]
		}
		if item == nil || !bytes.HasPrefix(rest, item) {
			item = leadingSuccess(rest)
		}
		if item == nil {
			return false
		}
		rest = rest[len(item):]
	}
	return string(bytes.TrimRight(rest, "\r\n")) == "]}"
}

var successes = [][]byte{
	[]byte(`{"create":{"status":201}}`), []byte(`{"index":{"status":201}}`), []byte(`{"index":{"status":200}}`),
	[]byte(`{"update":{"status":200}}`), []byte(`{"update":{"status":201}}`), []byte(`{"delete":{"status":200}}`),
}

// leadingSuccess returns the successful item that text starts with, or nil.
func leadingSuccess(text []byte) []byte {
	for _, item := range successes {
		if bytes.HasPrefix(text, item) {
			return item
		}
	}
	return nil
}

// replyReader decodes one reply, an item at a time.
type replyReader struct {
	source  boundedReader
	decoder *jsontext.Decoder
	sent    []queue.Item
	clean   func(string) string

	seen        int
	each        []batcher.Outcome // nil until an item fails
	lastSuccess []byte            // the text of an item that counted as delivered
	hasItems    bool
	// A delete that found no document differs from one that found no index only
	// by its error. If that was filtered out, "errors" is all that tells.
	reportsErrors, showsError, bareNotFound bool
}

func (r *replyReader) read() ([]batcher.Outcome, error) {
	err := r.readObject()
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("the reply was cut off: %w", io.ErrUnexpectedEOF)
	case err != nil:
		return nil, fmt.Errorf("cannot read the reply: %w", err)
	case r.seen != len(r.sent):
		return nil, fmt.Errorf("the reply has %d items for the %d sent; %s", r.seen, len(r.sent), filterAdvice)
	case r.reportsErrors && r.bareNotFound && !r.showsError:
		return nil, errors.New("the reply reports errors but shows none; " + filterAdvice)
	}
	return r.each, nil
}

// readObject consumes the reply's one object, and checks that nothing follows it.
func (r *replyReader) readObject() error {
	if err := r.expect('{'); err != nil {
		return err
	}
	for r.decoder.PeekKind() == '"' {
		if err := r.readMember(); err != nil {
			return err
		}
	}
	if err := r.expect('}'); err != nil {
		return err
	}
	if _, err := r.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.Join(errNotBulk, err)
	}
	return nil
}

func (r *replyReader) expect(kind jsontext.Kind) error {
	token, err := r.decoder.ReadToken()
	if err == nil && token.Kind() != kind {
		return errNotBulk
	}
	return err
}

func (r *replyReader) readMember() error {
	name, err := r.decoder.ReadToken()
	if err != nil {
		return err
	}
	switch name.String() {
	case "items":
		return r.readItems()
	case "errors":
		r.reportsErrors = r.decoder.PeekKind() == 't'
	}
	return r.decoder.SkipValue()
}

func (r *replyReader) readItems() error {
	if r.hasItems {
		return errNotBulk
	}
	r.hasItems = true
	if err := r.expect('['); err != nil {
		return err
	}
	for r.decoder.PeekKind() == '{' {
		if r.seen == len(r.sent) {
			return fmt.Errorf("it has more items than the %d sent", len(r.sent))
		}
		if err := r.readItem(); err != nil {
			return err
		}
		r.seen++
	}
	return r.expect(']')
}

func (r *replyReader) readItem() error {
	r.source.left = largestValue
	text, err := r.decoder.ReadValue()
	if err != nil || bytes.Equal(text, r.lastSuccess) {
		return err
	}
	it, err := decodeItem(text)
	if err != nil {
		return err
	}
	r.showsError = r.showsError || it.failed
	r.bareNotFound = r.bareNotFound || it.status == http.StatusNotFound && !it.failed
	verdict := it.verdict()
	if verdict == batcher.Delivered {
		r.lastSuccess = append(r.lastSuccess[:0], text...)
		return nil
	}
	if r.each == nil {
		r.each = make([]batcher.Outcome, len(r.sent))
		for i := range r.each {
			r.each[i] = batcher.Outcome{Verdict: batcher.Delivered, Status: http.StatusOK}
		}
	}
	reason := joinCause(it.errorType, it.reason)
	if reason == "" {
		reason = fmt.Sprintf("status %d, with no reason given", it.status)
	}
	r.each[r.seen] = batcher.Outcome{Verdict: verdict, Status: it.status, Reason: r.clean(reason)}
	return nil
}

func decodeItem(text []byte) (bulkItem, error) {
	var byVerb map[string]struct {
		Status int    `json:"status"`
		Error  *cause `json:"error"`
	}
	if err := json.Unmarshal(text, &byVerb, lenient); err != nil {
		return bulkItem{}, errNotBulk
	}
	var it bulkItem
	for verb, result := range byVerb {
		it = bulkItem{verb: verb, status: result.Status, failed: result.Error != nil}
		if it.failed {
			it.errorType, it.reason = result.Error.Type, result.Error.fullReason()
		}
	}
	if len(byVerb) != 1 || it.status < 100 || it.status > 999 {
		return it, errNoStatus
	}
	return it, nil
}

// cause is an item's error.
type cause struct {
	Type     string `json:"type"`
	Reason   string `json:"reason"`
	CausedBy *cause `json:"caused_by"`
}

// UnmarshalJSONFrom reads an error, which is an object or, from old servers, a string.
func (c *cause) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	const deepest = 12
	type object cause // It has the fields without this method.
	switch kind := decoder.PeekKind(); {
	case kind == '"':
		return json.UnmarshalDecode(decoder, &c.Reason)
	case kind == '{' && decoder.StackDepth() < deepest:
		return json.UnmarshalDecode(decoder, (*object)(c))
	}
	return decoder.SkipValue()
}

// fullReason includes the nested causes, which often hold the useful part.
func (c *cause) fullReason() string {
	if c.CausedBy == nil {
		return c.Reason
	}
	return joinCause(c.Reason, joinCause(c.CausedBy.Type, c.CausedBy.fullReason()))
}

func joinCause(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + ": " + inner
}
