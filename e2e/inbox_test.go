package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func inboxPage(d *testkit.Daemon, query string) (records []ctl.Record) {
	d.Admin(http.MethodGet, "/api/inbox?"+query, "").Want(200).JSON(&records)
	return records
}

func inboxIDs(d *testkit.Daemon, query string) string {
	var ids []uint64
	for _, r := range inboxPage(d, query) {
		ids = append(ids, r.ID)
	}
	return fmt.Sprint(ids)
}

func wantInbox(t *testing.T, d *testkit.Daemon, query, want string) {
	t.Helper()
	if got := inboxIDs(d, query); got != want {
		t.Fatalf("the inbox with ?%s has %s, want %s", query, got, want)
	}
}

func inboxGzip(text string) string {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, _ = zip.Write([]byte(text))
	_ = zip.Close()
	return zipped.String()
}

func inboxMAC(secret, text string) string {
	sum := hmac.New(sha256.New, []byte(secret))
	sum.Write([]byte(text))
	return hex.EncodeToString(sum.Sum(nil))
}

func TestInboxKeepsRequestsUntilTheyAreDeleted(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	d.Admin(http.MethodGet, "/api/inbox", "").Want(200, "[]")
	const body = "{ \"a\" :\r\n 1.0 }"
	headers := []string{"Referer: https://shop.example/", "Authorization: Bearer s3cret", "X-Twice: 1", "X-Twice: 2"}
	if r := d.Post("/hooks/shop/orders%2Fnew?token=s3cret", body, headers...).Want(200); r.Body != "" {
		t.Errorf("the answer is %q, want none", r.Body)
	}
	testkit.Do(t, http.MethodPut, d.URL+"/hooks/bank", "\xff\x00").Want(200)
	d.Get("/hooks/shop").Want(200)
	d.Post("/hooks/-rf", "").Want(404)
	d.Post("/hooks/a%2Fb", "").Want(404)
	d.Get("/api/inbox").Want(401)
	d.Crash()

	records := inboxPage(d, "")
	if len(records) != 3 {
		t.Fatalf("got %+v, want 3 records", records)
	}
	r := records[0]
	got := []string{
		r.Sender, r.Method, r.Path, r.Query, r.Referrer, r.Body(),
		r.Headers.Get("Authorization"), strings.Join(r.Headers["X-Twice"], "+"),
	}
	want := []string{
		"shop", "POST", "/hooks/shop/orders%2Fnew", "token=s3cret", "https://shop.example/", body,
		"Bearer s3cret", "1+2",
	}
	if !slices.Equal(got, want) || r.Timestamp.IsZero() {
		t.Errorf("got %q at %v, want %q", got, r.Timestamp, want)
	}
	d.Admin(http.MethodGet, "/api/inbox/2", "").Want(200, `"method":"PUT"`, `"body_base64":"/wA="`)
	d.Admin(http.MethodGet, "/api/inbox/3", "").Want(200, `"body":""`)
	d.Admin(http.MethodGet, "/api/inbox?preview=3", "").Want(200, `"size":15,"body":"{ \""`)
	d.Admin(http.MethodGet, "/api/inbox/summary?sender=shop", "").Want(200, `"records":2`)
	masked := d.Admin(http.MethodGet, "/api/inbox?masked=true", "").Want(200).Body
	for _, shown := range []string{masked, d.MustCtl("inbox", "show", "1")} {
		if strings.Contains(shown, "s3cret") || !strings.Contains(shown, "token=***") {
			t.Errorf("credentials are not masked in %s", shown)
		}
	}
	if got := d.Ctl("inbox", "show", "2", "--body").Stdout; got != "\xff\x00" {
		t.Errorf("show --body printed %q", got)
	}
	listed := d.MustCtl("inbox", "list", "--newest", "-n", "2")
	if strings.Count(listed, "\n") != 2 || !strings.Contains(listed, `\xff\u0000`) {
		t.Errorf("list printed %q", listed)
	}
	wantInbox(t, d, "sender=shop", "[1 3]")
	wantInbox(t, d, "sender=&after=1&limit=1", "[2]")
	wantInbox(t, d, "order=newest&before=3", "[2 1]")
	for _, query := range []string{"after=x", "limit=0", "limit=-1", "order=up", "a;b"} {
		d.Admin(http.MethodGet, "/api/inbox?"+query, "").Want(400)
	}

	d.Admin(http.MethodDelete, "/api/inbox/2", "").Want(204)
	d.Crash()
	d.Admin(http.MethodDelete, "/api/inbox/2", "").Want(404)
	d.Admin(http.MethodGet, "/api/inbox/2", "").Want(404)
	for _, args := range [][]string{{"1", "2"}, {}, {"--all", "--sender", ""}, {"--sender", "shop"}} {
		if r := d.Ctl(append([]string{"inbox", "delete"}, args...)...); r.Code != 1 {
			t.Errorf("delete %q gave %+v, want a refusal", args, r)
		}
	}
	wantInbox(t, d, "", "[1 3]")
	if got := d.MustCtl("inbox", "delete", "--all", "--sender", "shop"); got != "Deleted 2 records" {
		t.Errorf("delete printed %q", got)
	}
	d.Restart()
	d.Post("/hooks/shop", "next").Want(200)
	wantInbox(t, d, "", "[4]")

	d.Reload("queues: []\n")
	d.Post("/hooks/shop", "off").Want(404)
	d.Admin(http.MethodGet, "/api/inbox", "").Want(404, "the inbox is off")
	d.Reload("inbox: {}\n")
	wantInbox(t, d, "", "[4]")
}

func TestInboxVerifiesPublishesAndForwards(t *testing.T) {
	t.Parallel()
	app, events := testkit.NewSink(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
queues: [{id: events, url: %q, subscribe: {type: github}}]
inbox:
  senders:
    github:
      verify: {scheme: github, secret: s3cret}
      publish: {type: github, tags: [ci]}
      forward: {url: "%s/in?own=1"}
      keep: false
    slack: {verify: {scheme: slack, secret: s3cret}}
    lonely: {publish: {type: nobody}, keep: false}
`, events.URL, app.URL))
	signed := func(body string) string { return "X-Hub-Signature-256: sha256=" + inboxMAC("s3cret", body) }
	d.Post("/hooks/other", "{}").Want(404)
	d.Post("/hooks/github", "{}").Want(401, "X-Hub-Signature-256")
	d.Post("/hooks/github", "{} ", signed("{}")).Want(401, "does not match")

	const form = "Content-Type: application/x-www-form-urlencoded"
	sent := []struct{ body, header string }{
		{"{\n  \"n\": 1.0\n}\n", form},
		{"payload=%7B%22a%22%3A%22b+c%22%7D", form},
		{"a=1&b[c]=2", form},
		{inboxGzip(`{"zipped":true}`), "Content-Encoding: gzip"},
		{"<xml/>", "Content-Type: text/xml"},
	}
	d.MustCtl("stop", "inbox.github")
	d.MustCtl("stop", "events")
	for _, r := range sent {
		d.Post("/hooks/github?theirs=2", r.body, r.header, signed(r.body),
			"X-GitHub-Event: push", "X-Forwarded-For: 192.0.2.1", "Connection: X-Hop", "X-Hop: 1").Want(200)
	}
	d.Crash()
	d.MustCtl("start", "inbox.github")
	d.MustCtl("start", "events")
	want := []string{`{"n":1.0}`, `{"a":"b c"}`, `{"a":"1","b":{"c":"2"}}`, `{"zipped":true}`}
	if got := events.WaitLines(4); !slices.Equal(got, want) {
		t.Errorf("published %q, want %q", got, want)
	}
	for i, r := range app.WaitRequests(len(sent)) {
		name, value, _ := strings.Cut(sent[i].header, ": ")
		if string(r.Raw) != sent[i].body || r.URL.RequestURI() != "/in?own=1&theirs=2" ||
			r.Header.Get(name) != value || r.Header.Get("X-GitHub-Event") != "push" ||
			r.Header.Get("X-Hub-Signature-256") != "sha256="+inboxMAC("s3cret", string(r.Raw)) ||
			r.Header.Get("X-Forwarded-For")+r.Header.Get("X-Hop") != "" {
			t.Errorf("forwarded %q to %s with %v", r.Raw, r.URL, r.Header)
		}
	}
	if kept := inboxPage(d, ""); len(kept) != 1 || kept[0].Body() != "<xml/>" {
		t.Errorf("kept %+v, want only the body that is no event", kept)
	}

	const challenge = `{"type":"url_verification","challenge":"<b>3eZ"}`
	slack := func(at time.Time) testkit.Response {
		stamp := fmt.Sprint(at.Unix())
		return d.Post("/hooks/slack", challenge, "X-Slack-Request-Timestamp: "+stamp,
			"X-Slack-Signature: v0="+inboxMAC("s3cret", "v0:"+stamp+":"+challenge))
	}
	slack(time.Now().Add(-time.Hour)).Want(401, "clock")
	r := slack(time.Now()).Want(200)
	if r.Body != "<b>3eZ" || !strings.HasPrefix(r.Header.Get("Content-Type"), "text/plain") {
		t.Errorf("the challenge got %q as %s", r.Body, r.Header.Get("Content-Type"))
	}
	d.Post("/hooks/lonely", "{}").Want(200)
	wantInbox(t, d, "sender=lonely", "[3]")
	if strings.Contains(d.Logs(), "s3cret") {
		t.Errorf("the log has the secret:\n%s", d.Logs())
	}
}

func TestInboxForwardIsNotHeldUpByAStrayGet(t *testing.T) {
	t.Parallel()
	app := testkit.NewSink(t)
	app.Script(testkit.Reply{Status: 404}, testkit.Reply{Status: 404})
	d := testkit.Start(t, fmt.Sprintf("inbox: {senders: {shop: {forward: {url: %q, retry: {min: 1ms}}}}}", app.URL))
	d.Get("/hooks/shop").Want(200)
	d.Post("/hooks/shop", "order").Want(200)
	got := app.WaitRequests(3)
	if got[0].Method != http.MethodGet || got[1].Body != "order" || got[2].Body != "order" {
		t.Errorf("got %+v, want the GET once and the POST twice", got)
	}
	if status := d.MustCtl("status", "inbox.shop"); !strings.Contains(status, "dead: 1") {
		t.Errorf("the GET is no dead letter:\n%s", status)
	}
}

func TestInboxReplaysUnderTheNewConfiguration(t *testing.T) {
	t.Parallel()
	events := testkit.NewSink(t)
	d := testkit.Start(t, "inbox:\n")
	for _, body := range []string{`{"n":1}`, "no JSON", `{"n":3}`} {
		d.Post("/hooks/shop", body).Want(200)
	}
	if r := d.Ctl("inbox", "replay", "1"); r.Code != 1 || !strings.Contains(r.Stderr, "inbox.senders.shop") {
		t.Errorf("with nowhere to go: %+v", r)
	}
	config := "queues: [{id: search, url: %s/shop, format: elasticsearch, subscribe: {type: shop}}]\n" +
		"inbox: {senders: {shop: {publish: {type: shop}, keep: %v}}}"
	events.Respond(testkit.Bulk(nil))
	d.Reload(fmt.Sprintf(config, events.URL, true))
	d.MustCtl("inbox", "replay", "1")
	first := events.WaitRequests(1)[0].BulkItems()[0]
	wantInbox(t, d, "", "[1 2 3]")

	d.Reload(fmt.Sprintf(config, events.URL, false))
	if got := d.MustCtl("inbox", "replay", "--all", "--json"); got != `{"count":2,"skipped":1}` {
		t.Errorf("replay printed %s", got)
	}
	again := events.WaitRequests(2)[1].BulkItems()
	if len(again) != 2 || again[0] != first || again[1].Source != `{"n":3}` || again[1].ID == first.ID {
		t.Errorf("got %+v after %+v, want the same id for the same record", again, first)
	}
	wantInbox(t, d, "", "[2]")
}

func TestFullInboxRefusesAndStoresNothing(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`
inbox:
  max_size: 64KiB
  senders:
    shop: {forward: {url: "http://%s/"}}
    tight: {forward: {url: "http://%[1]s/", max_size: 4KiB}}
`, testkit.FreeAddr(t)))
	fill := func(sender string) (n int) {
		for ; ; n++ {
			if r := d.Post("/hooks/"+sender, strings.Repeat("x", 700)); r.Status != 200 {
				if r.Want(503, "max_size").Header.Get("Retry-After") == "" {
					t.Error("the refusal has no Retry-After")
				}
				break
			}
		}
		d.WaitCount("inbox."+sender, n)
		d.Admin(http.MethodGet, "/api/inbox/summary?sender="+sender, "").Want(200, fmt.Sprintf(`"records":%d,`, n))
		return n
	}
	if few, many := fill("tight"), fill("shop"); few == 0 || many < 50 {
		t.Errorf("only %d and %d records fitted", few, many)
	}
	d.MustCtl("inbox", "delete", "--all")
	d.Post("/hooks/shop", "room again").Want(200)
}

func TestInboxLosesNothingToAKillUnderLoad(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	var acked sync.Map
	var next atomic.Int64
	for round := range int64(testkit.Size(3, 30)) {
		var senders sync.WaitGroup
		for range 8 {
			senders.Go(func() {
				for {
					body := fmt.Sprint(next.Add(1))
					if r, err := testkit.Try(t, http.MethodPost, d.URL+"/hooks/load", body); err != nil {
						return
					} else if r.Status == 200 {
						acked.Store(body, true)
					}
				}
			})
		}
		testkit.Eventually(t, "requests", func() bool { return next.Load() > 200*(round+1) })
		d.Kill()
		senders.Wait()
		d.Start()
	}
	for line := range strings.Lines(d.MustCtl("inbox", "list", "--json")) {
		var r ctl.Record
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		acked.Delete(r.Body())
	}
	for body := range acked.Range {
		t.Errorf("request %s got a 200 and is gone", body)
	}
}

func TestInboxExample(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "curl")
	testkit.Need(t, "openssl")
	dir, _ := filepath.Abs("../examples/inbox")
	config, err := os.ReadFile(filepath.Join(dir, "hub.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	d := testkit.Start(t, string(config), testkit.WithEnv("GITHUB_SECRET=change-me", "no_proxy=127.0.0.1"))
	send := testkit.Command{Path: filepath.Join(dir, "send.sh"), Args: []string{d.URL}, Env: d.Env}
	if r := send.Run(t); r.Code != 0 {
		t.Fatalf("send.sh: %+v", r)
	}
	got := d.MustCtl("inbox", "work", "--sender", "github", "--once", "--", filepath.Join(dir, "handle.sh"))
	if !strings.HasPrefix(got, `record 1 is a push: {"ref"`) {
		t.Errorf("handle.sh printed %q", got)
	}
	wantInbox(t, d, "", "[]")

	d.Stop()
	d.Env = []string{"GITHUB_SECRET="}
	if r := d.Command().Run(t); r.Code != 1 || !strings.Contains(r.Stderr, "inbox.senders.github.verify.secret") {
		t.Errorf("with an empty secret: %+v", r)
	}
}

func TestInboxTakesTheLargestWebhook(t *testing.T) {
	t.Parallel()
	app, events := testkit.NewSink(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
max_request_size: 25MiB
queues: [{id: events, url: %q, subscribe: {type: big}}]
inbox: {senders: {github: {publish: {type: big}, forward: {url: %q}}}}
`, events.URL, app.URL))
	body := `"` + strings.Repeat("x", testkit.Size(17<<20, 25<<20-2)) + `"`
	d.Post("/hooks/github", body).Want(200)
	if app.WaitRequests(1)[0].Body != body || events.WaitLines(1)[0] != body {
		t.Error("the body changed on the way")
	}
	d.Admin(http.MethodGet, "/api/inbox/1?preview=1", "").Want(200, fmt.Sprintf(`"size":%d,`, len(body)))
}

func TestInboxEndsALoopThroughASubscription(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "inbox:\n")
	d.Reload(fmt.Sprintf(`
inbox: {senders: {echo: {publish: {type: echo}, keep: false}}}
subscriptions: [{id: back, type: echo, handler: {name: pass-through, config: {callback: "%s/hooks/echo"}}}]
`, d.URL))
	d.Post("/hooks/echo", "{}").Want(200)
	d.WaitLog("the event loops")
	wantInbox(t, d, "", "[1]")
}
