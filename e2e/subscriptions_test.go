package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func callbackBody(types, url, moreConfig string) string {
	return fmt.Sprintf(`{"type":%s,"handler":{"name":"pass-through","config":{"callback":%q%s}}}`, types, url, moreConfig)
}

func TestTypesMayBeListsAndWildcards(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`queues: [{id: all, url: "%s/all", subscribe: {type: "*"}}]`, sink.URL))
	for id, types := range map[string]string{
		"orders": `"order.*"`, "two": `["order.paid","user.new"]`, "overlap": `["order.*","order.paid","o*"]`,
	} {
		d.Admin("PUT", "/subscription/"+id, callbackBody(types, sink.URL+"/"+id, "")).Want(200, id)
	}
	d.Admin("PUT", "/subscription/tagged",
		strings.Replace(callbackBody(`"*"`, sink.URL+"/tagged", ""), "{", `{"tags":["eu","c7"],`, 1)).Want(200)
	d.Restart()

	for _, query := range []string{"order.paid&tags=c7,eu", "order.new&tags=eu", "user.new", "zebra&tags=eu&tags=c7"} {
		eventType, _, _ := strings.Cut(query, "&")
		d.Admin("POST", "/publish?type="+query, fmt.Sprintf("%q", eventType)).Want(204)
	}
	d.MustCtl("drain")
	got := map[string]string{}
	for _, r := range sink.Requests() {
		eventType := strings.Trim(r.Body, "\"\n")
		got[r.URL.Path] += eventType + " "
		if header := r.Header.Get("X-Bulkhub-Type"); r.URL.Path != "/all" && header != eventType {
			t.Errorf("%s was sent with the type %q", eventType, header)
		}
	}
	for path, want := range map[string]string{
		"/all": "order.paid order.new user.new zebra ", "/orders": "order.paid order.new ",
		"/two": "order.paid user.new ", "/overlap": "order.paid order.new ", "/tagged": "order.paid zebra ",
	} {
		if got[path] != want {
			t.Errorf("%s got %q, want %q", path, got[path], want)
		}
	}
	for query, want := range map[string][]string{
		"type=user.new": {"tagged", "two"}, "tag=c7": {"tagged"}, "type=other&tag=eu&tag=c8": nil,
	} {
		var ids []string
		d.Admin("GET", "/subscriptions?"+query, "").Want(200).JSON(&ids)
		if !slices.Equal(slices.Sorted(slices.Values(ids)), want) {
			t.Errorf("%s selects %q, want %q", query, ids, want)
		}
	}
	if listed := d.MustCtl(
		"subscription",
		"list",
		"--type",
		"order.paid",
		"--tags",
		"eu",
	); strings.Count(
		listed,
		"\n",
	) != 1 {
		t.Errorf("hubctl lists:\n%s", listed)
	}
}

func TestPublishingByTypeRefusesWhatWouldGoAstray(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "")
	d.Post("/publish?type=t", "{}").Want(401)
	for query, cause := range map[string]string{
		"": "one type", "?type=a&type=b": "one type", "?type=": "the type must be", "?type=t&tag=a": "unknown parameter",
		"?type=t&tags=a,,b": "tag 2", "?type=t&tags=a;b": "cannot read the query",
	} {
		d.Admin("POST", "/publish"+query, "{}").Want(400, cause)
	}
	d.Admin("POST", "/publish?type=t", "").Want(400, "no body")
}

func TestASubscriptionIsReplacedUnderLoadWithNoLossDuplicateOrReordering(t *testing.T) {
	t.Parallel()
	d, sink := testkit.Start(t, ""), testkit.NewSink(t)
	replace := func(n int) {
		d.Admin("PUT", "/subscription/s", callbackBody(`"t"`, fmt.Sprint(sink.URL, "/", n), "")).Want(200)
	}
	replace(0)
	sink.Script(testkit.Reply{Status: 400})
	d.Admin("POST", "/publish?type=t", `"rejected"`).Want(204)
	awaitRejections(t, d, "s", 1)

	stop := publishUntil(t, d.URL+"/publish?type=t", 1, 204, "Authorization: Bearer "+d.Token())
	const replacements = 100
	for n := 1; n <= replacements; n++ {
		sink.SetStatus([]int{200, 200, 503}[n%3]) // So some replacements find a backlog.
		replace(n)
		sink.Wait("a request to the new callback", func(all []testkit.Request) bool {
			return all[len(all)-1].URL.Path == fmt.Sprint("/", n)
		})
	}
	published := stop()
	d.MustCtl("drain", "s")
	if got := sink.Lines(); !slices.Equal(got, published) {
		t.Errorf("%d events were published, and %d arrived, or not in order", len(published), len(got))
	}
	awaitRejections(t, d, "s", 1)
}

func TestARegisterTokenOwnsItsSubscriptionsAndNothingElse(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	config := fmt.Sprintf(`
queues: [{id: logs, url: %q}]
auth:
  tokens:
    - {name: a, token: first-token-of-team-a, can: [register], ids: ["a.*"]}
    - {name: a, token: second-token-of-team-a, can: [register], ids: ["a.*"]}
    - {name: b, token: the-token-of-team-b, can: [register, publish]}
`, sink.URL)
	const allowLoopback = "  allow_networks: [127.0.0.0/8]\n"
	d := testkit.Start(t, config+allowLoopback)
	as := func(token string) func(method, path, body string) testkit.Response {
		return func(method, path, body string) testkit.Response {
			return testkit.Do(t, method, d.URL+path, body, "Authorization: Bearer "+token)
		}
	}
	a, rotated, b := as("first-token-of-team-a"), as("second-token-of-team-a"), as("the-token-of-team-b")
	own := callbackBody(`"a.*"`, sink.URL, `,"retry":{"min":"10ms","max":"10ms"}`)
	a("PUT", "/subscription/mine", own).Want(200)
	rotated("GET", "/subscription/mine", "").Want(200, `"owner":"a"`)

	for body, cause := range map[string]string{
		callbackBody(`["a.x","b.x"]`, sink.URL, ""):                                     "b.x",
		callbackBody(`"a*"`, sink.URL, ""):                                              "a*",
		callbackBody(`"a.x"`, sink.URL, `,"concurrency":9`):                             "concurrency",
		callbackBody(`"a.x"`, "http://10.0.0.1/", ""):                                   "allow_networks",
		`{"type":"a.x","handler":{"name":"zabbix-to-hubot-say"}}`:                       "pass-through",
		strings.Replace(callbackBody(`"a.x"`, sink.URL, ""), "{", `{"retain":"1h",`, 1): "retain",
	} {
		a("POST", "/subscription", body).Want(403, cause)
	}
	b("GET", "/subscription/mine", "").Want(404)
	b("DELETE", "/subscription/mine", "").Want(404)
	b("GET", "/api/subscriptions", "").Want(200, "[]")
	for _, id := range []string{"mine", "MINE", "logs"} {
		b("PUT", "/subscription/"+id, own).Want(409)
	}
	// Taking a free id must not bring the events of whoever publishes to that id.
	b("POST", "/queues/mine", "0").Want(403, "another token")
	d.Admin("POST", "/publish?type=a.x", "1").Want(204)
	sink.WaitLines(1)

	// Nor may the configuration take the id: the backlog would be the subscription's again once it let go.
	for _, taker := range []string{
		fmt.Sprintf("queues: [{id: mine, url: %q}]", sink.URL),
		fmt.Sprintf("subscriptions: [{id: mine, type: x, handler: {name: pass-through, config: {callback: %q}}}]", sink.URL),
	} {
		d.WriteConfig(taker)
		d.Admin("POST", "/api/reload", "").Want(400, "hubctl subscription delete mine")
	}

	// The guard is stored with the subscription, so it outlasts the token and a restart.
	d.WriteConfig(fmt.Sprintf("queues: [{id: logs, url: %q}]", sink.URL))
	d.Restart()
	d.Admin("POST", "/publish?type=a.x", "2").Want(204)
	testkit.Eventually(t, "the guard's refusal", func() bool {
		return strings.Contains(d.MustCtl("status", "mine"), "not a public address; list its network in auth.allow_")
	})
	if got := sink.Requests(); len(got) != 1 {
		t.Errorf("the callback got %d requests", len(got))
	}

	// Its backlog stays as an orphan, whose id nobody else can take.
	d.MustCtl("stop", "mine")
	d.Reload(config + allowLoopback)
	a("DELETE", "/subscription/mine", "").Want(http.StatusNoContent)
	b("PUT", "/subscription/mine", own).Want(409)
}
