package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestWebSubSendsOnlyChanges(t *testing.T) {
	t.Parallel()
	h, feed, callback := startWebSub(t, websubOpen), newWebSubFeed(t, ""), newWebSubCallback(t)
	const date = "Mon, 02 Jan 2006 15:04:05 GMT"
	h.subscribe(feed.URL, callback.URL)
	fetch := func(reply testkit.Reply) string {
		t.Helper()
		feed.SetReply(reply)
		h.ping(feed.URL)
		h.rest()
		got := feed.Requests()
		return got[len(got)-1].Header.Get("If-None-Match") + got[len(got)-1].Header.Get("If-Modified-Since")
	}
	websubEqual(t, "the conditions",
		fetch(testkit.Reply{Body: "one", Header: http.Header{"Etag": {`"1"`}, "Last-Modified": {date}}}), "")
	callback.want("one")
	h.Restart()
	websubEqual(t, "the conditions", fetch(testkit.Reply{Status: http.StatusNotModified}), `"1"`+date)
	// Content that is less than a second old may change again under the same date.
	websubEqual(t, "the conditions",
		fetch(testkit.Reply{Body: "one", Header: http.Header{"Date": {date}, "Last-Modified": {date}}}), `"1"`+date)
	websubEqual(t, "the conditions", fetch(testkit.Reply{Body: "two"}), "")
	callback.want("one", "two")
}

func TestWebSubBurstOfPingsIsOneFetchMore(t *testing.T) {
	t.Parallel()
	h, feed, callback := startWebSub(t, websubOpen), newWebSubFeed(t, "new"), newWebSubCallback(t)
	release := make(chan struct{})
	feed.Script(testkit.Reply{Body: "old", Hold: release})
	h.subscribe(feed.URL, callback.URL)
	h.ping(feed.URL)
	feed.WaitRequests(1)
	for range 50 {
		h.ping(feed.URL)
	}
	close(release)
	callback.want("old", "new")
	h.rest()
	websubEqual(t, "the fetches", len(feed.Requests()), 2)
}

func TestWebSubPingsInEverySpelling(t *testing.T) {
	t.Parallel()
	h, feed, callback := startWebSub(t, websubOpen), newWebSubFeed(t, "x"), newWebSubCallback(t)
	for _, path := range []string{
		"/a", "/b", "/c", "/d", "/e", "/f", "/tags/1.xml", "/tags/2/3.xml", "/tags/4.json", "/quiet",
	} {
		h.ask("subscribe", feed.URL+path, callback.URL)
	}
	h.form("hub.mode", "publish", "hub.url", feed.URL+"/a", "hub.url", feed.URL+"/%62",
		"hub.url[]", feed.URL+"/c", "hub.url[0]", feed.URL+"/d",
		"hub.topic", feed.URL+"/e", "hub.url", feed.URL+"/tags/*.xml",
		"hub.url", feed.URL+"/nobody").Want(http.StatusNoContent)
	const part = "--b\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n"
	h.Post("/hub", fmt.Sprintf(part+part+"--b--\r\n", "hub.mode", "publish", "hub.url", feed.URL+"/f"),
		"Content-Type: multipart/form-data; boundary=b").Want(http.StatusNoContent)
	callback.await(http.MethodPost, 8)
	h.rest()
	var paths []string
	for _, r := range feed.Requests() {
		paths = append(paths, r.URL.Path)
	}
	slices.Sort(paths)
	websubEqual(t, "what was fetched", strings.Join(paths, " "), "/a /b /c /d /e /f /tags/1.xml /tags/2/3.xml")
}

func TestWebSubFailedFetches(t *testing.T) {
	t.Parallel()
	h, feed, callback := startWebSub(t, websubOpen), newWebSubFeed(t, "mended"), newWebSubCallback(t)
	huge, endless := newWebSubFeed(t, strings.Repeat("x", 10<<20+1)), newWebSubFeed(t, "")
	feed.Script(testkit.Reply{Status: http.StatusBadGateway, Body: "an error page"})
	endless.SetReply(testkit.Reply{Status: http.StatusFound, Header: http.Header{"Location": {"/again"}}})
	for _, topic := range []string{feed.URL, huge.URL, endless.URL} {
		h.subscribe(topic, callback.URL)
		h.ping(topic)
	}
	callback.want("mended")
	h.WaitLog("more than 5 times")
	h.WaitLog("larger than 10 MiB")
	for _, s := range h.subscribers() {
		websubEqual(t, "a fetch error for "+s.Topic, s.FetchError != nil, s.Topic != feed.URL)
	}
	huge.set("", strings.Repeat("x", 10<<20))
	h.ping(huge.URL)
	websubEqual(t, "the largest content", len(callback.await(http.MethodPost, 2)[1].Body), 10<<20)
}

// Every address here is loopback, which is not public.
func TestWebSubReachesOnlyAllowedAddresses(t *testing.T) {
	t.Parallel()
	named, private, proxy := newWebSubFeed(t, "news"), newWebSubCallback(t), testkit.NewSink(t)
	h := startWebSub(t, fmt.Sprintf(`topics: ["*", "%s/feeds/*"]`, named.URL),
		testkit.WithEnv("HTTP_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy="))
	byName := func(u string) string { return strings.Replace(u, "127.0.0.1", "localhost", 1) }
	h.form("hub.mode", "subscribe", "hub.topic", "advice", "hub.callback", private.URL).
		Want(http.StatusBadRequest, "public address")
	h.subscribe("advice", byName(private.URL))
	websubEqual(t, "the subscribers", len(h.subscribers()), 0)

	named.Respond(func(r testkit.Request) testkit.Reply {
		if r.URL.Path == "/feeds/moved" {
			return testkit.Reply{Status: http.StatusFound, Header: http.Header{"Location": {private.URL}}}
		}
		return testkit.Reply{Body: "news"}
	})
	for _, topic := range []string{
		named.URL + "/feeds/a", named.URL + "/feeds/moved", named.URL + "/admin", private.URL, byName(private.URL),
	} {
		h.MustCtl("websub", "add", "--topic", topic,
			"--callback", byName(named.URL)+"/callback", "--expires", time.Hour.String())
		h.ping(topic)
	}
	testkit.EventuallyEqual(t, "the topics to fetch and the failing subscribers", [2]int{0, 1}, func() [2]int {
		sum := h.summary()
		return [2]int{sum.Fetching, sum.Failing}
	})
	for _, s := range h.subscribers() {
		refusal := s.FetchError
		if s.Topic == named.URL+"/feeds/a" {
			refusal = s.Error
		}
		if refusal == nil || !strings.Contains(refusal.Reason, "not a public address") {
			t.Errorf("%s: %+v", s.Topic, refusal)
		}
	}
	websubEqual(t, "the requests to the named host, the private one and the proxy",
		[3]int{len(named.Requests()), len(private.Requests()), len(proxy.Requests())}, [3]int{2, 0, 0})
}
