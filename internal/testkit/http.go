package testkit

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// Client uses no proxy and follows no redirect.
var Client = &http.Client{
	Timeout:       proc.Patience,
	Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Response is an answer that has been read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string

	t testing.TB
}

// Try makes a request that may get no answer. It is safe in any goroutine.
// Headers are written "Name: value", and may include Host.
func Try(t testing.TB, method, url, body string, headers ...string) (Response, error) {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Response{}, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		req.Header.Add(name, strings.TrimSpace(value))
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := Client.Do(req)
	if err != nil {
		return Response{}, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	return Response{resp.StatusCode, resp.Header, string(reply), t}, err
}

// Do is Try for a request that must be answered, with any status.
func Do(t testing.TB, method, url, body string, headers ...string) Response {
	t.Helper()
	r, err := Try(t, method, url, body, headers...)
	check(t, err)
	return r
}

// Want requires the status, and each fragment somewhere in the body.
func (r Response) Want(status int, fragments ...string) Response {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("status %d, want %d: %.2000s", r.Status, status, r.Body)
	}
	for _, fragment := range fragments {
		if !strings.Contains(r.Body, fragment) {
			r.t.Fatalf("the body lacks %q: %.2000s", fragment, r.Body)
		}
	}
	return r
}

// JSON decodes the body into v.
func (r Response) JSON(v any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Body), v); err != nil {
		r.t.Fatalf("%v in %.2000s", err, r.Body)
	}
}
