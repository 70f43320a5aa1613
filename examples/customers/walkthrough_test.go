// Package customers holds a runnable example of sending signed webhooks to customers. See walkthrough.sh.
package customers

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

const (
	oldSecret = "whsec_dGhlIGZpcnN0IHNlY3JldCBvZiBjdXN0b21lciA3"
	newSecret = "whsec_dGhlIHNlY29uZCBzZWNyZXQgb2YgY3VzdG9tZXIgNw=="
)

// describe gives a request's type, and the secrets that verify it.
func describe(t *testing.T, r testkit.Request) string {
	text := r.Header.Get("X-Bulkhub-Type")
	for _, s := range [][2]string{{"old", oldSecret}, {"new", newSecret}} {
		verifier, err := webhooks.NewWebhook(s[1])
		if err != nil {
			t.Fatal(err)
		}
		if verifier.Verify(r.Raw, r.Header) == nil {
			text += " " + s[0]
		}
	}
	return text
}

func TestTheWalkthrough(t *testing.T) {
	testkit.Need(t, "curl")
	config, err := os.ReadFile("hub.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const token = "SHOP_TOKEN=the-token-of-the-shop"
	d, receiver := testkit.Start(t, string(config), testkit.WithEnv(token)), testkit.NewSink(t)
	run := testkit.Command{Path: "sh", Args: []string{"walkthrough.sh"}, Env: []string{
		token, "HUB=" + d.URL, "RECEIVER=" + receiver.URL, "HUB_SOCKET=" + d.Socket, "no_proxy=127.0.0.1",
		"PATH=" + filepath.Dir(testkit.Bin(t, "hubctl")) + ":" + os.Getenv("PATH"),
	}}.Run(t)
	if run.Code != 0 || !strings.Contains(run.Stdout, "/orders") {
		t.Fatalf("got %+v", run)
	}

	requests := receiver.Requests()
	var got []string
	for _, r := range requests {
		got = append(got, describe(t, r))
	}
	want := []string{"order.created old", "order.paid old new", "order.shipped new", "order.shipped new"}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	if first, again := requests[2].Header.Get("Webhook-Id"), requests[3].Header.Get("Webhook-Id"); first != again {
		t.Errorf("it was sent as %s, and again as %s", first, again)
	}
}
