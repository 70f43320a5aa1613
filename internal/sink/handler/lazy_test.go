package handlersink

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// keepOneSender has every subscription push the one before it out of recentSenders.
func keepOneSender(t *testing.T) {
	usual := recentSenders
	recentSenders = &senderList{limit: 1}
	t.Cleanup(func() { recentSenders = usual })
}

func storedSender(t *testing.T, id, config string) *lazySender {
	t.Helper()
	return storedSenderOf(t, "", id, config)
}

// storedSenderOf is storedSender for a subscription that a token owns.
func storedSenderOf(t *testing.T, owner, id, config string) *lazySender {
	t.Helper()
	record := &topology.Record{ID: id, Registration: ctl.Registration{
		Type: schema.Strings{"t"}, Handler: &schema.Handler{Name: PassThrough, Config: json.RawMessage(config)},
	}}
	record.Owner = owner
	spec, err := Compiler{Config: schema.Default()}.Stored(record)
	if err != nil {
		t.Fatal(err)
	}
	sender, err := spec.NewSender("")
	if err != nil {
		t.Fatal(err)
	}
	lazy := sender.(*lazySender)
	t.Cleanup(func() { _ = lazy.Close() })
	return lazy
}

func mustDeliver(t *testing.T, l *lazySender) {
	t.Helper()
	result := l.Send(t.Context(), []queue.Item{{Kind: queue.JSON, Data: []byte("{}")}})
	if result.Verdict != batcher.Delivered {
		t.Fatalf("%s: %+v", l.ID, result.Outcome)
	}
}

func TestASenderIsDroppedDuringARequestAndMadeAgain(t *testing.T) {
	keepOneSender(t)
	arrived, answer := make(chan struct{}, 2), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Path") != r.URL.Path {
			w.WriteHeader(http.StatusBadRequest)
		}
		if r.URL.Path == "/slow" {
			arrived <- struct{}{}
			<-answer
		}
	}))
	defer server.Close()
	const config = `{"callback":"%s/%s","headers":{"X-Path":"/%[2]s"}}`
	slow := storedSender(t, "slow", fmt.Sprintf(config, server.URL, "slow"))
	quick := storedSender(t, "quick", fmt.Sprintf(config, server.URL, "quick"))

	inFlight := make(chan batcher.Result)
	go func() { inFlight <- slow.Send(t.Context(), []queue.Item{{Data: []byte("1")}}) }()
	<-arrived
	mustDeliver(t, quick)
	close(answer)
	if result := <-inFlight; result.Verdict != batcher.Delivered || slow.sender != nil {
		t.Errorf("the request ended with %+v, and the sender is %v", result.Outcome, slow.sender)
	}
	mustDeliver(t, slow)

	_ = slow.Close()
	mustDeliver(t, slow)
	if kept := recentSenders.senders.Len(); kept != 0 {
		t.Errorf("%d senders are kept after Close", kept)
	}
}

func TestAFetchedTokenOutlastsOtherSubscriptions(t *testing.T) {
	keepOneSender(t)
	var fetched atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			fetched.Add(1)
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"access_token":"t","token_type":"bearer"}`)
		}
	}))
	defer server.Close()
	withToken := storedSender(t, "a", fmt.Sprintf(
		`{"callback":"%s","oauth2":{"token_url":"%[1]s/token","client_id":"i","client_secret":"s"}}`, server.URL))
	plain := storedSender(t, "b", fmt.Sprintf(`{"callback":%q}`, server.URL))
	for range 2 {
		mustDeliver(t, withToken)
		mustDeliver(t, plain)
	}
	if fetched.Load() != 1 {
		t.Errorf("%d tokens were fetched", fetched.Load())
	}
}

func TestASenderThatIsMadeAgainKeepsItsAddressGuard(t *testing.T) {
	keepOneSender(t)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	config := fmt.Sprintf(`{"callback":%q}`, server.URL)
	guarded, plain := storedSenderOf(t, "a-token", "guarded", config), storedSender(t, "plain", config)
	for range 2 {
		result := guarded.Send(t.Context(), []queue.Item{{Kind: queue.JSON, Data: []byte("{}")}})
		if !strings.Contains(result.Reason, "auth.allow_networks") {
			t.Fatalf("the request ended with %+v", result.Outcome)
		}
		mustDeliver(t, plain)
		if guarded.sender != nil {
			t.Fatal("the sender was kept")
		}
	}
}
