package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func connect(t *testing.T, opts client.Options) *client.Client {
	t.Helper()
	c, err := client.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

var accepted = testkit.Reply{Status: http.StatusAccepted, Body: `{"accepted":1}`}

func TestARetryRepeatsTheKeyAndTheBody(t *testing.T) {
	daemon := testkit.NewSink(t)
	daemon.SetReply(accepted)
	daemon.Script(
		testkit.Reply{Status: 502, Body: "<html>"},
		testkit.Reply{Status: 503, Body: `{"code":"queue_full","message":"full"}`},
	)
	c := connect(t, client.Options{URL: daemon.URL})
	for range 2 {
		if err := c.Publish(t.Context(), "q", []byte("{}")); err != nil {
			t.Fatal(err)
		}
	}
	requests := daemon.WaitRequests(4)
	for i, r := range requests {
		same := r.Header.Get("Idempotency-Key") == requests[0].Header.Get("Idempotency-Key")
		if same != (i < 3) || r.Body != "2\n{}" {
			t.Errorf("request %d has %v and %q", i, r.Header, r.Body)
		}
	}
}

func TestOnlyTheDaemonsReceiptIsSuccess(t *testing.T) {
	for _, reply := range []testkit.Reply{
		{Body: "<html>Sign in</html>"},
		{Status: 202, Body: "{}"},
		{Status: 202, Body: `{"accepted":1,"refused":[{"part":1}]}`},
		{Status: 302, Header: http.Header{"Location": {"/login"}}},
	} {
		other := testkit.NewSink(t)
		other.SetReply(reply)
		if err := connect(
			t,
			client.Options{URL: other.URL},
		).Publish(t.Context(), "q", []byte("{}")); err == nil ||
			len(other.Requests()) != 1 {
			t.Errorf("%+v gave %v after %d requests", reply, err, len(other.Requests()))
		}
	}
}

func TestAnEndedContextComesWithTheLatestFailure(t *testing.T) {
	full := testkit.NewSink(t)
	full.SetReply(
		testkit.Reply{
			Status: 503,
			Header: http.Header{"Retry-After": {"30"}},
			Body:   `{"code":"queue_full","message":"full"}`,
		},
	)
	for url, want := range map[string]error{
		full.URL:                        client.ErrFull,
		"http://" + testkit.FreeAddr(t): client.ErrUnavailable,
	} {
		ctx, cancel := context.WithCancel(t.Context())
		c := connect(t, client.Options{URL: url, OnRetry: func(_ error, wait time.Duration) {
			if url == full.URL && wait != 30*time.Second {
				t.Errorf("it would wait %v", wait)
			}
			cancel()
		}})
		if err := c.Publish(ctx, "q", []byte("{}")); !errors.Is(err, want) || !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want %v", err, want)
		}
		cancel()
	}
}

func TestCloseEndsARetryingSend(t *testing.T) {
	var c *client.Client
	c = connect(
		t,
		client.Options{URL: "http://" + testkit.FreeAddr(t), OnRetry: func(error, time.Duration) { go c.Close() }},
	)
	if _, err := c.Send(
		t.Context(),
		"q",
		[]byte("{}"),
		"",
	); !errors.Is(err, client.ErrUnavailable) ||
		!strings.Contains(err.Error(), "Close") {
		t.Errorf("got %v", err)
	}
}

func TestAnUntrustedCertificateIsNotRetried(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(accepted.Status)
		_, _ = io.WriteString(w, accepted.Body)
	}))
	defer server.Close()
	if err := connect(
		t,
		client.Options{URL: server.URL},
	).Publish(t.Context(), "q", nil); !errors.Is(
		err,
		client.ErrDenied,
	) {
		t.Errorf("got %v", err)
	}
	if err := connect(
		t,
		client.Options{URL: server.URL, Transport: server.Client().Transport},
	).Publish(t.Context(), "q", nil); err != nil {
		t.Error(err)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	for _, opts := range []client.Options{
		{}, {URL: "http://localhost", Socket: "s"}, {Socket: strings.Repeat("s", 200)},
		{URL: "localhost:7000"}, {URL: "http://u:secret@localhost"},
	} {
		if _, err := client.New(opts); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v gave %v", opts, err)
		}
	}
}

func TestItNeedsOnlyTheStandardLibrary(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for module := range strings.FieldsSeq(string(out)) {
		if module != "github.com/bulkhub/bulkhub" {
			t.Errorf("it imports %s", module)
		}
	}
}
