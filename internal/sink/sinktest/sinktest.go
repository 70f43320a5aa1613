// Package sinktest is the set-up that the tests of the sinks share.
package sinktest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Request is a request as a destination saw it.
type Request struct {
	*http.Request
	Body []byte
}

// Recorder is a destination that keeps its requests.
type Recorder struct {
	*httptest.Server
	mu   sync.Mutex
	seen []Request
}

// NewRecorder starts a Recorder that lasts until the test ends. With a nil reply it answers 200.
func NewRecorder(t testing.TB, reply http.HandlerFunc) *Recorder {
	d := new(Recorder)
	d.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		d.mu.Lock()
		d.seen = append(d.seen, Request{r, body})
		d.mu.Unlock()
		if reply != nil {
			r.Body = io.NopCloser(bytes.NewReader(body))
			reply(w, r)
		}
	}))
	t.Cleanup(d.Close)
	return d
}

// Requests returns every request so far, in order of arrival.
func (d *Recorder) Requests() []Request {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.seen)
}

// Count returns how many requests have arrived.
func (d *Recorder) Count() int { return len(d.Requests()) }

// Last returns the latest request. There must be one.
func (d *Recorder) Last() Request {
	all := d.Requests()
	return all[len(all)-1]
}

// Answer gives every request the same reply.
func Answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Open returns the sender that newSender makes for a queue, and closes it when the test ends.
// The queue sends up to 1,000 items at once. change, if not nil, then edits its settings.
func Open[S io.Closer](
	t testing.TB, newSender func(schema.Queue) (S, error), q schema.Queue, change func(*schema.Queue),
) S {
	t.Helper()
	q.MaxItems = 1000
	if change != nil {
		change(&q)
	}
	sender, err := newSender(q)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sender.Close() })
	return sender
}

// Items returns items whose ids end in 0, 1…, and which arrived an hour apart from 23:30 on 31 December 2025.
func Items(kind queue.Kind, data ...string) []queue.Item {
	items := make([]queue.Item, len(data))
	for i, d := range data {
		arrived := time.Date(2025, 12, 31, 23+i, 30, 0, 0, time.UTC)
		items[i] = queue.Item{ID: queue.ID{N: uint64(i)}, Time: arrived.UnixNano(), Kind: kind, Data: []byte(d)}
	}
	return items
}

// WantOutcome fails the test unless a result has the verdict and the status, and its reason holds the text.
func WantOutcome(t testing.TB, got batcher.Result, verdict batcher.Verdict, status int, reason string) {
	t.Helper()
	if got.Verdict != verdict || got.Status != status || !strings.Contains(got.Reason, reason) {
		t.Fatalf("got %+v, want verdict %d, status %d and %q", got, verdict, status, reason)
	}
}
