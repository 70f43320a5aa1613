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

func checkSignInAndOut(t *testing.T, b tab) {
	sink := testkit.NewSink(t)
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
	history, err := inTab(b, chromedp.NavigationEntries())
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
	status := d.MustCtl("status", "logs")
	if !strings.Contains(status, "state: running") || strings.Contains(d.Logs(), "reloaded") {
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
	config := fmt.Sprintf(`
public_listen: 127.0.0.1:0
inbox: {}
auth: {admin_token: one-token-for-both, publish_token: only-for-publishing}
queues: [{id: logs, url: %q}]
`, testkit.NewSink(t).URL)
	d, twin := testkit.Start(t, config), testkit.Start(t, config)

	page := d.Get("/ui/").Want(401, "Sign in")
	policy := page.Header.Get("Content-Security-Policy")
	if !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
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
	for _, route := range []string{
		"GET /api/token", "POST /api/ui/link", "GET /endpoints", "GET /api/endpoints?reveal=true",
		"POST /subscription", "POST /queues/logs",
	} {
		method, path, _ := strings.Cut(route, " ")
		testkit.Do(t, method, d.URL+path, "", session).Want(403)
	}

	d.Post("/hooks/ci", "x", "Authorization: Bearer hush-hush", "Cookie: id=hush-hush").Want(200)
	d.Admin("GET", "/api/inbox", "").Want(200, "hush-hush")
	var records []struct{ Headers http.Header }
	d.Get("/api/inbox", session).Want(200).JSON(&records)
	got := slices.Concat(records[0].Headers["Authorization"], records[0].Headers["Cookie"])
	if !slices.Equal(got, []string{"***", "***"}) {
		t.Errorf("a session is shown %q", got)
	}
}
