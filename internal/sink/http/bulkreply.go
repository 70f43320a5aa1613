package httpsink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/bulkhub/bulkhub/batcher"
)

const filterAdvice = "a filter_path in the url must keep items.*.status and items.*.error"

// bulkItem is what a _bulk reply says of one action.
type bulkItem struct {
	verb              string
	status            int
	failed            bool // it has an error
	errorType, reason string
}

// bulkReader reads one reply.
type bulkReader struct {
	jsonStream
	judge       *judge
	sent, seen  int
	each        []batcher.Outcome
	lastSuccess []byte // a comma, and the text of an item that counted as delivered
	// A delete that found no document differs from one that found no index only
	// by its error. If that was filtered out, "errors" is all that tells.
	bareNotFound, anyError bool
}

var bulkReaders = sync.Pool{New: func() any { return &bulkReader{jsonStream: jsonStream{buf: make([]byte, 32<<10)}} }}

// readBulkReply returns an outcome for each of the items sent, or nil if all
// were delivered. It fails unless the reply is whole and gives each a status.
func readBulkReply(body io.Reader, sent int, j *judge) ([]batcher.Outcome, error) {
	r := bulkReaders.Get().(*bulkReader)
	defer func() {
		*r = bulkReader{jsonStream: jsonStream{buf: r.buf, token: r.token}, lastSuccess: r.lastSuccess[:0]}
		bulkReaders.Put(r)
	}()
	r.r, r.judge, r.sent = body, j, sent

	if c := r.peek(); c != '{' {
		start, _ := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(r.rest), body), longestQuote))
		return nil, fmt.Errorf("the reply is not that of a _bulk API; check the url and any proxy. It reads: %q", start)
	}
	var flagged, hasItems bool
	r.object(func(key []byte) {
		switch {
		case string(key) == "items":
			if hasItems {
				r.fail(errNotJSON)
			}
			hasItems = true
			r.list('[', ']', r.items)
		case string(key) == "errors" && r.peek() == 't':
			flagged = true
			r.skip()
		default:
			r.skip()
		}
	})
	r.end()
	switch {
	case r.err != nil:
		return nil, fmt.Errorf("cannot read the reply: %w", r.err)
	case r.seen != sent:
		return nil, fmt.Errorf("the reply has %d items for the %d sent; %s", r.seen, sent, filterAdvice)
	case flagged && r.bareNotFound && !r.anyError:
		return nil, errors.New("the reply reports errors but shows none; " + filterAdvice)
	}
	return r.each, nil
}

// items consumes one item, and all that follow and repeat a success byte for
// byte. In a filtered reply that is every one, at the cost of a comparison each.
func (r *bulkReader) items() {
	r.peek()
	text, refills := r.rest, r.refills
	it := r.item()
	if r.err != nil {
		return
	}
	r.anyError = r.anyError || it.failed
	r.bareNotFound = r.bareNotFound || it.status == http.StatusNotFound && !it.failed
	if verdict := it.verdict(); verdict != batcher.Delivered {
		r.record(verdict, &it)
	} else if refills == r.refills {
		r.lastSuccess = append(append(r.lastSuccess[:0], ','), text[:len(text)-len(r.rest)]...)
	}
	r.seen++
	for len(r.lastSuccess) > 0 && bytes.HasPrefix(r.rest, r.lastSuccess) {
		r.rest = r.rest[len(r.lastSuccess):]
		r.seen++
	}
}

func (r *bulkReader) record(verdict batcher.Verdict, it *bulkItem) {
	if r.seen >= r.sent {
		return
	}
	if r.each == nil {
		r.each = make([]batcher.Outcome, r.sent)
		for i := range r.each {
			r.each[i] = batcher.Outcome{Verdict: batcher.Delivered, Status: http.StatusOK}
		}
	}
	reason := joinCause(it.errorType, it.reason)
	if reason == "" {
		reason = fmt.Sprintf("status %d, with no reason given", it.status)
	}
	r.each[r.seen] = r.judge.outcome(verdict, it.status, reason)
}

func (r *bulkReader) item() (it bulkItem) {
	actions := 0
	r.object(func(verb []byte) {
		actions++
		switch string(verb) { // The other verbs are judged alike.
		case "create":
			it.verb = "create"
		case "delete":
			it.verb = "delete"
		}
		r.object(func(key []byte) {
			switch {
			case string(key) == "status":
				it.status, _ = strconv.Atoi(string(r.scalar())) // 0 is refused below.
			case string(key) == "error" && r.peek() != 'n':
				it.failed = true
				it.errorType, it.reason = r.cause()
			default:
				r.skip()
			}
		})
	})
	if actions != 1 || it.status < 100 || it.status > 999 {
		r.fail(errors.New("an item has no status; " + filterAdvice))
	}
	return it
}

// cause consumes an error, which is an object or, from old servers, a string.
// The reason includes the nested causes, which often hold the useful part.
func (r *bulkReader) cause() (errorType, reason string) {
	const deepest = 12
	if r.peek() != '{' || r.depth > deepest {
		return "", r.quote()
	}
	var inner string
	r.object(func(key []byte) {
		switch string(key) {
		case "type":
			errorType = r.quote()
		case "reason":
			reason = r.quote()
		case "caused_by":
			inner = joinCause(r.cause())
		default:
			r.skip()
		}
	})
	return errorType, joinCause(reason, inner)
}

// quote consumes a value, and returns its start if it is a string.
func (r *bulkReader) quote() string {
	if r.peek() == '"' {
		return string(r.text(longestQuote))
	}
	r.skip()
	return ""
}

func joinCause(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + ": " + inner
}
