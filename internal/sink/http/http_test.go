package httpsink

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func httpTo(t testing.TB, url string, change func(*schema.Queue)) *Sender {
	t.Helper()
	newSender := func(q schema.Queue) (*Sender, error) { return New(q) }
	return sinktest.Open(t, newSender, schema.DefaultQueue("q", url), change)
}

func sendOne(t *testing.T, h *Sender) batcher.Result {
	return h.Send(t.Context(), sinktest.Items(queue.JSON, `{"a":1}`))
}

func TestHTTPStatuses(t *testing.T) {
	for want, statuses := range map[batcher.Verdict][]int{
		batcher.Delivered: {200, 202, 204},
		batcher.Invalid:   {400, 422},
		batcher.TooLarge:  {413},
		batcher.Gone:      {410},
		batcher.Retry:     {301, 302, 307, 401, 403, 404, 407, 429, 502, 503, 504},
		batcher.Failed:    {402, 405, 408, 409, 500, 501, 507},
	} {
		for _, status := range statuses {
			for retryAfter, wait := range map[string]time.Duration{"": 0, "soon": 0, "0": 0, "7": 7 * time.Second} {
				d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Location", "/elsewhere")
					w.Header().Set("Retry-After", retryAfter)
					sinktest.Answer(status, "why")(w, r)
				})
				verdict := want
				if status/100 == 4 && len(retryAfter) == 1 {
					verdict = batcher.Retry
				}
				got := sendOne(t, httpTo(t, d.URL, nil))
				sinktest.WantOutcome(t, got, verdict, status, "")
				if d.Count() != 1 || want != batcher.Delivered && (got.RetryAfter != wait || got.Reason == "") {
					t.Errorf("%d: %d requests, %+v", status, d.Count(), got)
				}
			}
		}
	}
}

func TestASuccessWithAnEndlessBodyIsDelivered(t *testing.T) {
	for name, size := range map[string]int{"fast": 64 << 10, "stalled": 0} {
		d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			for size > 0 && r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, size))
			}
			<-r.Context().Done()
		})
		got := sendOne(t, httpTo(t, d.URL, func(q *schema.Queue) { q.Timeout = time.Second }))
		if got.Verdict != batcher.Delivered {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestClickHouseFailingAfterIts200IsNoDelivery(t *testing.T) {
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-ClickHouse-Exception-Code", "252")
		sinktest.Answer(200, "Too many parts")(w, r)
	})
	sinktest.WantOutcome(t, sendOne(t, httpTo(t, d.URL, nil)), batcher.Retry, 200, "Too many parts")
}

func TestParseRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "3": 3 * time.Second, "86400": time.Hour, "99999999999999999999999": time.Hour,
		"Thu, 01 Jan 2026 00:01:00 GMT": time.Minute, "Wed, 31 Dec 2025 00:00:00 GMT": 0,
	} {
		if got, _ := parseRetryAfter(http.Header{"Retry-After": {text}}, now); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestHTTPNoAnswer(t *testing.T) {
	t.Run("refused", func(t *testing.T) {
		d := sinktest.NewRecorder(t, nil)
		d.Close()
		sinktest.WantOutcome(t, sendOne(t, httpTo(t, d.URL, nil)), batcher.Retry, 0, "refused")
	})
	t.Run("timeout", func(t *testing.T) {
		d := sinktest.NewRecorder(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		h := httpTo(t, d.URL, func(q *schema.Queue) { q.Timeout = 20 * time.Millisecond })
		sinktest.WantOutcome(t, sendOne(t, h), batcher.Retry, 0, "timeout of 20ms")
	})
	t.Run("cancelled", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		d := sinktest.NewRecorder(t, func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
		sinktest.WantOutcome(t, httpTo(t, d.URL, nil).Do(ctx, Request{}), batcher.Retry, 0, "canceled")
	})
	t.Run("cut off", func(t *testing.T) {
		d := sinktest.NewRecorder(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "10") })
		sinktest.WantOutcome(t, sendOne(t, httpTo(t, d.URL, nil)), batcher.Retry, 200, "cut off")
	})
}

func TestHTTPSees413BeforeTheBodyIsSent(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
		_ = conn.Close()
	}))
	defer server.Close()
	h := httpTo(t, server.URL, nil)
	items := sinktest.Items(queue.JSON, `"`+strings.Repeat("x", 8<<20)+`"`)
	for range 10 {
		sinktest.WantOutcome(t, h.Send(t.Context(), items), batcher.TooLarge, 413, "")
	}
}

func TestHTTPShrinksBodiesThatAreHungUpOn(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 1<<20 {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	defer server.Close()
	h := httpTo(t, server.URL, nil)
	items := slices.Repeat(thousandDocuments(), 10)
	sinktest.WantOutcome(t, h.Send(t.Context(), items), batcher.Retry, 0, "")
	sinktest.WantOutcome(t, h.Send(t.Context(), items), batcher.Retry, 0, "")
	got := h.Send(t.Context(), items)
	sinktest.WantOutcome(t, got, batcher.Delivered, 200, "")
	if next := h.Send(t.Context(), items); next.Taken <= got.Taken {
		t.Errorf("took %d items and then %d: the size does not recover", got.Taken, next.Taken)
	}
}

func TestHTTPConnections(t *testing.T) {
	var status atomic.Int32
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) })
	a, b := httpTo(t, d.URL+"/a", nil), httpTo(t, d.URL+"/b", nil)
	if a.Transport() != b.Transport() {
		t.Error("two senders to one host have a pool each")
	}
	peer := func(reply int32) string {
		status.Store(reply)
		sendOne(t, a)
		return d.Last().RemoteAddr
	}
	reused := false
	for range 5 { // On a busy machine, net/http now and then gives up a good connection.
		reused = reused || peer(200) == peer(429) && peer(429) == peer(200)
	}
	if !reused {
		t.Error("a healthy connection was not reused")
	}
	if peer(503) == peer(200) {
		t.Error("a connection was reused after a failure")
	}
	kept := false
	for range 5 {
		status.Store(200)
		sendOne(t, b)
		kept = kept || peer(503) == peer(200)
	}
	if !kept {
		t.Error("one sender's failure closed the connections that work for another")
	}
	_, _, _ = a.Close(), a.Close(), b.Close()
	if c := httpTo(t, d.URL, nil); c.Transport() == a.Transport() {
		t.Error("a pool outlived its senders")
	}
}

func TestHTTPCloseLetsASendEnd(t *testing.T) {
	senders := make(chan *Sender, 1)
	h := httpTo(t, sinktest.NewRecorder(t, func(http.ResponseWriter, *http.Request) { _ = (<-senders).Close() }).URL, nil)
	senders <- h
	sinktest.WantOutcome(t, sendOne(t, h), batcher.Delivered, 200, "")
}

// The race detector and the uniform bodies show a buffer that is reused too soon.
func TestHTTPBodiesStayIntactAfterEarlyReplies(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rc := http.NewResponseController(w)
		_ = rc.EnableFullDuplex()
		w.Header().Set("Content-Length", "0")
		_ = rc.Flush()
		if body, _ := io.ReadAll(r.Body); len(body) > 0 && bytes.Count(body, body[:1]) != len(body) {
			t.Error("a body changed while it was being sent")
		}
	}))
	defer server.Close()
	h := httpTo(t, server.URL, nil)
	var wg sync.WaitGroup
	for c := range 4 {
		wg.Go(func() {
			for i := range 8 {
				h.Do(t.Context(), Request{Body: bytes.Repeat([]byte{byte(c*8 + i)}, 1<<20)})
			}
		})
	}
	wg.Wait()
}

func TestHTTPReasonsAreFitToShow(t *testing.T) {
	d := sinktest.NewRecorder(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		sinktest.Answer(500, fmt.Sprintln("no\x1b\xff", password, r.RequestURI, r.Header, strings.Repeat("é", 1<<20)))(w, r)
	})
	url := strings.Replace(d.URL, "://", "://ann:pass%2Fword1@", 1) + "/hooks/8fk3mz0q7wxj5tn1cyb6hr4dse?code=query-secret"
	got := sendOne(t, httpTo(t, url, func(q *schema.Queue) {
		q.Headers = http.Header{"X-Api-Key": {"header-secret"}, "X-Team": {"0123456789abcdef"}}
	}))
	sinktest.WantOutcome(t, got, batcher.Failed, 500, "X-Api-Key:[***]")
	if user, password, _ := d.Last().BasicAuth(); user != "ann" || password != "pass/word1" {
		t.Errorf("logged in as %s:%s", user, password)
	}
	for _, bad := range []string{
		"word1", "8fk3mz0q", "query-secret", "header-secret", "0123456789abcdef",
		d.Last().Header.Get("Authorization")[6:], "\x1b", "\n",
	} {
		if strings.Contains(got.Reason, bad) {
			t.Errorf("%q is in %q", bad, got.Reason)
		}
	}
	if len(got.Reason) > longestReason || !utf8.ValidString(got.Reason) {
		t.Errorf("the reason has %d bytes: %q", len(got.Reason), got.Reason)
	}
}

func TestNewRefuses(t *testing.T) {
	for key, q := range map[string]schema.Queue{
		"url":           {URLs: schema.Strings{"http://ann:hunter/22@127.0.0.1"}},
		"sign_secret":   {URLs: schema.Strings{"http://127.0.0.1"}, SignSecrets: schema.Strings{"hunter!"}},
		"aws_sigv4":     {URLs: schema.Strings{"http://127.0.0.1"}, AWSSigV4: "gcp"},
		"tls_ca_file":   {URLs: schema.Strings{"http://127.0.0.1"}, TLSCAFile: t.TempDir() + "/absent"},
		"tls_cert_file": {URLs: schema.Strings{"http://127.0.0.1"}, TLSCertFile: t.TempDir() + "/absent"},
	} {
		_, err := New(q)
		if !fault.Is(err, fault.Invalid) || !strings.HasPrefix(err.Error(), key) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: got %v", key, err)
		}
	}
}

func TestHTTPDo(t *testing.T) {
	d := sinktest.NewRecorder(t, nil)
	h := httpTo(t, d.URL+"/p?own=a b", func(q *schema.Queue) {
		q.Headers = http.Header{"x-both": {"queue"}, "Host": {"virtual.test"}}
		q.Username, q.Password, q.Compression = "ann", "pw", schema.Gzip
	})
	header := http.Header{
		"X-Both": {"request"}, "X-Mine": {"1", "2"}, "Host": {"old"}, "Connection": {"close"},
		"Content-Length": {"99"}, "Content-Md5": {"of the plain body"}, "Authorization": {"Bearer relayed"},
	}
	request := Request{Method: "PUT", Query: "b=2", Header: header, Body: []byte("hello"), ID: "id1"}
	sinktest.WantOutcome(t, h.Do(t.Context(), request), batcher.Delivered, 200, "")
	r := d.Last()
	user, _, _ := r.BasicAuth()
	got := fmt.Sprintln(r.Method, r.Host, r.RequestURI, r.Header["X-Both"], r.Header["X-Mine"], r.Close,
		r.Header.Get("Webhook-Id"), user, gunzip(t, r.Body))
	if want := "PUT virtual.test /p?own=a%20b&b=2 [queue] [1 2] false id1 ann hello\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if sum := md5.Sum(r.Body); r.Header.Get("Content-Md5") != base64.StdEncoding.EncodeToString(sum[:]) {
		t.Error("Content-MD5 is not that of the body as sent")
	}
	if len(header) != 7 || header.Get("X-Both") != "request" {
		t.Errorf("the caller's header became %v", header)
	}

	h.Do(t.Context(), Request{Method: "GET", Header: http.Header{"Webhook-Id": {"theirs"}}, ID: "ours"})
	if r := d.Last(); len(r.Body) > 0 || r.Header.Get("Content-Encoding") != "" || r.Header.Get("Webhook-Id") != "theirs" {
		t.Errorf("a GET had %q and %v", r.Body, r.Header)
	}
}

func TestHTTPDialing(t *testing.T) {
	allowed, barred := sinktest.NewRecorder(t, nil), sinktest.NewRecorder(t, nil)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != allowed.Listener.Addr().String() {
			return nil, errors.New("barred")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	h, err := NewDialing(schema.DefaultQueue("q", ""), dial)
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	sinktest.WantOutcome(t, h.Do(t.Context(), Request{URL: allowed.URL}), batcher.Delivered, 200, "")
	sinktest.WantOutcome(t, h.Do(t.Context(), Request{URL: barred.URL}), batcher.Retry, 0, "barred")
	sinktest.WantOutcome(t, h.Do(t.Context(), Request{}), batcher.Retry, 0, "not an http")
	if h.pools[0].transport.Proxy != nil {
		t.Error("a proxy would dial in place of the guard")
	}
}

func gunzip(t *testing.T, data []byte) string {
	t.Helper()
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
