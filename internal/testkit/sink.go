package testkit

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// Request is one request that a Sink received whole.
type Request struct {
	Method string
	Host   string
	URL    *url.URL
	Header http.Header
	Body   string // after any gzip is undone
	Raw    []byte // as sent
	At     time.Time
	Status int // of the reply; 0 until it is given, and after a hang-up
}

// Lines returns the body's lines, without their ends.
func (r Request) Lines() []string {
	if r.Body == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(r.Body, "\n"), "\n")
}

// Reply is a Sink's answer. The zero value is an empty 200.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	Hold   <-chan struct{} // if set, answer only once it is closed or receives
	HangUp bool            // close the connection instead of answering
}

// Responder chooses the reply to a request. Calls may overlap.
type Responder func(Request) Reply

// Sink is a destination that records what it is sent. It answers 200 until told otherwise.
type Sink struct {
	URL string // http://HOST:PORT; every path is served

	t        testing.TB
	mu       sync.Mutex
	requests []Request
	script   []Reply
	respond  Responder
}

// NewSink starts a Sink that lasts until the test ends.
func NewSink(t testing.TB) *Sink {
	s := &Sink{t: t}
	s.SetStatus(http.StatusOK)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Respond has f choose each later reply.
func (s *Sink) Respond(f Responder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.respond = f
}

// SetReply gives every later request the same reply.
func (s *Sink) SetReply(reply Reply) { s.Respond(func(Request) Reply { return reply }) }

// SetStatus gives every later request an empty reply with this status.
func (s *Sink) SetStatus(status int) { s.SetReply(Reply{Status: status}) }

// Script gives the next requests these replies, one each. Then the standing answer applies again.
func (s *Sink) Script(replies ...Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = append(s.script, replies...)
}

// Requests returns every request so far, in order of arrival.
func (s *Sink) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Lines returns the lines of the requests that got a 2xx, in order of arrival.
func (s *Sink) Lines() []string {
	var lines []string
	for _, r := range s.Requests() {
		if r.Status/100 == 2 {
			lines = append(lines, r.Lines()...)
		}
	}
	return lines
}

// Wait returns the requests once they satisfy cond.
func (s *Sink) Wait(what string, cond func([]Request) bool) []Request {
	s.t.Helper()
	var got []Request
	if !proc.Poll(proc.Patience, func() bool { got = s.Requests(); return cond(got) }) {
		for _, r := range got[max(0, len(got)-5):] {
			s.t.Logf("%s %s got %d: %.300q", r.Method, r.URL, r.Status, r.Body)
		}
		s.t.Fatalf("gave up waiting for %s, after %d requests and %d delivered lines", what, len(got), len(s.Lines()))
	}
	return got
}

// WaitRequests returns the requests once there are at least n, answered or not.
func (s *Sink) WaitRequests(n int) []Request {
	s.t.Helper()
	return s.Wait(fmt.Sprintf("%d requests", n), func(got []Request) bool { return len(got) >= n })
}

// WaitLines returns Lines once there are at least n.
func (s *Sink) WaitLines(n int) []string {
	s.t.Helper()
	s.Wait(fmt.Sprintf("%d lines", n), func([]Request) bool { return len(s.Lines()) >= n })
	return s.Lines()
}

// ServeHTTP lets a test put the Sink behind a server of its own, with TLS or on a given port.
func (s *Sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // the sender died half way
	}
	req := Request{
		Method: r.Method,
		Host:   r.Host,
		URL:    r.URL,
		Header: r.Header,
		Body:   string(raw),
		Raw:    raw,
		At:     time.Now(),
	}
	if r.Header.Get("Content-Encoding") == "gzip" {
		req.Body, err = gunzip(raw)
		if err != nil {
			s.t.Errorf("the destination got bad gzip: %v", err)
		}
	}
	index, respond := s.record(req)
	reply := respond(req)
	if reply.Hold != nil {
		select {
		case <-reply.Hold:
		case <-r.Context().Done():
			reply.HangUp = true
		case <-s.t.Context().Done():
			reply.HangUp = true
		}
	}
	if reply.HangUp {
		panic(http.ErrAbortHandler)
	}
	status := cmp.Or(reply.Status, http.StatusOK)
	s.mu.Lock()
	s.requests[index].Status = status
	s.mu.Unlock()
	for name, values := range reply.Header {
		w.Header()[http.CanonicalHeaderKey(name)] = values
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, reply.Body)
}

func (s *Sink) record(req Request) (int, Responder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, req)
	respond := s.respond
	if len(s.script) > 0 {
		next := s.script[0]
		s.script = s.script[1:]
		respond = func(Request) Reply { return next }
	}
	return len(s.requests) - 1, respond
}

func gunzip(raw []byte) (string, error) {
	zr, err := gzip.NewReader(bytes.NewReader(raw))
	if err != nil {
		return "", err
	}
	plain, err := io.ReadAll(zr)
	return string(plain), err
}
