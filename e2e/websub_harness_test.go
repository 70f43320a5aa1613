package e2e

import (
	"cmp"
	"crypto/hmac"
	"encoding/hex"
	"fmt"
	"hash"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

const (
	websubURL  = "https://hub.example.org/hub"
	websubOpen = `topics: ["*"], allow_networks: [127.0.0.1]`
)

// websubHub is a daemon with a WebSub hub at /hub.
type websubHub struct {
	*testkit.Daemon
	t *testing.T
}

func websubConfig(keys string) string { return fmt.Sprintf("websub: {url: %q, %s}", websubURL, keys) }

func startWebSub(t *testing.T, keys string, options ...testkit.Option) websubHub {
	t.Helper()
	return websubHub{testkit.Start(t, websubConfig(keys), options...), t}
}

// form posts names and values in turn to the hub.
func (h websubHub) form(pairs ...string) testkit.Response {
	h.t.Helper()
	form := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		form.Add(pair[0], pair[1])
	}
	return h.Post("/hub", form.Encode(), "Content-Type: application/x-www-form-urlencoded")
}

// ask makes a request and does not wait for its verification.
func (h websubHub) ask(mode, topic, callback string, more ...string) {
	h.t.Helper()
	h.form(append([]string{"hub.mode", mode, "hub.topic", topic, "hub.callback", callback}, more...)...).
		Want(http.StatusAccepted)
}

func (h websubHub) subscribe(topic, callback string, more ...string) {
	h.t.Helper()
	h.ask("subscribe", topic, callback, more...)
	h.verified()
}

func (h websubHub) ping(topic string) {
	h.t.Helper()
	h.form("hub.mode", "publish", "hub.topic", topic).Want(http.StatusNoContent)
}

func (h websubHub) push(topic, body string) {
	h.t.Helper()
	h.Admin(http.MethodPost, "/topics?topic="+url.QueryEscape(topic), body, "Content-Type: text/plain").
		Want(http.StatusNoContent)
}

func (h websubHub) summary() (sum ctl.WebSub) {
	h.t.Helper()
	h.Admin(http.MethodGet, "/api/websub", "").Want(http.StatusOK).JSON(&sum)
	return sum
}

func (h websubHub) subscribers() []ctl.Subscriber {
	h.t.Helper()
	var page ctl.SubscriberPage
	h.Admin(http.MethodGet, "/api/websub/subscribers", "").Want(http.StatusOK).JSON(&page)
	return page.Subscribers
}

func (h websubHub) verified() {
	h.t.Helper()
	testkit.EventuallyEqual(h.t, "the requests to verify", 0, func() int { return h.summary().Verifying })
}

// rest waits until every ping is fetched and every update delivered.
func (h websubHub) rest() {
	h.t.Helper()
	testkit.EventuallyEqual(h.t, "the hub's work", 0, func() int {
		sum := h.summary()
		return sum.Verifying + sum.Fetching + sum.Waiting
	})
}

// websubCallback confirms every request and takes every update, until told otherwise.
type websubCallback struct {
	*testkit.Sink
	t *testing.T
}

func websubEcho(r testkit.Request) testkit.Reply {
	return testkit.Reply{Body: r.URL.Query().Get("hub.challenge")}
}

func newWebSubCallback(t *testing.T) websubCallback {
	c := websubCallback{testkit.NewSink(t), t}
	c.Respond(websubEcho)
	return c
}

// answer sets the reply to updates.
func (c websubCallback) answer(reply testkit.Reply) {
	c.Respond(func(r testkit.Request) testkit.Reply {
		if r.Method == http.MethodPost {
			return reply
		}
		return websubEcho(r)
	})
}

func (c websubCallback) got(method string) []testkit.Request {
	return slices.DeleteFunc(c.Requests(), func(r testkit.Request) bool { return r.Method != method })
}

func (c websubCallback) await(method string, n int) []testkit.Request {
	c.t.Helper()
	c.Wait(fmt.Sprint(n, " of ", method), func([]testkit.Request) bool { return len(c.got(method)) >= n })
	return c.got(method)
}

// want waits for these updates to be taken, and requires that no others were.
func (c websubCallback) want(bodies ...string) {
	c.t.Helper()
	testkit.EventuallyEqual(c.t, "what the subscriber took", strings.Join(bodies, "|"), func() string {
		var taken []string
		for _, r := range c.got(http.MethodPost) {
			if r.Status/100 == 2 {
				taken = append(taken, r.Body)
			}
		}
		return strings.Join(taken, "|")
	})
}

// websubFeed serves one content at every path.
type websubFeed struct{ *testkit.Sink }

func newWebSubFeed(t *testing.T, body string) websubFeed {
	f := websubFeed{testkit.NewSink(t)}
	f.set("", body)
	return f
}

func (f websubFeed) set(contentType, body string) {
	header := http.Header{"Content-Type": {cmp.Or(contentType, "application/atom+xml")}}
	f.SetReply(testkit.Reply{Header: header, Body: body})
}

func websubSignature(name string, sum func() hash.Hash, secret, body string) string {
	mac := hmac.New(sum, []byte(secret))
	mac.Write([]byte(body))
	return name + "=" + hex.EncodeToString(mac.Sum(nil))
}

func websubEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}
