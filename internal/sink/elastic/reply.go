package elasticsink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

const filterAdvice = "a filter_path in the url must keep items.*.status and items.*.error"

var (
	errNotBulk = errors.New("it is not the JSON of a _bulk API")

	// lenient accepts what servers send when an error quotes a document.
	lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

	replyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// ReadReply implements httpsink.Protocol. It fails unless the reply is whole and gives each item a status.
func (p *protocol) ReadReply(body io.Reader, sent []queue.Item, clean func(string) string) ([]batcher.Outcome, error) {
	// The start is long enough to be the whole of a filtered reply in which nothing failed.
	const framing, perItem = 1 << 10, 192
	start := replyBuffers.Get().(*bytes.Buffer)
	defer replyBuffers.Put(start)
	start.Reset()
	limit := framing + perItem*len(sent)
	if _, err := start.ReadFrom(io.LimitReader(body, int64(limit))); err != nil {
		return nil, fmt.Errorf("the reply was cut off: %w", err)
	}
	if start.Len() < limit {
		if allSucceeded(start.Bytes(), len(sent)) {
			return nil, nil
		}
		r := replyReader{sent: len(sent), clean: clean}
		if r.readCompact(start.Bytes()) {
			return p.judge(r.results, r.indices, sent), nil
		}
	}

	whole := io.MultiReader(bytes.NewReader(start.Bytes()), body)
	if !bytes.HasPrefix(bytes.TrimSpace(start.Bytes()), []byte("{")) {
		text, _ := io.ReadAll(io.LimitReader(whole, longestString)) // As much as arrives will do.
		return nil, fmt.Errorf("the reply is not that of a _bulk API; check the url and any proxy. It reads: %q", text)
	}
	r := replyReader{source: boundedReader{r: whole, left: largestValue}, sent: len(sent), clean: clean}
	r.decoder = jsontext.NewDecoder(&r.source, lenient)
	if err := r.read(); err != nil {
		return nil, err
	}
	return p.judge(r.results, r.indices, sent), nil
}

// replyReader decodes one reply, an item at a time.
type replyReader struct {
	source  boundedReader
	decoder *jsontext.Decoder
	sent    int
	clean   func(string) string

	seen     int
	results  []result // of every item but the plain successes
	indices  []string // of every item; empty where the reply shows none
	hasItems bool
	// A delete that found no document differs from one that found no index only
	// by its error. If that was filtered out, "errors" is all that tells.
	reportsErrors, showsError, bareNotFound bool

	// Neighbours often fail alike.
	lastText           []byte
	lastRaw, lastClean string
}

func (r *replyReader) read() error {
	err := r.readObject()
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the reply was cut off: %w", io.ErrUnexpectedEOF)
	case err != nil:
		return fmt.Errorf("cannot read the reply: %w", err)
	}
	return r.checkComplete()
}

// checkComplete follows the last item.
func (r *replyReader) checkComplete() error {
	switch {
	case r.seen != r.sent:
		return fmt.Errorf("the reply has %d items for the %d sent; %s", r.seen, r.sent, filterAdvice)
	case r.reportsErrors && r.bareNotFound && !r.showsError:
		return errors.New("the reply reports errors but shows none; " + filterAdvice)
	}
	return nil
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
		if r.seen == r.sent {
			return fmt.Errorf("it has more items than the %d sent", r.sent)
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
	if err != nil {
		return err
	}
	return r.addItem(text)
}

// addItem takes the next item, which is valid JSON.
func (r *replyReader) addItem(text []byte) error {
	if plain := leadingSuccess(text); plain.status == http.StatusCreated {
		r.addIndex(plain.index)
		return nil
	}
	if bytes.Equal(text, r.lastText) {
		repeat := r.results[len(r.results)-1]
		earlier := repeat.place
		repeat.place = r.seen
		r.results = append(r.results, repeat)
		r.indices = append(r.indices, r.indices[earlier])
		return nil
	}
	it, err := decodeItem(text)
	if err != nil {
		return err
	}
	r.addIndex(it.Index.Text())
	if it.Status == http.StatusCreated && it.classify() == written {
		return nil
	}
	r.showsError = r.showsError || it.Error != nil
	r.bareNotFound = r.bareNotFound || it.Status == http.StatusNotFound && it.Error == nil
	r.record(&it)
	r.lastText = append(r.lastText[:0], text...)
	return nil
}

// addIndex notes the next item's index. Neighbours mostly have the same one, and then share its memory.
func (r *replyReader) addIndex(name []byte) {
	const longest = 255 // No index has a longer name.
	name = name[:min(len(name), longest)]
	if n := len(r.indices); n > 0 && r.indices[n-1] == string(name) {
		r.indices = append(r.indices, r.indices[n-1])
		return
	}
	r.indices = append(r.indices, string(name))
}

func (r *replyReader) record(it *replyItem) {
	found := result{place: r.seen, status: it.Status, class: it.classify(), noop: it.Noop}
	found.id, found.hasID = it.id()
	if found.class != written && found.class != diverted {
		if raw := it.reason(); raw != r.lastRaw {
			r.lastRaw, r.lastClean = raw, r.clean(raw)
		}
		found.reason = r.lastClean
	}
	if it.Error != nil {
		found.errorType, found.fromIndex = it.Error.Type[:min(len(it.Error.Type), 100)], it.Error.Index != ""
	}
	r.results = append(r.results, found)
}
