package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// hostileMarkup would run, or show as an element, if any page took it for markup.
const hostileMarkup = `<script>window.hacked=1</script><img id=planted src=x onerror=window.hacked=1>`

func (b browser) unharmed() {
	b.t.Helper()
	if b.eval(`window.hacked ?? document.querySelector('#planted, main script')`) != "null" {
		b.t.Fatal("text became markup")
	}
}

func TestDashboardFindsAFailingQueueAndReplaysADeadLetter(t *testing.T) {
	t.Parallel()
	b, sink := newBrowser(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("queues:\n  - {id: audit, url: %q}\n  - {id: logs, url: '%[1]s/?key=url-secret', concurrency: 2, retry: {min: 1h, max: 1h}}\n", sink.URL))
	letter := `{"html":"` + hostileMarkup + `"}`
	sink.SetReply(testkit.Reply{Status: http.StatusBadRequest, Body: "unmapped " + hostileMarkup})
	d.Publish("logs", letter, `{"doomed":1}`)
	d.WaitCount("logs", 0)
	sink.SetReply(testkit.Reply{Status: http.StatusServiceUnavailable, Body: "shards are down " + hostileMarkup})
	d.Publish("logs", testkit.Events(0, 30)...)

	b.open(d.MustCtl("ui"))
	b.sees("h1", "1 queue needs attention")
	b.sees("tbody tr:first-child", "Failing")
	if url := b.eval("location.href"); url != d.URL+"/ui/" {
		t.Errorf("the address is %s", url)
	}
	b.fits("overview")
	b.click("a.alert", "HTTP 503: shards are down "+hostileMarkup)
	b.sees("h1", "logs")
	b.click("summary", `{"n":0}`)
	b.sees("pre", `{"n":0}`)
	b.click("summary", `{"html"`)
	b.sees("details pre", letter)
	b.unharmed()
	b.fits("queue")
	if strings.Contains(b.eval("document.body.outerHTML"), "url-secret") {
		t.Error("the page shows a secret")
	}

	sink.SetStatus(http.StatusOK)
	b.click(".heading button", "Retry now")
	d.WaitCount("logs", 0)
	b.click(".heading button", "Stop")
	b.sees("h1", "Stopped")
	b.click("details[open] button", "Replay")
	b.sees(".toast", "Replayed 1 dead letter")
	d.WaitCount("logs", 1)
	b.click(".heading button", "Start")
	if lines := sink.WaitLines(31); lines[30] != letter {
		t.Errorf("the replay delivered %s", lines[30])
	}

	b.click("button", "Purge all")
	b.sees("dialog", "Purge all dead letters")
	b.fits("confirm")
	b.click("dialog button", "Cancel")
	b.until("!document.querySelector('dialog')")
	if !strings.Contains(d.MustCtl("dead", "list", "logs"), "doomed") {
		t.Fatal("a cancelled purge took effect")
	}
	b.click("button", "Purge all")
	b.click("dialog button", "Purge")
	b.sees("h3", "No dead letters")
	b.sees("h1", "Healthy")

	d.Stop()
	b.sees("#banner", "hubd does not answer")
	b.fits("offline")
	d.Start()
	b.sees("#pulse", "Live")
}

func TestDashboardShowsWebhooksWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	b, sink := newBrowser(t), testkit.NewSink(t)
	d := testkit.Start(t, "")
	b.open(d.MustCtl("ui"))
	for tab, text := range map[string]string{
		"Queues": "Add a queue", "Inbox": "The inbox is off", "Endpoints": "No endpoints", "Subscriptions": "No subscriptions", "WebSub": "The WebSub hub is off",
	} {
		b.click("nav a", tab)
		b.sees("h3", text)
		b.fits("empty-" + strings.ToLower(tab))
	}

	config := "inbox: {}\nwebsub: {url: 'http://127.0.0.1/hub', topics: [news], allow_networks: [127.0.0.0/8]}\nqueues:\n"
	for i := range 120 {
		config += fmt.Sprintf("  - {id: q%03d, url: %q}\n", i, sink.URL)
	}
	d = testkit.Start(t, config)
	var endpoint string
	d.Admin("POST", "/endpoint", `{"type":"deploy","tags":["ci","prod"],"description":"`+hostileMarkup+`"}`).Want(200).JSON(&endpoint)
	d.Admin("POST", "/subscription", `{"type":"deploy","tags":["prod"],"description":"Tell the chat","handler":{"name":"pass-through","config":{"callback":"`+sink.URL+`/chat?key=hush-hush"}}}`).Want(200)
	d.Admin("POST", "/api/websub/subscribers", `{"topic":"news","callback":"`+sink.URL+`/reader?key=hush-hush","secret":"hush-hush"}`).Want(200)
	for i := range 26 {
		d.Post("/hooks/github?token=hush-hush", fmt.Sprintf("delivery %d: %s", i, hostileMarkup), "Authorization: Bearer hush-hush", "Cookie: id=hush-hush", "X-Event: push").Want(200)
	}
	check := func(name string) {
		t.Helper()
		if page := b.eval("document.body.outerHTML"); strings.Contains(page, "hush-hush") || strings.Contains(page, endpoint) {
			t.Errorf("the page %s holds a secret:\n%s", name, page)
		}
		b.unharmed()
		b.fits(name)
	}

	b.open(d.MustCtl("ui"))
	b.sees(".pager", "1–50 of 121")
	b.click("button", "Next")
	b.sees(".pager", "51–100 of 121")
	b.fill("input[type=search]", "q11")
	b.until("document.querySelectorAll('tbody tr').length === 10")
	check("many")

	b.click("nav a", "Endpoints")
	b.sees("td", hostileMarkup)
	check("endpoints")
	b.click("nav a", "Subscriptions")
	b.sees("tr", "Tell the chat")
	check("subscriptions")
	b.click("nav a", "WebSub")
	b.sees("td", "/reader?key=***")
	check("websub")

	b.click("nav a", "Inbox")
	b.click("summary", "delivery 25:")
	b.sees("dl", "Authorization")
	b.sees("pre", "delivery 25: "+hostileMarkup)
	check("inbox")
	b.click("button", "Next")
	b.click("summary", "delivery 0:")
	b.click("details button", "Delete")
	b.click("dialog button", "Delete")
	b.sees(".heading", "25 records")
}

func TestDashboardSignInAndOut(t *testing.T) {
	t.Parallel()
	b, sink := newBrowser(t), testkit.NewSink(t)
	config := func(token string) string {
		return fmt.Sprintf("auth: {admin_token: %s}\nqueues: [{id: logs, url: %q}]\n", token, sink.URL)
	}
	const first, second = "the-first-admin-token", "the-second-admin-token"
	d := testkit.Start(t, config(first))

	b.open(d.URL + "/ui/#signin=link.1.stale")
	b.sees("#problem", "This link has expired")
	b.fill("#token", "wrong\r")
	b.sees("#problem", "That is not the admin token")
	b.fits("signin")
	b.open(d.URL + "/ui/#/queues/logs")
	b.fill("#token", first+"\r")
	b.sees("h1", "Healthy")
	history, err := inBrowser(b, chromedp.NavigationEntries())
	if err != nil {
		t.Fatal(err)
	}
	kept := d.Logs() + b.eval("JSON.stringify([localStorage, sessionStorage, document.cookie])")
	for _, entry := range history.Entries {
		kept += entry.URL
	}
	if strings.Contains(kept, first) {
		t.Errorf("the token was kept: %s", kept)
	}

	// A page on another port gets the cookie, and has it sent with its own requests.
	cookies := make(chan string, 1)
	neighbour := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ui/" {
			cookies <- r.Header.Get("Cookie")
		}
		_, _ = w.Write([]byte("<!doctype html>hello"))
	}))
	defer neighbour.Close()
	b.open(neighbour.URL + "/ui/")
	for _, path := range []string{"/api/subqueues/logs/stop", "/api/reload"} {
		b.eval(fmt.Sprintf("fetch(%q, {method: 'POST', mode: 'no-cors', credentials: 'include'})", d.URL+path))
	}
	if status := d.MustCtl("status", "logs"); !strings.Contains(status, "state: running") || strings.Contains(d.Logs(), "reloaded") {
		t.Errorf("another site gave an order:\n%s", status)
	}
	cookie := <-cookies
	d.Get("/ui/", "Cookie: "+cookie).Want(200)
	_, pass, _ := strings.Cut(cookie, "=")
	d.Get("/api/queues", "Cookie: "+cookie, "Authorization: Bearer "+pass).Want(401)
	d.Post("/ui/session", `{"link":"`+pass+`"}`).Want(401)

	b.open(d.URL + "/ui/")
	b.sees("h1", "All is well")
	d.Reload(config(second))
	b.sees("#problem", "Your session has ended")
	b.fill("#token", second+"\r")
	b.sees("h1", "All is well")
	b.click("button", "Sign out")
	b.sees("h1", "Sign in")
	if left := b.eval("localStorage.length"); left != "0" {
		t.Errorf("%s values are left in the browser", left)
	}
}

func TestDashboardAccess(t *testing.T) {
	t.Parallel()
	const config = "public_listen: 127.0.0.1:0\ninbox: {}\nauth: {admin_token: one-token-for-both, publish_token: only-for-publishing}\nqueues: [{id: logs, url: 'http://127.0.0.1:1'}]\n"
	d, twin := testkit.Start(t, config), testkit.Start(t, config)

	page := d.Get("/ui/").Want(401, "Sign in")
	if policy := page.Header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
	d.Get("/ui/", "Authorization: Bearer only-for-publishing").Want(401)
	d.Admin("GET", "/ui/", "").Want(200, "Queues")
	d.Get("/ui/app.html").Want(404)
	d.Get("/ui/..%2fdashboard.go").Want(404)
	testkit.Do(t, "GET", d.PublicURL+"/ui/", "").Want(404)
	d.Post("/api/ui/link", "").Want(401)
	d.Post("/ui/session", `{}`).Want(401)
	d.Post("/ui/session", `{"token":"only-for-publishing"}`).Want(401)
	d.Post("/ui/session", `token=x`).Want(400)
	d.Post("/ui/session", `{"token":"one-token-for-both"}`, "Origin: http://127.0.0.1:1").Want(403)

	remote := twin.CtlCommand("--server", strings.Replace(twin.URL, "127.0.0.1", "localhost", 1), "ui")
	remote.Env = append(remote.Env, "HUB_TOKEN="+twin.Token())
	at, link, _ := strings.Cut(strings.TrimSpace(remote.Run(t).Stdout), "/ui/#signin=")
	if at != remote.Args[1] || strings.Contains(link, twin.Token()) {
		t.Fatalf("the link is to %q, with %q", at, link)
	}
	d.Get("/api/queues", "Authorization: Bearer "+link).Want(401)

	// What one daemon issues, another with the same token honours, as the nodes of a cluster must.
	var reply struct{ Session string }
	d.Post("/ui/session", `{"link":"`+link+`"}`).Want(200).JSON(&reply)
	session := "Authorization: Bearer " + reply.Session
	twin.Get("/api/queues", session).Want(200, "logs")
	d.Post("/api/subqueues/logs/stop", "", session, "Sec-Fetch-Site: same-site").Want(403)
	d.Post("/ui/session", `{"link":"`+reply.Session+`"}`).Want(401)
	for _, route := range []string{"GET /api/token", "POST /api/ui/link", "GET /endpoints", "GET /api/endpoints?reveal=true", "POST /subscription", "POST /queues/logs"} {
		method, path, _ := strings.Cut(route, " ")
		testkit.Do(t, method, d.URL+path, "", session).Want(403)
	}

	d.Post("/hooks/ci", "x", "Authorization: Bearer hush-hush", "Cookie: id=hush-hush").Want(200)
	d.Admin("GET", "/api/inbox", "").Want(200, "hush-hush")
	var records []struct{ Headers http.Header }
	d.Get("/api/inbox", session).Want(200).JSON(&records)
	if got := slices.Concat(records[0].Headers["Authorization"], records[0].Headers["Cookie"]); !slices.Equal(got, []string{"***", "***"}) {
		t.Errorf("a session is shown %q", got)
	}
}
