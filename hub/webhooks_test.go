package hub_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/handler"
	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/schema"
)

func init() { handler.Register("moody", newMoody) }

// newMoody makes a handler that publishes each event as type "out", unless the event asks for trouble.
func newMoody(sub handler.Subscription) (handler.Handler, error) {
	if strings.Contains(string(sub.Config), "explode") {
		panic("bad config")
	}
	var tries atomic.Int32
	return handler.Func(func(_ context.Context, e handler.Event) ([]handler.Event, error) {
		out := []handler.Event{{Type: "out", Data: e.Data}}
		switch string(e.Data) {
		case `"panic"`:
			_ = out[len(e.Data)]
		case `"fail"`:
			return out, errors.New("hush-hush was\nrefused")
		case `"garbage"`:
			return append(out, handler.Event{Type: "out", Data: json.RawMessage("{")}), nil
		case `"busy"`:
			if tries.Add(1) < 3 {
				return out, fmt.Errorf("busy: %w", handler.ErrRetry)
			}
		}
		return out, nil
	}), nil
}

func moodyConfig(sink *testkit.Sink) string {
	return fmt.Sprintf("listen: 127.0.0.1:0\nauth: {admin_token: adm}\nendpoints: [{id: e, type: in}]\n"+
		"queues: [{id: out, url: %q, subscribe: {type: out}}]", sink.URL)
}

// embedMoody runs a daemon's configuration and data in this program, which has the handler.
func embedMoody(t *testing.T, d *testkit.Daemon) (call func(method, path, body string) testkit.Response, h *hub.Hub) {
	t.Helper()
	config, err := schema.Load(d.Config, schema.Options{})
	if err == nil {
		h, err = hub.Open(t.Context(), config, hub.Options{Logger: slog.New(slog.DiscardHandler)})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	at, err := h.Listen()
	if err != nil {
		t.Fatal(err)
	}
	return func(method, path, body string) testkit.Response {
		return testkit.Do(t, method, at.URL+path, body, "Authorization: Bearer adm")
	}, h
}

func TestAProgramsHandlerCostsOnlyTheEventsThatItFailsOn(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	call, _ := embedMoody(t, testkit.NewDaemon(t, moodyConfig(sink)))
	call(
		"POST",
		"/subscription",
		`{"type":"in","handler":{"name":"moody","config":{"explode":1}}}`,
	).Want(400, "bad config")
	var id string
	call(
		"POST",
		"/subscription",
		`{"type":"in","handler":{"name":"moody","config":{"api_token":"hush-hush"}}}`,
	).Want(200).
		JSON(&id)
	call("POST", "/publish/e", `1 "panic" "fail" "garbage" 2 "busy" 3`).Want(204)
	if got := sink.WaitLines(4); !slices.Equal(got, []string{"1", "2", `"busy"`, "3"}) {
		t.Errorf("got %q", got)
	}
	call(
		"GET",
		"/api/queues/"+id+"/dead",
		"",
	).Want(200, "index out of range", "at webhooks_test.go:", `"*** was refused"`, "not one JSON value")
}

func TestEventsWaitForAHandlerThatThisProgramLacks(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.NewDaemon(t, moodyConfig(sink))
	call, h := embedMoody(t, d)
	var id string
	call("POST", "/subscription", `{"type":"in","handler":{"name":"moody"}}`).Want(200).JSON(&id)
	if err := h.Close(); err != nil {
		t.Fatal(err)
	}

	d.Start()
	d.Admin("POST", "/publish/e", "1").Want(204)
	d.Admin("GET", "/subscription/"+id, "").Want(200, `"problem":"handler.name: this program has no handler`)
	testkit.Eventually(
		t,
		"the reason in the status",
		func() bool { return strings.Contains(d.MustCtl("status", id), "no handler") },
	)
	d.Stop()

	embedMoody(t, d)
	if got := sink.WaitLines(1); got[0] != "1" {
		t.Errorf("got %q", got)
	}
}
