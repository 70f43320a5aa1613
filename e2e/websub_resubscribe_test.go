package e2e

import (
	"net/http"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// A subscriber that restarts may unsubscribe and subscribe again before the hub has verified either.
func TestWebSubEndOfASubscriptionKeepsTheUpdatesOfTheNext(t *testing.T) {
	t.Parallel()
	h, c := startWebSub(t, websubOpen), newWebSubCallback(t)
	h.subscribe("news", c.URL)
	confirm := make(chan struct{})
	c.Respond(func(r testkit.Request) testkit.Reply {
		if r.Method == http.MethodPost && r.Header.Get("X-Hub-Signature") == "" { // It is for the old subscription.
			return testkit.Reply{Status: http.StatusServiceUnavailable}
		}
		reply := websubEcho(r)
		reply.Hold = confirm
		return reply
	})
	h.ask("unsubscribe", "news", c.URL)
	h.push("news", "for the old subscription")
	h.ask("subscribe", "news", c.URL, "hub.secret", "new")
	h.push("news", "for the new one")
	close(confirm)
	h.verified()
	h.push("news", "last")
	h.rest()
	c.want("for the new one", "last")
}
