package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestAScriptThatFailsCostsOneEvent(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf(`
endpoints: [{id: e, type: in}]
queues:
  - {id: out, url: %[1]q, subscribe: {type: out}}
  - {id: search, url: %[1]q, format: elasticsearch, index: i, subscribe: {type: document}}
  - {id: tiny, url: %[1]q, max_size: 64KiB, subscribe: {type: tiny}}`, sink.URL))
	failures := [][2]string{
		{`throw new Error("no good")`, "no good"},
		{`(function f() { f() })()`, "recursion limit"},
		{`for (;;) publish("out", [], 0)`, "limit of 1000"},
		{`publish("out", ["a\r\nX-Forged: 1"], 0)`, "tag 1 must be"},
		{`publish("document", [], 7)`, "JSON objects only"},
		{`publish("tiny", [], Array.from({length: 20000}, Math.random))`, "max_size"},
	}
	if testkit.Long() { // The sandbox's own tests have these, with lower limits.
		failures = append(failures, [][2]string{
			{`for (;;) {}`, "time limit"},
			{`/(a+)+\1$/.test("a".repeat(80) + "!")`, "time limit"},
			{`for (const all = [];;) all.push("x".repeat(1 << 20) + all.length)`, "memory limit"},
		}...)
	}
	script, events := `publish("out", [], data);`, "-1"
	for i, f := range failures {
		script, events = script+fmt.Sprintf("if (data === %d) { %s }\n", i, f[0]), fmt.Sprint(events, " ", i)
	}
	id := subscribeScript(d, "in", script)
	d.Post("/publish/e", events+" -2").Want(204)

	for _, dead := range awaitRejections(t, d, id, len(failures)) {
		if f := failures[dead.Body()[0]-'0']; !strings.Contains(dead.Reason, f[1]) {
			t.Errorf("%s gave: %s", f[0], dead.Reason)
		}
	}
	d.WaitCount(id, 0)
	d.WaitCount("out", 0)
	if got := sink.Lines(); !slices.Equal(got, []string{"-1", "-2"}) {
		t.Errorf("got %q", got)
	}
}

func TestAFullQueueHoldsAHandlerUp(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("endpoints: [{id: e, type: in}]\n"+
		"queues: [{id: out, url: %q, max_size: 64KiB, subscribe: {type: out}}]", sink.URL))
	d.MustCtl("stop", "out")
	id := subscribeScript(d, "in", `publish("out", [], [data, Array.from({length: 2500}, Math.random)])`)
	d.Post("/publish/e", "1").Want(204)
	d.WaitCount("out", 1)
	d.Post("/publish/e", "2").Want(204)
	testkit.Eventually(
		t,
		"the handler to be held up",
		func() bool { return strings.Contains(d.MustCtl("status", id), "max_size") },
	)
	d.MustCtl("start", "out")
	if got := sink.WaitLines(2); !strings.HasPrefix(got[1], "[2,") {
		t.Errorf("got %.20s", got[1])
	}
}

func TestChainsThatLoopOrMultiplyAreCutOff(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, "endpoints: [{id: loop, type: loop}, {id: burst, type: burst}, {id: echo, type: echo}]")
	for _, c := range []struct {
		endpoint, queue, reason string
		dead, handled           int
	}{
		{"loop", subscribeScript(d, "loop", `publish("loop", [], data)`), "loops", 1, 9},
		{"burst", subscribeScript(d, "burst", `for (let i = 0; i < 101; i++) publish("burst", [], i)`),
			"multiplies", 101, 102},
		{"echo", subscribeCallback(d, "echo", d.URL+"/publish/echo"), "loops", 1, 9},
	} {
		d.Post("/publish/"+c.endpoint, "{}").Want(204)
		if dead := awaitRejections(t, d, c.queue, c.dead); !strings.Contains(dead[0].Reason, c.reason) {
			t.Errorf("%s: %s", c.endpoint, dead[0].Reason)
		}
		d.WaitCount(c.queue, 0)
		d.Admin("GET", "/api/queues/"+c.queue, "").Want(200, fmt.Sprintf(`"published":%d,`, c.handled))
	}
}

func TestAChainKeepsOrderAndIDsThroughKills(t *testing.T) {
	t.Parallel()
	d, sink := testkit.Start(t, "endpoints: [{id: e, type: in}]"), testkit.NewSink(t)
	subscribeScript(d, "in", `publish("out", ["even"], 2 * data.n); publish("out", ["odd"], 2 * data.n + 1)`)
	subscribeCallback(d, "out", sink.URL)
	const each = 50
	kills := testkit.Size(3, 30)
	for round := range kills {
		d.Post("/publish/e", strings.Join(testkit.Events(round*each, each), "\n")).Want(204)
		sink.WaitRequests(2*each*round + round%2*each)
		d.Crash()
	}
	total := 2 * each * kills
	ids := map[string]string{}
	for _, r := range sink.Wait("the last event", func(got []testkit.Request) bool {
		return slices.ContainsFunc(got, func(r testkit.Request) bool { return r.Body == fmt.Sprint(total-1) })
	}) {
		id, seen := ids[r.Body]
		if !seen && r.Body != fmt.Sprint(len(ids)) || seen && id != r.Header.Get("Webhook-Id") {
			t.Fatalf(
				"%s came after %d others, with the id %s and before with %q",
				r.Body,
				len(ids),
				r.Header.Get("Webhook-Id"),
				id,
			)
		}
		ids[r.Body] = r.Header.Get("Webhook-Id")
	}
}
