package ctl

import (
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func clientOf(t *testing.T, target Target) *Client {
	t.Helper()
	c, err := New(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestConnectionErrorsGiveAdvice(t *testing.T) {
	stale := filepath.Join(t.TempDir(), "stale.sock")
	_ = mustListen(t, stale).(*listener).Listener.Close()
	sink := func(reply testkit.Reply) string {
		s := testkit.NewSink(t)
		s.SetReply(reply)
		return s.URL
	}
	unauthorized := testkit.Reply{Status: 401, Body: `{"code":"unauthorized","message":"no"}`}
	for advice, target := range map[string]Target{
		"there is no such socket":  {Socket: filepath.Join(deepDir(t), "missing", "hubd.sock")},
		"probably killed":          {Socket: stale},
		"nothing listens":          {Server: "http://" + testkit.FreeAddr(t)},
		"502 Bad Gateway":          {Server: sink(testkit.Reply{Status: 502, Body: "<html>"})},
		"302 Found":                {Server: sink(testkit.Reply{Status: 302, Header: http.Header{"Location": {"/login"}}})},
		"its reply cannot be read": {Server: sink(testkit.Reply{Body: "<html>"})},
		"broke before":             {Server: sink(testkit.Reply{HangUp: true})},
		"$HUB_TOKEN":               {Server: sink(unauthorized)},
	} {
		_, err := clientOf(t, target).Queues(t.Context())
		wantError(t, err, advice)
	}
}

func TestServerURL(t *testing.T) {
	for _, server := range []string{
		"hub:7000", "ftp://hub", "http://", "http://u:hunter2@hub", "http://hub?token=hunter2", "http://u:hunter2@[hub",
	} {
		if _, err := New(Target{Server: server}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got the error %v", server, err)
		}
	}
	sink := testkit.NewSink(t)
	sink.SetReply(testkit.Reply{Body: "{}"})
	c := clientOf(t, Target{Server: sink.URL + "/prefix/", Token: "t"})
	for id, path := range map[string]string{"a/b?c": "a%2Fb%3Fc", "..": "%2E%2E"} {
		if _, err := c.Queue(t.Context(), id); err != nil {
			t.Fatal(err)
		}
		all := sink.Requests()
		r := all[len(all)-1]
		if r.URL.RequestURI() != "/prefix/api/queues/"+path || r.Header.Get("Authorization") != "Bearer t" {
			t.Errorf("%s was asked for as %s with %v", id, r.URL.RequestURI(), r.Header)
		}
	}
}

func TestPrivateAuthority(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "[]")
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	target := Target{Server: server.URL, RootCAs: x509.NewCertPool()}
	_, err := clientOf(t, target).Queues(t.Context())
	wantError(t, err, "--ca-file")
	target.RootCAs.AddCert(server.Certificate())
	if _, err := clientOf(t, target).Queues(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func exported(t *testing.T, c *Client) (bodies []string, _ error) {
	for item, err := range Decode[Item](c.Export(t.Context(), "q")) {
		if err != nil {
			return bodies, err
		}
		bodies = append(bodies, item.Body())
	}
	return bodies, nil
}

// The replies here are whole as far as HTTP can tell, as they are behind some proxies.
func TestEveryCutOfAStreamIsAnError(t *testing.T) {
	const stream = `{"body":"{\"end\":true}"}` + "\n" + `{"body_base64":"/w=="}` + "\n" +
		`{"body":""}` + "\n" + `{"end":true}` + "\n"
	want := []string{`{"end":true}`, "\xff", ""}
	sink := testkit.NewSink(t)
	c := clientOf(t, Target{Server: sink.URL})
	for n := range len(stream) + 1 {
		sink.SetReply(testkit.Reply{Body: stream[:n]})
		got, err := exported(t, c)
		whole := min(strings.Count(stream[:n], "\n"), len(want))
		if (err == nil) != (n == len(stream)) || !slices.Equal(got, want[:whole]) {
			t.Fatalf("cut at %d: got %q and the error %v", n, got, err)
		}
	}
}

func TestStreamOfLongLinesThatEndsInAnError(t *testing.T) {
	want := []string{strings.Repeat("a", 3*streamBuffer), "b", strings.Repeat("c", streamBuffer-len(`{"body":""}`))}
	var stream strings.Builder
	for _, body := range want {
		stream.WriteString(`{"body":"` + body + "\"}\n")
	}
	stream.WriteString(`{"end":true,"error":{"code":"internal","message":"disk failed"}}` + "\n")
	sink := testkit.NewSink(t)
	sink.SetReply(testkit.Reply{Body: stream.String()})
	got, err := exported(t, clientOf(t, Target{Server: sink.URL}))
	wantError(t, err, "disk failed")
	if !slices.Equal(got, want) {
		t.Fatalf("got %d bodies that are not the %d sent", len(got), len(want))
	}
}
