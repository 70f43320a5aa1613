package e2e

import (
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"hash"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// The steps of websub.rocks' tests for a hub. Each ends on a push, which shows that nothing else came before it.
func TestWebSubRocks(t *testing.T) {
	t.Parallel()
	shared := startWebSub(t, websubOpen)
	shared.Token()
	for _, c := range []struct {
		name, contentType, secret string
		extra                     []string
		then                      string
	}{
		{name: "100 typical", contentType: "text/html; charset=UTF-8"},
		{name: "101 secret", contentType: "text/html", secret: "s3cr\xffet"},
		{name: "102 extra parameters", contentType: "text/html", extra: []string{"foo", "bar", "hub.foo", "hub.bar"}},
		{name: "103 resubscription", contentType: "text/html", then: "subscribe"},
		{name: "104 unsubscription", contentType: "text/html", then: "unsubscribe"},
		{name: "105 plain text", contentType: "text/plain;charset=ISO-8859-1"},
		{name: "106 JSON", contentType: "application/json"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			h, feed := websubHub{shared.Daemon, t}, newWebSubFeed(t, "")
			callback, witness := newWebSubCallback(t), newWebSubCallback(t)
			topic, content := feed.URL+"/blog?page=1", "{\"caf\xe9\":\r\n 1.0}\n"
			feed.set(c.contentType, content)
			h.subscribe(topic, witness.URL)
			h.subscribe(topic, callback.URL, append(c.extra, "hub.secret", c.secret)...)
			asked := callback.await(http.MethodGet, 1)[0].URL.Query()
			websubEqual(t, "the parameters", len(asked), 4)
			websubEqual(t, "the verification",
				asked.Get("hub.mode")+" "+asked.Get("hub.topic")+" "+asked.Get("hub.lease_seconds"),
				"subscribe "+topic+" 864000")
			if c.then != "" {
				h.ask(c.then, topic, callback.URL)
				h.verified()
				again := callback.await(http.MethodGet, 2)[1].URL.Query()
				websubEqual(t, "hub.mode", again.Get("hub.mode"), c.then)
				websubEqual(t, "a lease", again.Has("hub.lease_seconds"), c.then == "subscribe")
				websubEqual(t, "a repeated challenge", again.Get("hub.challenge") == asked.Get("hub.challenge"), false)
			}
			h.ping(topic)
			witness.want(content)
			if c.then == "unsubscribe" {
				h.subscribe(topic, callback.URL)
				h.push(topic, "end")
				callback.want("end")
				return
			}
			h.push(topic, "end")
			callback.want(content, "end")
			header := callback.got(http.MethodPost)[0].Header
			websubEqual(t, "Content-Type", header.Get("Content-Type"), c.contentType)
			websubEqual(t, "Link", strings.Join(header["Link"], "\n"),
				"<"+websubURL+`>; rel="hub", <`+topic+`>; rel="self"`)
			websubEqual(t, "a signature", header["X-Hub-Signature"] != nil, c.secret != "")
			if c.secret != "" {
				websubEqual(t, "the signature", header.Get("X-Hub-Signature"),
					websubSignature("sha256", sha256.New, c.secret, content))
			}
		})
	}
}

func TestWebSubRefusalsArePlainAndNameTheParameter(t *testing.T) {
	t.Parallel()
	h := startWebSub(t, `topics: ["http://127.0.0.1:1/feeds/*", advice], allow_networks: [127.0.0.1]`)
	const callback = "hub.callback=http://127.0.0.1:1/"
	const subscribe, ping = "hub.mode=subscribe&hub.topic=advice&", "hub.mode=publish&"
	for _, c := range []struct {
		body   string
		status int
		names  string
	}{
		{"", 400, "hub.mode"},
		{"hub.mode=denied", 400, "hub.mode"},
		{subscribe, 400, "hub.callback"},
		{subscribe + "hub.callback=ftp://127.0.0.1/", 400, "hub.callback"},
		{subscribe + "hub.callback=http://127.0.0.2:1/", 400, "hub.callback"},
		{subscribe + callback + "%0D%0AX:+1", 400, "hub.callback"},
		{subscribe + callback + "%zz", 400, "hub.callback"},
		{subscribe + callback + strings.Repeat("a", 2048), 400, "hub.callback"},
		{subscribe + callback + "&hub.topic=other", 400, "hub.topic"},
		{subscribe + callback + "&hub.secret=" + strings.Repeat("s", 200), 400, "hub.secret"},
		{subscribe + callback + "&hub.lease_seconds=-1", 400, "hub.lease_seconds"},
		{"hub.mode=subscribe&" + callback, 400, "hub.topic"},
		{"hub.mode=subscribe&hub.topic=other&" + callback, 403, "hub.topic"},
		{"hub.mode=unsubscribe&hub.topic=other&" + callback, 403, "hub.topic"},
		{"hub.mode=subscribe&hub.topic=http://127.0.0.1:1/feeds/%252e%252e/admin&" + callback, 400, "hub.topic"},
		{ping, 400, "hub.url"},
		{ping + "hub.url=advice", 400, "hub.url"},
		{ping + "hub.url=http://127.0.0.1:1/other", 403, "hub.url"},
		{ping + "hub.url=http://127.0.0.1:1/other/*", 403, "hub.url"},
		{ping + "hub.url=http://127.0.0.*/feeds/a", 400, "hub.url"},
		{ping + "hub.topic=*://127.0.0.1:1/feeds/a", 400, "hub.topic"},
		{ping + strings.Repeat("hub.url=http://127.0.0.1:1/feeds/*&", 17), 400, "hub.url"},
		{ping + strings.Repeat("a", 256<<10), 413, "256 KiB"},
	} {
		got := h.Post("/hub", c.body)
		if got.Status != c.status || !strings.Contains(got.Body, c.names) ||
			!strings.HasPrefix(got.Header.Get("Content-Type"), "text/plain") {
			t.Errorf("%.100s: got %d %s %q", c.body, got.Status, got.Header.Get("Content-Type"), got.Body)
		}
	}
	h.Get("/hub").Want(http.StatusMethodNotAllowed, "WebSub hub")
	h.Post("/topics?topic=advice", "x").Want(http.StatusUnauthorized)
	h.Get("/api/websub/subscribers").Want(http.StatusUnauthorized)
	h.Admin(http.MethodPost, "/topics?topic=other", "x").Want(http.StatusForbidden)
	h.Admin(http.MethodPost, "/topics", "x").Want(http.StatusBadRequest, "topic")
	websubEqual(t, "the hub", h.summary(), ctl.WebSub{URL: websubURL})

	h.Post("/hub", subscribe+callback+"&junk=%zz&hub.secret="+strings.Repeat("s", 199)).Want(http.StatusAccepted)
	h.Post("/hub", "hub.mode=unsubscribe&hub.topic=advice&hub.lease_seconds=never&"+callback).Want(http.StatusAccepted)
}

func TestWebSubChangesNothingWithoutTheExactEcho(t *testing.T) {
	t.Parallel()
	h, callback, elsewhere := startWebSub(t, websubOpen), newWebSubCallback(t), newWebSubCallback(t)
	const own = "b=%7e+1&hub.mode=mine;a"
	h.subscribe("advice", callback.URL+"/in?"+own+"#part", "hub.secret", "first")
	query := callback.got(http.MethodGet)[0].URL.RawQuery
	if !regexp.MustCompile("^" + regexp.QuoteMeta(own) + "&hub.challenge=[0-9a-f]{32}&").MatchString(query) {
		t.Fatalf("the query is %s", query)
	}
	before := h.subscribers()
	for _, spoil := range []func(*testkit.Reply, testkit.Request){
		func(r *testkit.Reply, _ testkit.Request) { r.Status = http.StatusNotFound },
		func(r *testkit.Reply, _ testkit.Request) { r.Status = http.StatusInternalServerError },
		func(r *testkit.Reply, _ testkit.Request) { r.Body += "\n" },
		func(r *testkit.Reply, _ testkit.Request) { r.Body = "" },
		func(r *testkit.Reply, _ testkit.Request) { r.HangUp = true },
		func(r *testkit.Reply, req testkit.Request) {
			r.Status, r.Header = http.StatusFound, http.Header{"Location": {elsewhere.URL + req.URL.RequestURI()}}
		},
	} {
		callback.Respond(func(req testkit.Request) testkit.Reply {
			reply := websubEcho(req)
			spoil(&reply, req)
			return reply
		})
		h.ask("subscribe", "advice", callback.URL+"/new")
		h.ask("subscribe", "advice", callback.URL+"/in?"+own+"#part", "hub.secret", "second", "hub.lease_seconds", "7200")
		h.ask("unsubscribe", "advice", callback.URL+"/in?"+own+"#part")
		h.verified()
		if after := h.subscribers(); !slices.Equal(before, after) {
			t.Fatalf("%+v became %+v", before, after)
		}
	}
	callback.Respond(websubEcho)
	h.push("advice", "x")
	got := callback.await(http.MethodPost, 1)[0]
	websubEqual(t, "the query", got.URL.RawQuery, own)
	websubEqual(t, "the signature", got.Header.Get("X-Hub-Signature"),
		websubSignature("sha256", sha256.New, "first", "x"))
	websubEqual(t, "the redirects followed", len(elsewhere.Requests()), 0)
}

func TestWebSubResubscriptionReplacesSecretAndLease(t *testing.T) {
	t.Parallel()
	h, callback := startWebSub(t, websubOpen), newWebSubCallback(t)
	for i, c := range []struct {
		topic, path, secret, lease string
		granted                    int
		hash                       string
		sum                        func() hash.Hash
	}{
		{"a~b", "/~me", "one", "7200", 7200, "sha1", sha1.New},
		{"a%7Eb", "/%7eme", "two", "1", 3600, "sha384", sha512.New384},
		{"%61~b", "/~%6De", "three", "99999999999999999999999", 2592000, "sha512", sha512.New},
		{"a~b", "/~me", "", "0", 864000, "sha256", nil},
	} {
		h.Reload(websubConfig(websubOpen + ", signature: " + c.hash))
		h.subscribe(c.topic, callback.URL+c.path, "hub.secret", c.secret, "hub.lease_seconds", c.lease)
		asked := callback.got(http.MethodGet)[i].URL.Query()
		websubEqual(t, "the verification", asked.Get("hub.topic")+" "+asked.Get("hub.lease_seconds"),
			fmt.Sprint(c.topic, " ", c.granted))
		all := h.subscribers()
		websubEqual(t, "the subscribers", len(all), 1)
		websubEqual(t, "the lease", time.Until(all[0].Expires).Round(10*time.Minute), time.Duration(c.granted)*time.Second)
		h.push("a~b", "x")
		want := ""
		if c.sum != nil {
			want = websubSignature(c.hash, c.sum, c.secret, "x")
		}
		websubEqual(t, "the signature", callback.await(http.MethodPost, i+1)[i].Header.Get("X-Hub-Signature"), want)
	}
}

func TestWebSubLeasesEndEvenWhileFailing(t *testing.T) {
	t.Parallel()
	h, callback := startWebSub(t, websubOpen+", lease: {min: 1s}"), newWebSubCallback(t)
	callback.answer(testkit.Reply{Status: http.StatusInternalServerError})
	h.ask("subscribe", "advice", callback.URL, "hub.lease_seconds", "2")
	h.push("advice", "x")
	testkit.EventuallyEqual(t, "the hub", ctl.WebSub{URL: websubURL}, h.summary)
	h.WaitLog("lease has lapsed")
	h.Restart()
	websubEqual(t, "the hub", h.summary(), ctl.WebSub{URL: websubURL})
}

func TestWebSubRetriesEveryFailureInOrderUntil410(t *testing.T) {
	t.Parallel()
	h := startWebSub(t, websubOpen)
	var callbacks []websubCallback
	for _, status := range []int{302, 400, 404, 413, 500} {
		callback := newWebSubCallback(t)
		h.subscribe("advice", callback.URL)
		callback.Script(testkit.Reply{Status: status})
		callbacks = append(callbacks, callback)
	}
	h.push("advice", "1")
	h.push("advice", "2")
	for _, callback := range callbacks {
		callback.want("1", "2")
	}
	callbacks[0].answer(testkit.Reply{Status: http.StatusGone})
	h.push("advice", "3")
	testkit.EventuallyEqual(t, "the hub", ctl.WebSub{URL: websubURL, Topics: 1, Subscribers: 4}, h.summary)
}

func TestWebSubHangingDelaysNoOther(t *testing.T) {
	t.Parallel()
	h, feed := startWebSub(t, websubOpen), newWebSubFeed(t, "news")
	stuck, callback := newWebSubCallback(t), newWebSubCallback(t)
	never := testkit.Reply{Hold: make(chan struct{})}
	for i := range 20 {
		h.ask("subscribe", feed.URL, fmt.Sprint(stuck.URL, "/", i))
	}
	h.subscribe(stuck.URL+"/feed", callback.URL)
	h.subscribe(feed.URL, callback.URL+"/early")
	stuck.SetReply(never)
	h.ping(stuck.URL + "/feed")
	for range 8 {
		h.ask("subscribe", "advice", stuck.URL)
	}
	h.form("hub.mode", "subscribe", "hub.topic", "advice", "hub.callback", stuck.URL).
		Want(http.StatusServiceUnavailable, "hub.callback")
	h.push(feed.URL, "first")
	stuck.await(http.MethodPost, 20)
	stuck.await(http.MethodGet, 22)
	callback.want("first")

	h.ask("subscribe", feed.URL, callback.URL+"/late")
	h.ping(feed.URL)
	callback.want("first", "news", "news")
	websubEqual(t, "the requests that hang", len(stuck.Requests()), 42)
}

func TestWebSubWorkSurvivesACrash(t *testing.T) {
	t.Parallel()
	h, feed := startWebSub(t, websubOpen), newWebSubFeed(t, "")
	healthy, slow, joining := newWebSubCallback(t), newWebSubCallback(t), newWebSubCallback(t)
	never := testkit.Reply{Hold: make(chan struct{})}
	h.subscribe(feed.URL, healthy.URL)
	h.subscribe(feed.URL, slow.URL, "hub.secret", "kept")
	slow.answer(testkit.Reply{Status: http.StatusServiceUnavailable})
	h.push(feed.URL, "before")
	healthy.want("before")
	h.Restart() // A clean stop repeats nothing.

	joining.SetReply(never)
	feed.SetReply(never)
	h.ask("subscribe", feed.URL, joining.URL)
	h.ping(feed.URL)
	joining.await(http.MethodGet, 1)
	feed.WaitRequests(1)
	h.Kill()
	joining.Respond(websubEcho)
	slow.Respond(websubEcho)
	feed.set("", "pinged")
	h.Start()
	healthy.want("before", "pinged")
	slow.want("before", "pinged")
	joining.want("pinged")
	got := slow.got(http.MethodPost)
	websubEqual(t, "the signature", got[len(got)-1].Header.Get("X-Hub-Signature"),
		websubSignature("sha256", sha256.New, "kept", "pinged"))
	testkit.EventuallyEqual(t, "the stored bytes", 0, func() int64 { return h.summary().StoredBytes })
}

func TestWebSubDenials(t *testing.T) {
	t.Parallel()
	h, first, second := startWebSub(t, websubOpen+", max_subscriptions: 1"), newWebSubCallback(t), newWebSubCallback(t)
	denied := func(c websubCallback, n int) {
		t.Helper()
		query := c.await(http.MethodGet, n)[n-1].URL.Query()
		websubEqual(t, "the denial", query.Get("hub.mode")+" "+query.Get("hub.topic")+query.Get("hub.challenge"),
			"denied advice")
	}
	h.subscribe("advice", first.URL)
	h.subscribe("advice", second.URL)
	denied(second, 1)
	h.subscribe("advice", first.URL, "hub.secret", "renewed")
	all := h.subscribers()
	if len(all) != 1 || all[0].Callback != first.URL || all[0].Signature == "" {
		t.Fatalf("the subscribers are %+v", all)
	}
	h.MustCtl("websub", "delete", all[0].ID)
	denied(first, 3)
	websubEqual(t, "the subscribers", len(h.subscribers()), 0)
}

func TestWebSubCommandsAndCounter(t *testing.T) {
	t.Parallel()
	h, callback := startWebSub(t, websubOpen), newWebSubCallback(t)
	callback.answer(testkit.Reply{Status: http.StatusForbidden, Body: "not hunter2secret"})
	added := h.CtlStdin("hunter2secret\r\n", "websub", "add", "--topic", "advice",
		"--callback", callback.URL+"/?key=tok3nvalue",
		"--secret", "-", "--signature", "sha1", "--expires", "2099-01-31 12:00:00")
	id := strings.TrimSpace(added.Stdout)
	for i := range 4 {
		h.MustCtl("websub", "add", "--topic", "other", "--callback", fmt.Sprint(callback.URL, "/", i))
	}
	h.push("advice", "x")
	websubEqual(t, "the signature", callback.await(http.MethodPost, 1)[0].Header.Get("X-Hub-Signature"),
		websubSignature("sha1", sha1.New, "hunter2secret", "x"))
	websubEqual(t, "the verifications", len(callback.got(http.MethodGet)), 0)
	h.WaitLog("subscriber is failing")
	if strings.Contains(h.Logs(), "callback=") || strings.Contains(h.Logs(), `"callback"`) {
		t.Errorf("the log has a callback, whose path may be its password:\n%s", h.Logs())
	}

	shown := h.MustCtl("websub", "show", id) + h.MustCtl("websub", "list") +
		h.MustCtl("websub", "status") + h.Logs()
	for _, want := range []string{
		"expires: 2099-01-31T12:00:00Z", "waiting: 1", "error: HTTP 403: not ***", "subscribers: 5", "failing: 1",
	} {
		websubEqual(t, want+" in "+shown, strings.Contains(shown, want), true)
	}
	websubEqual(t, "a secret in "+shown, strings.Contains(shown, "hunter2") || strings.Contains(shown, "tok3n"), false)
	var failing ctl.Subscriber
	listed := h.MustCtl("websub", "list", "--failing", "--json")
	if err := json.Unmarshal([]byte(listed), &failing); err != nil || failing.ID != id {
		t.Fatalf("got %+v (%v)", failing, err)
	}
	var ids []string
	for page := (ctl.SubscriberPage{Next: "0"}); page.Next != ""; {
		reply := h.Admin(http.MethodGet, "/api/websub/subscribers?topic=other&limit=3&after="+page.Next, "")
		page = ctl.SubscriberPage{}
		reply.Want(http.StatusOK).JSON(&page)
		for _, s := range page.Subscribers {
			ids = append(ids, s.ID)
		}
	}
	websubEqual(t, "the pages", slices.IsSorted(ids) && len(ids) == 4 && len(slices.Compact(ids)) == 4, true)
	for _, args := range [][]string{
		{"show", "nobody"}, {"add", "--topic", "a"},
		{"add", "--topic", "a", "--callback", callback.URL, "--expires", "2001-01-01"},
	} {
		websubEqual(t, fmt.Sprint("the exit of ", args), h.Ctl(append([]string{"websub"}, args...)...).Code, 1)
	}

	for path, want := range map[string]string{
		"/counter.svg?topic=other": "4", "/counter.php?topic=advice": "1",
		"/counter.svg?topic=" + url.QueryEscape("<b>"): "0",
	} {
		got := h.Get(path).Want(http.StatusOK)
		var image struct {
			Texts []string `xml:"g>text"`
		}
		if err := xml.Unmarshal([]byte(got.Body), &image); err != nil || !slices.Contains(image.Texts, want) ||
			got.Header.Get("Content-Type") != "image/svg+xml" {
			t.Errorf("%s: %s (%v)", path, got.Body, err)
		}
	}
}

func TestWebSubFollowsReloads(t *testing.T) {
	t.Parallel()
	h, callback := websubHub{testkit.Start(t, "queues: []"), t}, newWebSubCallback(t)
	h.form("hub.mode", "publish").Want(http.StatusNotFound)
	h.Reload(websubConfig(websubOpen))
	h.subscribe("advice", callback.URL)
	h.subscribe("other", callback.URL)
	callback.answer(testkit.Reply{Status: http.StatusServiceUnavailable})
	h.push("advice", "kept")

	h.Reload("queues: []")
	h.form("hub.mode", "publish").Want(http.StatusNotFound)
	h.Admin(http.MethodGet, "/api/websub", "").Want(http.StatusNotFound, "is off")
	callback.Respond(websubEcho)
	h.Reload(websubConfig("topics: [advice], allow_networks: [127.0.0.1]"))
	callback.want("kept")
	h.form("hub.mode", "subscribe", "hub.topic", "other", "hub.callback", callback.URL).Want(http.StatusForbidden)
	h.ask("unsubscribe", "other", callback.URL)
	h.verified()
	websubEqual(t, "the subscribers", len(h.subscribers()), 1)

	h.Reload(`websub: {url: "https://hub.example.org", topics: [advice]}`)
	h.Post("/", "hub.mode=subscribe").Want(http.StatusBadRequest, "hub.callback")
	h.Post("/hub", "hub.mode=subscribe").Want(http.StatusNotFound)
	h.push("advice", "refused") // The connection that is open must not outlive the permission.
	h.WaitLog("not a public address")
	callback.want("kept")

	h.WriteConfig(`websub: {url: "https://hub.example.org/topics", topics: [advice]}`)
	if got := h.Ctl("reload"); got.Code != 1 || !strings.Contains(got.Stderr, "taken by another route") {
		t.Errorf("got %+v", got)
	}
}
