package e2e

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// wantBacklog checks the bodies of the items that wait in a queue.
func wantBacklog(t *testing.T, d *testkit.Daemon, queue string, want ...string) {
	t.Helper()
	var got []string
	for line := range strings.Lines(d.MustCtl("export", queue, "--json")) {
		body := gjson.Get(line, "body")
		got = append(got, body.String())
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds\n%q, want\n%q", queue, got, want)
	}
}

// wantCounters checks some of a queue's counters, each given as NAME=VALUE.
func wantCounters(t *testing.T, d *testkit.Daemon, queue string, want ...string) {
	t.Helper()
	counters := gjson.Get(d.Admin(http.MethodGet, "/api/queues/"+queue, "").Want(http.StatusOK).Body, "counters")
	for _, pair := range want {
		if name, value, _ := strings.Cut(pair, "="); counters.Get(name).Raw != value {
			t.Errorf("%s has the counters %s, want %s", queue, counters.Raw, pair)
		}
	}
}

func joinLines(lines ...string) string { return strings.Join(lines, "\n") + "\n" }

func TestShapingAppliesOnEveryWayIn(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	const shaping = `where: 'level != "debug"', remove: [password], set: {env: prod}`
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: log}, {id: raw, type: raw}]
inbox: {senders: {app: {publish: {type: log}}}}
queues:
  - {id: q, subscribe: {type: log}, %[1]s, %[2]s/}
  - {id: twin, subscribe: {type: log}, %[1]s, %[2]s/}
  - {id: whole, subscribe: {type: log}, %[2]s/}
subscriptions:
  - {id: hook, type: log, %[1]s, handler: {name: pass-through, config: {callback: %[3]q}}}
  - id: script
    type: raw
    handler:
      name: transmogrify
      config: {script: "function(sub, tags, data) { publish('log', [], data) }"}
`, shaping, heldQueue, sink.URL))
	const debug = `{"level":"debug"}`
	event := func(way string) string { return fmt.Sprintf(`{"way":%q,"password":"x"}`, way) }
	shaped := func(way string) string { return fmt.Sprintf(`{"way":%q,"env":"prod"}`, way) }

	post := func(path, body string, headers ...string) testkit.Response {
		return d.Admin(http.MethodPost, path, body, headers...)
	}
	post("/publish/e", joinLines(debug, event("endpoint"))).Want(http.StatusNoContent)
	post("/publish/e", "way=form&password=x", "Content-Type: application/x-www-form-urlencoded")
	post("/publish?type=log", event("type")).Want(http.StatusNoContent)
	d.Post("/hooks/app", event("inbox"))
	post("/publish/raw", joinLines(debug, event("handler"))).Want(http.StatusNoContent)
	fannedOut := []string{shaped("endpoint"), shaped("form"), shaped("type"), shaped("inbox"), shaped("handler")}
	if got := sink.WaitLines(5); !slices.Equal(got, fannedOut) {
		t.Errorf("the subscription got %q", got)
	}
	d.WaitCount("whole", 7)

	post("/queues/q", joinLines(debug, event("queue"))).Want(http.StatusAccepted, `"accepted":2`)
	d.CtlStdin(joinLines(debug, event("hubctl")), "publish", "q")
	c, err := client.New(client.Options{URL: d.URL, Token: d.Token()})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if err := c.Publish(t.Context(), "q", []byte(event("client"))); err != nil {
		t.Fatal(err)
	}

	wantBacklog(t, d, "q", append(fannedOut, shaped("queue"), shaped("hubctl"), shaped("client"))...)
	wantBacklog(t, d, "twin", fannedOut...)
	wantBacklog(t, d, "whole",
		debug, event("endpoint"), `{"way":"form","password":"x"}`, event("type"), event("inbox"), debug, event("handler"))
	wantCounters(t, d, "q", "published=8", "filtered=4", "condition_errors=0")
	wantCounters(t, d, "twin", "published=5", "filtered=2")
	wantCounters(t, d, "whole", "filtered=0")
}

func TestAnEndpointShapesBeforeItsQueues(t *testing.T) {
	t.Parallel()
	config := func(where string) string {
		return fmt.Sprintf(`
endpoints: [{id: e, type: log, where: 'n > 0', remove: [secret], set: {env: prod}}]
queues:
  - {id: q, subscribe: {type: log}, where: %q, %[2]s/}
  - {id: full, subscribe: {type: log}, where: 'n == 9', max_size: 4KiB, %[2]s/}`, where, heldQueue)
	}
	d := testkit.Start(t, config(`env == "prod" && secret == nil && len(tags) > 0`))
	d.Post("/publish/e", joinLines(`{"n":0}`, `{"n":1,"tags":[]}`, `{"n":2,"tags":[1],"secret":1}`, `{"n":3,"tags":5}`))
	wantBacklog(t, d, "q", `{"n":2,"tags":[1],"env":"prod"}`, `{"n":3,"tags":5,"env":"prod"}`)
	wantCounters(t, d, "q", "filtered=2", "condition_errors=1")

	// A request that is refused counts for nothing, since it will come again.
	var large strings.Builder
	for range 400 {
		large.WriteString(rand.Text())
	}
	tooLarge := `{"n":9,"text":"` + large.String() + `"}`
	d.Post("/publish/e", joinLines(`{"n":0}`, tooLarge)).Want(http.StatusRequestEntityTooLarge)
	wantCounters(t, d, "q", "filtered=2", "condition_errors=1")

	d.Reload(config("n == 5"))
	d.Post("/publish/e", joinLines(`{"n":4}`, `{"n":5}`))
	d.WaitCount("q", 3)
}

func TestStoredItemsAreNotShapedAgain(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.SetStatus(http.StatusBadRequest)
	config := func(keys string) string {
		return fmt.Sprintf(`queues:
  - {id: q, url: %q, %s}
  - {id: from, %[3]s/}
  - {id: to, where: "false", remove: [secret], set: {env: prod}, %[3]s/}`, sink.URL, keys, heldQueue)
	}
	d := testkit.Start(t, config("set: {v: 1}"))
	d.Publish("q", `{"secret":1}`)
	testkit.Eventually(t, "a dead letter", func() bool { return d.MustCtl("dead", "list", "q", "--json") != "" })
	d.Reload(config(`where: "false", remove: [secret], set: {v: 2}`))
	sink.SetStatus(http.StatusOK)
	d.MustCtl("dead", "replay", "q", "--all")
	if got := sink.WaitLines(1); got[0] != `{"secret":1,"v":1}` {
		t.Errorf("the replay sent %q", got)
	}

	d.Publish("from", `{"n":1,"secret":1}`)
	exported := d.WriteFile("exported", d.MustCtl("export", "from", "--json"))
	d.MustCtl("stop", "from")
	d.MustCtl("move", "from", "to")
	d.MustCtl("import", "to", exported)
	wantBacklog(t, d, "to", `{"n":1}`, `{"n":1}`)
}

func TestActionsBehindAnEndpointAreShapedForEachQueue(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: log, remove: [secret]}]
queues:
  - {id: bulk, subscribe: {type: log}, format: elasticsearch, where: n > 1, set: {env: prod}, %[1]s/}
  - {id: own, subscribe: {type: log}, format: elasticsearch, index: own, %[1]s/}
  - {id: plain, subscribe: {type: log}, where: n < 2, %[1]s/}`, heldQueue))
	const (
		index  = `{"index":{"_index":"a"}}`
		update = `{"update":{"_index":"a","_id":"1"}}`
		remove = `{"delete":{"_index":"a","_id":"2"}}`
	)
	body := joinLines(
		index, `{"n":1,"secret":1}`,
		`{"index":{"_index":"a"},"attempts":0}`, `{"n":2,"secret":1}`,
		update, `{"doc":{"n":0,"secret":1}}`,
		remove)
	d.Post("/publish/e/_bulk", body).Want(http.StatusOK, `"errors":false`)
	wantBacklog(t, d, "bulk", index+"\n"+`{"n":2,"env":"prod"}`, update+"\n"+`{"doc":{"n":0}}`, remove)
	wantBacklog(t, d, "own",
		`{"index":{}}`+"\n"+`{"n":1}`,
		`{"index":{}}`+"\n"+`{"n":2}`,
		`{"update":{"_id":"1"}}`+"\n"+`{"doc":{"n":0}}`,
		`{"delete":{"_id":"2"}}`)
	wantBacklog(t, d, "plain", `{"n":1}`)
}

func TestIndicesJudgeTheShapedEvent(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`queues:
  - {id: q, format: elasticsearch, index: "logs-{{team}}", indices: [logs-a], where: team != "c", %s/}`, heldQueue))
	d.Post("/queues/q", joinLines(`{"team":"a"}`, `{"team":"b"}`)).Want(http.StatusForbidden, "logs-b")
	d.WaitCount("q", 0)
	const index = `{"index":{}}`
	reply := d.Post("/queues/q/_bulk", joinLines(index, `{"team":"c"}`, index, `{"team":"b"}`, index, `{"team":"a"}`))
	if statuses := gjson.Get(reply.Body, "items.#.index.status").Raw; statuses != "[201,403,201]" {
		t.Errorf("the statuses are %s", statuses)
	}
	wantBacklog(t, d, "q", index+"\n"+`{"team":"a"}`)
}

func TestInvalidLinesBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: log}, {id: cleaning, type: log, remove: [secret]}]
queues:
  - {id: q, subscribe: {type: log}, on_invalid: dead_letter, url: %q}
  - {id: strict, subscribe: {type: log}, %[2]s/}
  - {id: bulk, on_invalid: dead_letter, %[2]s/logs/_bulk}`, sink.URL, heldQueue))
	body := joinLines(`{"n":1}`, `{"v":NaN}`, "{\"name\":\"J\xf6rg\"}", `{"n":2}`)
	d.Post("/queues/strict", body).Want(http.StatusBadRequest, "line 2", "NaN", "on_invalid")
	d.Post("/publish/cleaning", body).Want(http.StatusBadRequest, "line 2")

	d.Post("/queues/q", body).Want(http.StatusAccepted)
	d.Post("/publish/e", body).Want(http.StatusNoContent)
	if r := d.CtlStdin(body, "publish", "q"); r.Code != 0 || !strings.Contains(r.Stderr, "2 lines as dead letters") {
		t.Errorf("hubctl publish gave %+v", r)
	}
	sink.WaitLines(6)
	wantBacklog(t, d, "strict", `{"n":1}`, `{"n":2}`)
	wantCounters(t, d, "q", "published=12", "rejected=6")

	const index = `{"index":{}}`
	d.Post("/queues/bulk/_bulk", joinLines(index, `{"v":NaN}`, index, `{}`)).Want(http.StatusOK, `"errors":false`)
	wantCounters(t, d, "bulk", "published=2", "rejected=1")

	// They outlive a crash, and a replay never puts one into a JSON body.
	d.MustCtl("drain", "q")
	d.Crash()
	dead := func() string { return d.MustCtl("dead", "list", "q", "--json") }
	if got := dead(); strings.Count(got, "is not a number") != 3 || strings.Count(got, "not valid UTF-8") != 3 {
		t.Errorf("the dead letters are\n%s", got)
	}
	d.MustCtl("dead", "replay", "q", "--all")
	testkit.Eventually(t, "the dead letters again", func() bool { return strings.Count(dead(), "\n") == 5 })
	for _, line := range sink.Lines() {
		if line != `{"n":1}` && line != `{"n":2}` {
			t.Errorf("the destination got %q", line)
		}
	}
}

func TestShapingAndInvalidLinesInACluster(t *testing.T) {
	t.Parallel()
	sink, c := testkit.NewSink(t), startTestCluster(t)
	config := fmt.Sprintf("queues: [{id: q, where: n > 0, set: {env: prod}, on_invalid: dead_letter, url: %q}]", sink.URL)
	nodes := []clusterNode{c.node(config), c.node(config)}
	for _, node := range nodes {
		node.publish("q", `{"n":0}`, `{"n":NaN}`, `{"n":1}`)
	}
	if got := sink.WaitLines(2); !slices.Equal(got, []string{`{"n":1,"env":"prod"}`, `{"n":1,"env":"prod"}`}) {
		t.Errorf("the destination got %q", got)
	}
	for _, node := range nodes {
		testkit.EventuallyEqual(t, "the dead letters", 2, func() uint64 { return node.queue("q").Dead })
	}
}

func TestQuirksOfSendersOnThePlainRoute(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, %[1]s/}, {id: bulk, %[1]s/_bulk}]", heldQueue))
	for body, cause := range map[string]string{`{"v":NaN}`: "NaN", `{"v":-Infinity}`: "Infinity", "\"\xf6\"": "Latin-1"} {
		r := d.Post("/queues/q", body).Want(http.StatusBadRequest)
		if !strings.Contains(r.Body, cause) || !strings.Contains(r.Body, "on_invalid") {
			t.Errorf("%q is refused with %s", body, r.Body)
		}
	}
	d.Post("/queues/bulk", joinLines(`{"index":{"_index":"a"},"attempts":0}`, `{}`)).Want(http.StatusAccepted)
	wantBacklog(t, d, "bulk", `{"index":{"_index":"a"}}`+"\n{}")
}

// Each value is random, so compression leaves it as it is. The values that are kept show that the search works.
func TestARemovedSecretIsNowhereInTheDataFolder(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: log, remove: [user.password]}]
queues:
  - {id: held, subscribe: {type: log}, remove: [user.password, attributes.user.password], %[1]s/}
  - {id: sent, subscribe: {type: log}, retain: 1h, url: %[2]q, max_items: 100}
  - {id: bulk, remove: [user.password], %[1]s/logs/_bulk}`, heldQueue, sink.URL))
	var secrets, kept []string
	fill := func(template string) string {
		secrets = append(secrets, rand.Text())
		kept = append(kept, rand.Text())
		padding := strings.Repeat("text that compresses well ", 20)
		values := strings.NewReplacer("SECRET", secrets[len(secrets)-1], "KEPT", kept[len(kept)-1]+padding)
		return values.Replace(template)
	}
	for _, event := range []string{
		`{"user":{"password":"SECRET","name":"KEPT"}}`,
		`{"user.password":"SECRET","name":"KEPT"}`,
		`{"user":{"password":1,"pass\u0077ord":"SECRET"},"name":"KEPT"}`,
		`{"user":[{"name":"KEPT"},[{"password":{"old":"SECRET"}}]]}`,
		"{\n  \"user\": {\n    \"name\": \"KEPT\",\n    \"password\": \"SECRET\"\n  }\n}",
	} {
		d.Post("/publish/e", fill(event)).Want(http.StatusNoContent)
		d.Post("/queues/held", fill(event)).Want(http.StatusAccepted)
		d.Post("/queues/bulk/_bulk", fill(joinLines(`{"index":{}}`, event))).Want(http.StatusOK)
		d.Post("/queues/bulk/_bulk", fill(joinLines(`{"update":{"_id":1}}`, `{"upsert":`+event+`}`))).Want(http.StatusOK)
	}
	record := `{"body":{"stringValue":"KEPT"},"attributes":[{"key":"user.password","value":{"stringValue":"SECRET"}}]}`
	d.Post("/queues/held/v1/logs", fill(otlpJSON(record)), "Content-Type: application/json").Want(http.StatusOK)
	sink.WaitLines(5)

	search := func(when string) {
		t.Helper()
		stored := contentsOfFolder(t, d.DataDir) + d.Logs()
		holds := func(value string) bool {
			return strings.Contains(stored, value[:12]) || strings.Contains(stored, value[12:24])
		}
		if i := slices.IndexFunc(secrets, holds); i >= 0 {
			t.Errorf("%s, secret %d is in the data folder", when, i)
		}
		if i := slices.IndexFunc(kept, func(value string) bool { return !holds(value) }); i >= 0 {
			t.Errorf("%s, the search does not find the kept value %d", when, i)
		}
	}
	d.Kill()
	search("after a kill")
	d.Start()
	d.Stop()
	search("after a clean stop")
}

func contentsOfFolder(t *testing.T, dir string) string {
	t.Helper()
	var all strings.Builder
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		all.Write(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

func TestCheckSaysWhatRemoveDoesNotReach(t *testing.T) {
	t.Parallel()
	d := testkit.NewDaemon(t, fmt.Sprintf(`
endpoints: [{id: e, type: other, remove: [card]}]
queues:
  - {id: q, subscribe: {type: "shop*"}, remove: [card], %[1]s/}
  - {id: lenient, subscribe: {type: other}, on_invalid: dead_letter, %[1]s/}
inbox:
  senders:
    kept: {publish: {type: shop.kept}}
    forwarded: {publish: {type: shop}, keep: false, forward: {url: "http://127.0.0.1:1/"}}
    passing: {publish: {type: shop}, keep: false}
    unrelated: {publish: {type: other}}`, heldQueue))
	r := testkit.Hubd(t, "check", "--config", d.Config)
	output := r.Stdout + r.Stderr
	for _, want := range []string{"kept.publish", "forwarded.publish", "never shaped", "lenient has on_invalid"} {
		if r.Code != 0 || !strings.Contains(output, want) {
			t.Errorf("want exit 0 and %q, got %+v", want, r)
		}
	}
	if strings.Contains(output, "passing") || strings.Contains(output, "unrelated") {
		t.Errorf("a sender is named without cause:\n%s", output)
	}
}

func TestPipelineExample(t *testing.T) {
	t.Parallel()
	search, hook := testkit.OpenSearch(t), testkit.NewSink(t)
	prefix := search.Index()
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join("..", "examples", "pipeline", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	local := strings.NewReplacer(
		"http://127.0.0.1:9200", search.URL, "http://127.0.0.1:8080", hook.URL, "index: logs", "index: "+prefix)
	d := testkit.Start(t, local.Replace(read("hub.yaml")))
	d.Post("/publish/logs", read("events.ndjson")).Want(http.StatusNoContent)
	const record = `{"timeUnixNano":"1798848000000000000","severityNumber":%d,` +
		`"attributes":[{"key":"user.password","value":{"stringValue":"hunter2"}}]}`
	records := otlpJSON(fmt.Sprintf(record, 5), fmt.Sprintf(record, 17))
	d.Post("/publish/logs/v1/logs", records, "Content-Type: application/json").Want(http.StatusOK)

	for index, n := range map[string]int{"-shop-2027.01.01": 1, "-billing-2027.01.02": 1, "-other-2027.01.02": 2} {
		search.WaitCount(prefix+index, n)
		for _, document := range search.Documents(prefix + index) {
			if strings.Contains(document, "hunter2") || gjson.Get(document, "env").Str != "production" {
				t.Errorf("%s holds %s", index, document)
			}
		}
	}
	if alerts := hook.WaitLines(2); !strings.Contains(alerts[0], "card declined") || len(alerts) != 2 {
		t.Errorf("the hook got %q", alerts)
	}
	wantCounters(t, d, "search", "published=4", "filtered=2")
}
