package inbox

import (
	"net/http"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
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
