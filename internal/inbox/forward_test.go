package inbox

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/signature"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func TestOnlyTheReceiversTroublesHoldAForwardUp(t *testing.T) {
	app := testkit.NewSink(t)
	to, err := httpsink.New(schema.Queue{URLs: schema.Strings{app.URL}})
	if err != nil {
		t.Fatal(err)
	}
	defer to.Close()
	for _, c := range []struct {
		method, body string
		status       int
		want         batcher.Verdict
	}{
		{http.MethodPost, "x", 431, batcher.Rejected},
		{http.MethodPost, "x", 414, batcher.Rejected},
		{http.MethodPost, "x", 401, batcher.Retry},
		{http.MethodPost, "", 404, batcher.Retry},
		{http.MethodPut, "x", 405, batcher.Rejected},
		{http.MethodPut, "x", 403, batcher.Retry},
		{http.MethodGet, "", 401, batcher.Rejected},
		{http.MethodGet, "", 302, batcher.Rejected},
		{http.MethodGet, "", 429, batcher.Retry},
		{http.MethodGet, "", 503, batcher.Retry},
		{http.MethodGet, "", 200, batcher.Delivered},
	} {
		app.SetStatus(c.status)
		item := queue.Item{Data: []byte(c.body), Meta: &queue.Meta{Method: c.method}}
		if got := (relay{Sender: to}).Send(t.Context(), []queue.Item{item}); got.Verdict != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestOnlyAGenuineForwardIsSigned(t *testing.T) {
	verifier := func(secrets ...string) *signature.Verifier {
		v, _ := newVerifier(&schema.Verify{Scheme: "stripe", Secrets: secrets})
		return v
	}
	body := []byte("{}")
	// format1 is a forward as disk format 1 stored it, which did not note whether it was verified.
	format1 := func(secret string) *queue.Meta {
		header := verifier(secret).Sign(signature.Request{Body: body}, time.Now().Add(-time.Hour))
		header[":query"] = []string{"a=1"}
		return &queue.Meta{Header: header}
	}
	app := testkit.NewSink(t)
	app.Respond(func(r testkit.Request) testkit.Reply {
		err := verifier("new").Verify(signature.Request{Header: r.Header, Body: r.Raw}, time.Now())
		if err != nil || r.URL.RawQuery != "a=1" {
			return testkit.Reply{Status: http.StatusUnauthorized}
		}
		return testkit.Reply{}
	})
	to, err := httpsink.New(schema.Queue{URLs: schema.Strings{app.URL}})
	if err != nil {
		t.Fatal(err)
	}
	defer to.Close()
	forward := relay{to, verifier("new", "old")}
	for name, c := range map[string]struct {
		meta *queue.Meta
		want batcher.Verdict
	}{
		"verified with a secret that is gone":   {&queue.Meta{Query: "a=1", Verified: true}, batcher.Delivered},
		"format 1, signed with a listed secret": {format1("old"), batcher.Delivered},
		"format 1, signed with another":         {format1("forged"), batcher.Rejected},
		"stored before the sender had a verify": {&queue.Meta{Query: "a=1"}, batcher.Rejected},
	} {
		if got := forward.Send(t.Context(), []queue.Item{{Data: body, Meta: c.meta}}); got.Verdict != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAnEchoedSecretIsMaskedInEveryAccountOfAForward(t *testing.T) {
	const secret = "open sesame"
	app := testkit.NewSink(t)
	app.Respond(func(r testkit.Request) testkit.Reply {
		return testkit.Reply{Status: http.StatusServiceUnavailable, Body: "got " + r.Header.Get("X-Shop")}
	})
	s := &sender{Sender: schema.Sender{
		Verify:  &schema.Verify{Scheme: "token", Header: "X-Shop", Secrets: schema.Strings{secret}},
		Forward: &schema.Queue{URLs: schema.Strings{app.URL, app.URL + "/second"}},
	}}
	s.verifier, _ = newVerifier(s.Verify)
	forward, err := s.forwardSpec().NewSender("")
	if err != nil {
		t.Fatal(err)
	}
	defer forward.(relay).Close()
	result := forward.Send(t.Context(), []queue.Item{{Meta: &queue.Meta{Verified: true}}})
	shown := fmt.Sprintf("%+v %+v", result, forward.(relay).Nodes())
	if strings.Contains(shown, secret) || !strings.Contains(shown, "got ") {
		t.Errorf("operators see %s", shown)
	}
}
