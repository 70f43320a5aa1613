package e2e

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"mime/multipart"
	"slices"
	"strings"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// registerAt posts a registration as the admin, and returns the new id.
func registerAt(d *testkit.Daemon, route, format string, args ...any) (id string) {
	d.Admin("POST", route, fmt.Sprintf(format, args...)).Want(200).JSON(&id)
	return id
}

func subscribeCallback(d *testkit.Daemon, eventType, url string) string {
	return registerAt(
		d,
		"/subscription",
		`{"type":%q,"handler":{"name":"pass-through","config":{"callback":%q}}}`,
		eventType,
		url,
	)
}

func subscribeScript(d *testkit.Daemon, eventType, body string) string {
	script, _ := json.Marshal("function(sub_tags, pub_tags, data) {" + body + "}")
	return registerAt(
		d,
		"/subscription",
		`{"type":%q,"handler":{"name":"transmogrify","config":{"script":%s}}}`,
		eventType,
		script,
	)
}

// awaitRejections returns a queue's dead letters once there are at least n.
func awaitRejections(t *testing.T, d *testkit.Daemon, queue string, n int) (dead []ctl.Item) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " dead letters"), func() bool {
		dead = nil
		for line := range strings.Lines(d.Admin("GET", "/api/queues/"+queue+"/dead", "").Want(200).Body) {
			var it ctl.Item
			if json.Unmarshal([]byte(line), &it) == nil && it.ID != "" {
				dead = append(dead, it)
			}
		}
		return len(dead) >= n
	})
	return dead
}

func TestPublishReadsJSONFormsAndQueries(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(
		t,
		fmt.Sprintf("endpoints: [{id: e, type: t}]\nqueues: [{id: q, url: %q, subscribe: {type: t}}]", sink.URL),
	)
	var parts bytes.Buffer
	w := multipart.NewWriter(&parts)
	_ = w.WriteField("a[b]", "x & y")
	_ = w.Close()
	const form = "application/x-www-form-urlencoded"

	var want []string
	for _, c := range []struct {
		method, query, label, body string
		status                     int
		events                     []string
	}{
		{"HEAD", "?a=1", "", "", 204, nil},
		{"POST", "?ignored=1", "", "\ufeff{\n \"a\": 1.0\n}\r\n[2]", 204, []string{`{"a":1.0}`, `[2]`}},
		{"POST", "?split=array", "application/json", `[1,2]`, 204, []string{"1", "2"}},
		{"POST", "", form, ` {"a":"b=c&d"}`, 204, []string{`{"a":"b=c&d"}`}},
		{"POST", "?ignored=1", form + "; charset=utf-8", "a=1&a=2&b[c]=x+y\r\n", 204,
			[]string{`{"a":["1","2"],"b":{"c":"x y"}}`}},
		{"POST", "", w.FormDataContentType(), parts.String(), 204, []string{`{"a":{"b":"x & y"}}`}},
		{"POST", "", w.FormDataContentType(), parts.String()[:parts.Len()-20], 400, nil},
		{"POST", "", form, `{"a":1}{"b":`, 400, nil},
		{"POST", "?split=lines", "", `1`, 400, nil},
		{"PUT", "", "", `1`, 405, nil},
		{"POST", "", "", "", 204, []string{`{}`}},
		{"GET", "?message=up", "", "", 204, []string{`{"message":"up"}`}},
	} {
		testkit.Do(t, c.method, d.URL+"/publish/e"+c.query, c.body, "Content-Type: "+c.label).Want(c.status)
		want = append(want, c.events...)
	}
	for _, utf16 := range []string{"\xff\xfe{\x00}\x00", "\x00{\x00}"} {
		d.Post("/publish/e", utf16, "Content-Type: "+form).Want(400, "the text is UTF-16")
	}
	if got := sink.WaitLines(len(want)); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestOnlyAUUIDAdmitsAStrangerToAnEndpoint(t *testing.T) {
	t.Parallel()
	d := testkit.Start(
		t,
		"public_listen: 127.0.0.1:0\nauth: {publish_token: pub, admin_token: adm}\nendpoints: [{id: named, type: t}]",
	)
	const publisher, unknown = "Authorization: Bearer pub", "00000000-0000-4000-8000-000000000000"
	for _, route := range []string{
		"POST /endpoint", "POST /subscription", "GET /endpoints", "GET /subscriptions",
		"DELETE /endpoint/named", "GET /api/endpoints", "GET /api/subscriptions",
	} {
		method, path, _ := strings.Cut(route, " ")
		testkit.Do(t, method, d.URL+path, `{"type":"t"}`).Want(401)
		testkit.Do(t, method, d.URL+path, `{"type":"t"}`, publisher).Want(401)
		testkit.Do(t, method, d.PublicURL+path, `{"type":"t"}`).Want(404)
	}
	var id string
	d.Admin("POST", "/endpoint", `{"type":"t"}`).Want(200).JSON(&id)

	for _, base := range []string{d.URL, d.PublicURL} {
		testkit.Do(t, "POST", base+"/publish/"+id, "{}").Want(204)
		if r := testkit.Do(t, "POST", base+"/publish/"+unknown, "{}").Want(404); strings.Contains(r.Body, unknown) {
			t.Errorf("the reply repeats the id: %s", r.Body)
		}
	}
	if named, absent := d.Post("/publish/named", "{}").
		Want(401),
		d.Post("/publish/absent", "{}").
			Want(401); named.Body != absent.Body {
		t.Errorf("a stranger can tell %s from %s", named.Body, absent.Body)
	}
	testkit.Do(t, "POST", d.PublicURL+"/publish/named", "{}", publisher).Want(404)
	d.Post("/publish/named", "{}", publisher).Want(204)

	metrics := d.Get("/metrics", publisher).Want(200, "bulkhub_unrouted_total 3", "bulkhub_endpoints 2")
	listed := d.Admin("GET", "/api/endpoints", "").Want(200, id[:8], "named")
	d.Admin("DELETE", "/endpoint/"+id, "").Want(204)
	d.Post("/publish/"+id, "{}").Want(404)
	if shown := d.Logs() + metrics.Body + listed.Body; strings.Contains(shown, id[9:]) {
		t.Errorf("the endpoint's id is shown:\n%s", shown)
	}
}

func TestBadRegistrationsChangeNothing(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "")
	handler := func(name, config string) string {
		return fmt.Sprintf(`{"type":"t","handler":{"name":%q,"config":%s}}`, name, config)
	}
	callback := func(more string) string {
		return handler("pass-through", `{"callback":"http://127.0.0.1:1/",`+more+`}`)
	}
	for body, cause := range map[string]string{
		``:                                    "one whole JSON object",
		`{}`:                                  "the type is missing",
		"{\n\"type\":t}":                      "line 2",
		`{"type":"t","where":""}`:             "is empty",
		`{"type":"t","where":"a >"}`:          "column",
		`{"type":"t","retain":"soon"}`:        "retain: must be",
		`{"type":"t"} {}`:                     "nothing after it",
		`{"type":"t","tag":["a"]}`:            `unknown key \"tag\"`,
		`{"type":"t","tags":"a"}`:             "tags: found a JSON string in place of an array",
		`{"type":"t","tags":["a\r\nX-Y: z"]}`: "tag 1 must be",
	} {
		d.Admin("POST", "/endpoint", body).Want(400, cause)
		d.Admin("POST", "/subscription", body).Want(400, cause)
	}
	for body, cause := range map[string]string{
		`{"type":"t"}`:                                          "the handler is missing",
		handler("nope", `{}`):                                   "it has hubot-say, pass-through",
		handler("pass-through", `[]`):                           "handler.config: must be an object",
		handler("pass-through", `null`):                         "handler.config.callback: is missing",
		handler("hubot-say", `{"hubot_url":"ftp://x"}`):         "handler.config.hubot_url: must be an http",
		handler("zabbix-to-hubot-say", `{"a":1}`):               "takes no config",
		handler("transmogrify", `{"script":"function(a) { ("}`): "handler.config.script: the script does not compile",
		callback(`"method":"BREW"`):                             "GET or POST",
		callback(`"method":"GET","sign_secret":"whsec_s6s6"`):   "a GET has none",
		callback(`"timeuot":1`):                                 "timeout",
		callback(`"headers":{"A":"b\r\nC: d"}`):                 "handler.config.headers",
		callback(`"tls_ca_file":"ca.pem"`):                      "only in the configuration file",
		callback(`"path":"elsewhere"`):                          "only in the configuration file",
		callback(`"aws_sigv4":"aws:amz:eu-west-1:es"`):          "only in the configuration file",
	} {
		d.Admin("POST", "/subscription", body).Want(400, cause)
	}
	d.Admin("POST", "/endpoint", handler("transmogrify", `{}`)).Want(400, "POST /subscription")
	d.Admin("POST", "/endpoint", strings.Repeat(" ", 513<<10)).Want(413)
	for _, path := range []string{"/endpoints", "/subscriptions", "/api/queues"} {
		if got := d.Admin("GET", path, "").Want(200).Body; !strings.Contains(got, "[]") {
			t.Errorf("%s has %s", path, got)
		}
	}
}

func TestPassThroughIsSignedAndSaysWhereItComesFrom(t *testing.T) {
	t.Parallel()
	const secret = "whsec_c2lnbmluZyBrZXkgZm9yIGEgdGVzdA=="
	d, sink := testkit.Start(t, "", testkit.WithEnv("HOME_GROWN=leaked")), testkit.NewSink(t)
	sink.Script(testkit.Reply{Status: 503})
	endpoint := registerAt(d, "/endpoint", `{"type":"t","tags":["b","a"],"description":"both"}`)
	id := registerAt(d, "/subscription", `{"type":"t","tags":["a"],"handler":{"name":"pass-through","config":
		{"callback":"%s/in?token=hush1","sign_secret":%q,"username":"u","password":"hush2",
		"headers":{"X-Text":"${HOME_GROWN}"}}}}`, sink.URL, secret)
	other := registerAt(d, "/subscription", `{"type":"t","tags":["a","c"],"handler":{"name":"zabbix-to-hubot-say"}}`)
	d.Post("/publish/"+endpoint, `{"z": 1.50, "a": "\u00e9 <"}`).Want(204)

	requests := sink.WaitRequests(2)
	r, sum := requests[1], md5.Sum(requests[1].Raw)
	if r.Method != "POST" || r.Body != `{"z":1.50,"a":"\u00e9 <"}` {
		t.Errorf("got %s %s", r.Method, r.Body)
	}
	for name, want := range map[string]string{
		"Content-Type": "application/json", "X-Hookhub-Subscription-Id": id, "X-Hookhub-Tags": "b,a",
		"X-Text":      "${HOME_GROWN}",
		"Content-MD5": base64.StdEncoding.EncodeToString(sum[:]), "Webhook-Id": requests[0].Header.Get("Webhook-Id"),
	} {
		if got := r.Header.Get(name); got != want || want == "" {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	verifier, _ := webhooks.NewWebhook(secret)
	if err := verifier.Verify(r.Raw, r.Header); err != nil {
		t.Error(err)
	}
	d.Admin("GET", "/api/queues/"+other, "").Want(200, `"published":0`)

	d.Admin("GET", "/endpoint/"+endpoint, "").Want(200, `"description":"both","type":"t","tags":["b","a"],"created":"2`)
	d.Admin("GET", "/subscriptions", "").Want(200, fmt.Sprintf(`[%q,%q]`, id, other))
	shown := d.Admin("GET", "/subscription/"+id, "").Want(200, `"handler_name":"pass-through"`, `"username":"u"`).Body +
		d.Admin("GET", "/api/subscriptions", "").
			Want(200, id).
			Body + d.MustCtl("status", "--json") + d.MustCtl("last-error", id) + d.Logs()
	if strings.Contains(shown, "hush") || strings.Contains(shown, secret[6:]) {
		t.Errorf("a secret is shown:\n%s", shown)
	}
}

func TestHubotSayAndQueries(t *testing.T) {
	t.Parallel()
	get, post := testkit.NewSink(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: t}]
subscriptions:
  - {id: get, type: t, handler: {name: hubot-say, config: {hubot_url: "%s/say?v=1", room: 1234}}}
  - {id: post, type: t, handler: {name: hubot-say, config: {hubot_url: %q, method: post, room: ops, type: chat}}}`,
		get.URL, post.URL))
	get.Script(testkit.Reply{Status: 414})
	d.Post("/publish/e", `{"message":"long"} {"text":"no message"}
		{"room":"","message":"a&b"} {"message":"c","room":"dev"}`).
		Want(204)

	want := []string{
		`{"message":"long","room":"ops","type":"chat"}`,
		`{"room":"ops","message":"a&b","type":"chat"}`,
		`{"message":"c","room":"dev","type":"chat"}`,
	}
	if got := post.WaitLines(3); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	requests := get.WaitRequests(3)
	if a, b := requests[1].URL.RawQuery, requests[2].URL.RawQuery; a != "v=1&room=1234&message=a%26b" ||
		b != "v=1&message=c&room=dev" {
		t.Errorf("got %s and %s", a, b)
	}
	if dead := awaitRejections(t, d, "get", 2); dead[0].Status != 414 || !strings.Contains(dead[1].Reason, `"message"`) {
		t.Errorf("got %+v", dead)
	}
}

func TestSubscriptionsWithHubctl(t *testing.T) {
	t.Parallel()
	d, sink := testkit.Start(t, "endpoints: [{id: fixed, type: t}]"), testkit.NewSink(t)
	endpoint := d.MustCtl("endpoint", "add", "--type", "in", "--tags", "a,b", "--description", "from the shop")
	file := d.WriteFile("my script.js", "\ufefffunction(sub, pub, data) {\r\n  publish('out', pub, [sub, data])\r\n}\r\n")
	script := d.MustCtl("subscription", "add", "--type", "in", "--tags", "a", "--script", file)
	callback := d.MustCtl(
		"subscription",
		"add",
		"--type",
		"out",
		"--callback",
		sink.URL,
		"--handler-config",
		`{"timeout":"10s"}`,
	)
	for args, want := range map[string]string{
		"endpoint list":                 endpoint + "  in    a,b",
		"endpoint show " + endpoint:     "description: from the shop",
		"subscription list":             script + "  in    a     transmogrify",
		"subscription list --json":      `"handler_name":"pass-through"`,
		"subscription show " + callback: `"timeout":"10s"`,
	} {
		if got := d.MustCtl(strings.Fields(args)...); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", args, want, got)
		}
	}
	d.MustCtl(
		"subscription",
		"set",
		callback,
		"--type",
		"out",
		"--type",
		"other.*",
		"--callback",
		sink.URL,
		"--retain",
		"7d",
	)
	d.Admin("GET", "/subscription/"+callback, "").Want(200, `"type":["out","other.*"]`, `"retain":"168h0m0s"`)
	if r := d.Ctl("endpoint", "delete", "fixed"); r.Code != 1 || !strings.Contains(r.Stderr, "hubctl reload") {
		t.Errorf("got %+v", r)
	}

	// What waits for a deleted subscription stays, as an orphan.
	d.MustCtl("stop", callback)
	d.Post("/publish/"+endpoint, "1").Want(204)
	d.WaitCount(callback, 1)
	d.MustCtl("subscription", "delete", callback)
	d.Admin("GET", "/subscription/"+callback, "").Want(404)
	d.Post("/publish/"+endpoint, "2").Want(204)
	d.WaitCount(script, 0)
	d.Restart()
	if status, kept := d.MustCtl(
		"status",
		callback,
	), d.MustCtl(
		"export",
		callback,
	); !strings.Contains(status, "orphaned") ||
		kept != `[["a"],1]` {
		t.Errorf("it holds %s:\n%s", kept, status)
	}
	d.MustCtl("move", callback, subscribeCallback(d, "other", sink.URL))
	if r := sink.WaitRequests(1)[0]; r.Body != `[["a"],1]` || r.Header.Get("X-Hookhub-Tags") != "a,b" {
		t.Errorf("got %+v", r)
	}
}

func TestTheFileTakesOverASubscriptionAndGivesItBack(t *testing.T) {
	t.Parallel()
	const endpoints = "endpoints: [{id: e, type: t}]\n"
	d, sink := testkit.Start(t, endpoints), testkit.NewSink(t)
	id := subscribeCallback(d, "t", sink.URL+"/registered")
	sent := 0
	expect := func(path string) {
		t.Helper()
		d.Post("/publish/e", "{}").Want(204)
		sent++
		if got := sink.WaitRequests(sent)[sent-1].URL.Path; got != path {
			t.Fatalf("event %d went to %s, want %s", sent, got, path)
		}
		d.WaitCount(id, 0)
	}
	d.Reload(endpoints)
	expect("/registered")
	const inFile = "subscriptions: [{id: %s, type: t, handler: {name: pass-through, config: {callback: %s/file}}}]"
	d.Reload(endpoints + fmt.Sprintf(inFile, id, sink.URL))
	expect("/file")
	d.Admin("DELETE", "/subscription/"+id, "").Want(409)
	d.Restart()
	expect("/file")
	d.Reload(endpoints)
	expect("/registered")
}

func TestCheckFindsMistakesInHandlers(t *testing.T) {
	t.Parallel()
	d := testkit.NewDaemon(t, `endpoints: [{id: e, type: t, tags: ["a\nb"]}]
subscriptions:
  - id: a
    type: t
    handler:
      name: pass-through
      config:
        callback: ${CALLBACK}
        concurrency: ${HOW_MANY}
        retry:
          max: soon
  - {id: b, type: t, handler: {name: transmogrify, config: {script: "function() { ${ }"}}}
  - {id: c, type: t, handler: {name: passthrough}}`)
	r := testkit.Hubd(t, "check", "--no-secrets", "--config", d.Config)
	want := []string{
		":1: endpoints[0]: tag 1",
		":11: subscriptions[0].handler.config.retry.max: ",
		":12: subscriptions[1].handler.config.script: ",
		":13: subscriptions[2].handler.name: ",
	}
	for _, problem := range want {
		if r.Code != 1 || !strings.Contains(r.Stderr, problem) || strings.Count(r.Stderr, "\n") != len(want) {
			t.Fatalf("want %q among %d problems, got %d:\n%s", problem, len(want), r.Code, r.Stderr)
		}
	}
}
