package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// failOn has the sink answer 500 to any request with the text in it.
func (o operated) failOn(text string) {
	o.sink.Respond(func(r testkit.Request) testkit.Reply {
		if strings.Contains(r.Body, text) {
			return testkit.Reply{Status: 500}
		}
		return testkit.Reply{Status: 200}
	})
}

func TestStatusLeadsToSkippingAnItemThatKeepsFailing(t *testing.T) {
	o := operate(t, "id: q, retry: {min: 5ms, max: 5ms}")
	o.MustCtl("stop", "q")
	o.Publish("q", `{"bad":1}`, `{"good":1}`)
	o.prints("status", "(?s).*hubctl start q --all.*")
	o.Admin("POST", "/api/subqueues/q/skip", "").Want(409)
	first := o.items("head q")[0]

	o.failOn("bad")
	o.MustCtl("start", "q")
	o.waitFor("status", first.ID+" keeps failing; `hubctl skip q`")
	o.Admin("POST", "/api/subqueues/q/skip?id="+strings.Repeat("0", 32), "").Want(409, "no longer")
	o.prints("skip q", "q: skipped "+first.ID+".*")
	o.sink.WaitLines(1)
	o.WaitCount("q", 0)
	o.prints("dead list q", "ID .*\n"+first.ID+" .* 500 .*")

	lines := strings.Split(o.MustCtl("attempts", "q", "--json"), "\n")
	var failed, last ctl.Attempt
	for line, attempt := range map[string]*ctl.Attempt{lines[0]: &failed, lines[len(lines)-1]: &last} {
		if err := json.Unmarshal([]byte(line), attempt); err != nil {
			t.Fatal(err)
		}
	}
	if len(lines) > 50 || failed.Status != 500 || failed.FirstID != first.ID || last.Status != 200 || last.Items != 1 {
		t.Fatalf("the attempts are %q", lines)
	}
}

func TestDeferredItemsCountAsWaitingInEveryCommand(t *testing.T) {
	o := operate(t, "id: q, ordered: false, retry: {min: 1h, max: 1h}", "id: other")
	o.MustCtl("stop", "other")
	o.failOn("bad")
	o.Publish("q", `{"bad":1}`)
	o.waitFor("status q", "deferred: 1")
	for _, event := range []string{`{"bad":2}`, `{"bad":3}`, `{"bad":4}`} {
		o.Publish("q", `{"good":1}`, event)
	}
	testkit.Eventually(t, "all to be deferred", func() bool {
		return strings.Contains(o.MustCtl("status", "q"), "deferred: 4")
	})
	o.prints("status", "(?s).*DEFERRED.*items are deferred: HTTP 500.*hubctl (remove|skip) q.*")
	o.MustCtl("stop", "q")
	o.Publish("q", `{"bad":5}`)
	o.Restart()

	o.prints("count q", "5")
	o.prints("count q --where bad>1", "4")
	o.prints("export q", `(?s).*{"bad":4}.*{"bad":5}`)
	o.prints("remove q --where bad==2", "Removed 1 item")
	o.prints("move q other --where bad==3", "Moved 1 item from q to other")
	o.prints("pop q", `{"bad":[14]}`)
	o.prints("clear q", "q: removed 2 items")
	o.Crash()
	o.prints("export q", "")
	o.prints("export other", `{"bad":3}`)
}

func TestStatusSaysWhatABatchWaitsFor(t *testing.T) {
	o := operate(t, "id: q, min_items: 100, max_items: 100")
	o.Publish("q", testkit.Events(0, 7)...)
	if r := o.Ctl("status"); !strings.Contains(r.Stderr, "min_items (100) wait; `hubctl drain q`") {
		t.Fatalf("got %+v", r)
	}
	o.prints("status q --json", `.*"waits_for_min_items":100.*`)
}
