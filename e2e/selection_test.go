package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func (o operated) client() *ctl.Client {
	o.t.Helper()
	c, err := ctl.New(ctl.Target{Socket: o.Socket})
	if err != nil {
		o.t.Fatal(err)
	}
	o.t.Cleanup(c.Close)
	return c
}

func (o operated) causes(queue string) (causes []ctl.Cause) {
	o.t.Helper()
	for line := range strings.Lines(o.MustCtl("dead", "summary", queue, "--json")) {
		var cause ctl.Cause
		if err := json.Unmarshal([]byte(line), &cause); err != nil {
			o.t.Fatalf("the summary has the line %q: %v", line, err)
		}
		causes = append(causes, cause)
	}
	return causes
}

func TestASelectionCountsExportsMovesAndRemoves(t *testing.T) {
	o := operate(t, "id: q, concurrency: 3", "id: other")
	o.MustCtl("stop", "q", "--all")
	o.MustCtl("stop", "other")
	o.Publish("q", testkit.Events(0, 100)...)
	o.Publish("q", `{"n":100,"user":"ann"}`)
	last := o.items("export q --match ann")[0]
	arrived := last.Time.Format("2006-01-02T15:04:05.999999999Z")

	o.prints("count q --where n>=90", "11")
	o.prints("count q --where n>=90 --match ann --json", `{"count":1}`)
	o.prints("count q --since "+arrived, "1")
	o.prints("count q --since 1h --until "+arrived, "100")
	o.prints("export q --where n==7", `{"n":7}`)

	o.refuses("remove q", "--all")
	o.refuses("remove q --where n>", "where: ")
	o.refuses("remove q --where= --all", "empty")
	o.refuses("remove q --where n>1 --where n<5", "only once")
	o.refuses("move q other --since yesterday", "2h")
	o.refuses("remove q "+last.ID+" "+strings.Repeat("0", 32), "has no waiting item")
	for _, body := range []string{`{"to":"other","where":""}`, `{"to":"other","ids":[]}`, `{"to":"other","bound":"x"}`} {
		o.Admin("POST", "/api/queues/q/move", body).Want(400)
	}
	o.prints("remove q --where n<10 --dry-run", "Would remove 10 items")
	o.prints("move q other --dry-run --json", `{"count":101}`)
	o.prints("count q --all", "101")

	o.prints("remove q --where n<10", "Removed 10 items")
	o.prints("remove q "+last.ID+" --json", `{"count":1}`)
	o.prints("move q other --where n>=95", "Moved 5 items from q to other")
	o.Crash()
	o.prints("count q --all", "85")
	o.prints("count q --where n<10||n>=95", "0")
	o.prints("count other --where n>=95", "5")
	o.prints("remove q --all", "Removed 85 items")
}

func TestPagesCoverAListOnce(t *testing.T) {
	o := operate(t, "id: q, concurrency: 4")
	o.MustCtl("stop", "q", "--all")
	o.Publish("q", testkit.Events(0, 40)...)
	o.MustCtl("clear", "q.2")
	which := ctl.Selection{Filter: ctl.Filter{Where: "n >= 12"}}
	var want, got []string
	for _, it := range o.items("export q --where n>=12") {
		want = append(want, it.ID)
	}
	page := ctl.Page{Limit: 7, Preview: 3}
	for pages := 1; ; pages++ {
		items, next, err := o.client().ItemPage(t.Context(), "q", which, page)
		if err != nil || len(items) != 7 || items[0].Text != `{"n` || items[0].Size != 8 {
			t.Fatalf("page %d is %+v: %v", pages, items, err)
		}
		for _, it := range items {
			got = append(got, it.ID)
		}
		if next == "" {
			break
		}
		page.After = next
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the pages have %q, want %q", got, want)
	}
	o.Admin("GET", "/api/queues/q/items?limit=1", "").Want(200, "\n"+`{"end":true}`)
}

func TestDeadLettersGoByCauseAndOnlyAsCounted(t *testing.T) {
	o := operate(t, "id: q")
	o.sink.Respond(func(r testkit.Request) testkit.Reply {
		n := gjson.Get(r.Body, "n").Int()
		return testkit.Reply{Status: 400, Body: fmt.Sprintf("order %d lacks the field [f%d]", n, min(n%4, 1))}
	})
	o.Publish("q", testkit.Events(0, 12)...)
	o.waitFor("status q", "dead: 12")
	causes := o.causes("q")
	if len(causes) != 2 || causes[0].Count != 9 || causes[1].Reason != "order … lacks the field [f0]" {
		t.Fatalf("the causes are %+v", causes)
	}
	o.prints("dead summary q --match f0", "CAUSE .*\n"+causes[1].ID+" +3 +400 .*f0]")
	if letters := o.items("dead list q --where n>4 --cause " + causes[1].ID); len(letters) != 1 {
		t.Fatalf("listed %+v", letters)
	}

	which := ctl.Selection{Cause: ctl.Term(causes[1].ID)}
	counted, err := o.client().CountDead(t.Context(), "q", which, nil)
	if err != nil || counted.Count != 3 {
		t.Fatalf("counted %+v: %v", counted, err)
	}
	o.Publish("q", `{"n":16}`)
	o.waitFor("status q", "dead: 13")
	which.Bound = counted.Bound
	if purged, err := o.client().PurgeDead(t.Context(), "q", which, nil); err != nil || purged.Count != 3 {
		t.Fatalf("purged %+v: %v", purged, err)
	}
	o.Admin("POST", "/api/queues/q/remove", fmt.Sprintf(`{"all":true,"bound":%q}`, counted.Bound)).Want(400)

	o.sink.SetStatus(200)
	o.prints("dead replay q --cause "+causes[0].ID, "Replayed 9 dead letters")
	o.sink.WaitLines(9)
	o.prints("dead list q", `ID .*\n.*{"n":16}`)
}

func TestClearingAnOrphanKeepsItsDeadLetters(t *testing.T) {
	o := operate(t, "id: old")
	o.sink.SetStatus(400)
	o.Publish("old", `{"n":1}`)
	o.waitFor("status old", "dead: 1")
	o.Reload(o.config("id: new"))
	o.prints("clear old", "old: removed 0 items")
	o.prints("dead list old", `ID .*\n.*{"n":1}`)
	o.prints("status", "(?s).*hubctl dead purge old --all.*")
	o.prints("dead purge old --all", "Purged 1 dead letter")
	o.prints("status", "QUEUE.*\nnew .*\nTOTAL.*")
}

// noisyEvents returns events of about 200 bytes that hardly compress.
func noisyEvents(first, n int) []string {
	dice := rand.New(rand.NewPCG(1, uint64(first)))
	events := make([]string, n)
	for i := range events {
		var noise strings.Builder
		for range 12 {
			fmt.Fprintf(&noise, "%016x", dice.Uint64())
		}
		events[i] = fmt.Sprintf(`{"n":%d,"noise":%q}`, first+i, noise.String())
	}
	return events
}

func TestAMoveNeverMakesItsTargetDrop(t *testing.T) {
	o := operate(t, "id: a", "id: b, max_size: 1MiB, when_full: drop_oldest, max_items: 1000")
	o.MustCtl("stop", "a")
	o.MustCtl("stop", "b")
	const events = 15_000
	o.Publish("a", noisyEvents(0, events)...)
	o.refuses("move a b", "done before that")
	if a, b := len(o.items("export a")), len(o.items("export b")); b == 0 || a+b != events {
		t.Fatalf("%d items stayed and %d were moved, of %d", a, b, events)
	}
	o.MustCtl("start", "b")
	o.MustCtl("move", "a", "b")
	o.sink.WaitLines(events)
	o.prints("status --json", `.*"id":"b".*"dropped":0,.*`)
}

func TestRemoveTakesExactlyWhatWasThereUnderPublishingAndKills(t *testing.T) {
	o := operate(t, "id: q, concurrency: 24, max_items: 500, retry: {min: 1s, max: 1s}")
	o.sink.SetStatus(503)
	before := testkit.Size(30_000, 1_000_000)
	for n := 0; n < before; n += 10_000 {
		o.Publish("q", testkit.Events(n, 10_000)...)
	}
	which := ctl.Selection{Filter: ctl.Filter{Where: "n % 3 == 1 || n % 7 == 0"}}
	counted, err := o.client().Count(t.Context(), "q", which, nil)
	if err != nil {
		t.Fatal(err)
	}
	which.Bound = counted.Bound

	var publisher sync.WaitGroup
	after, url := before, o.URL+"/queues/q"
	stop := make(chan struct{})
	publisher.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
			}
			body := strings.Join(testkit.Events(after, 21), "\n")
			testkit.Eventually(t, "a publish", func() bool {
				r, err := testkit.Try(t, http.MethodPost, url, body)
				return err == nil && r.Status == 202
			})
			after += 21
		}
	})
	for range testkit.Size(2, 6) {
		c := o.client()
		ended := make(chan error, 1)
		go func() {
			_, err := c.Remove(t.Context(), "q", which, nil)
			ended <- err
		}()
		testkit.Eventually(t, "the first subqueue to be done", func() bool {
			status, _ := c.Queue(t.Context(), "q")
			return status.Counters.Removed > 0 || len(ended) > 0
		})
		o.Crash()
		t.Log("the kill cut the command short:", <-ended != nil)
	}
	if _, err := o.client().Remove(t.Context(), "q", which, nil); err != nil {
		t.Fatal(err)
	}
	close(stop)
	publisher.Wait()

	o.sink.SetStatus(200)
	o.MustCtl("drain", "q")
	delivered := make([]bool, after)
	for _, line := range o.sink.Lines() {
		delivered[gjson.Get(line, "n").Int()] = true
	}
	for n, got := range delivered {
		if want := n >= before || n%3 != 1 && n%7 != 0; got != want {
			t.Fatalf("event %d of %d, with %d before the command: delivered is %v", n, after, before, got)
		}
	}
}

func TestSelectionsWorkFromEitherNodeOfACluster(t *testing.T) {
	cluster := startTestCluster(t)
	o := operated{t: t, sink: testkit.NewSink(t)}
	config := o.config("id: q, concurrency: 2, max_items: 100, retain: 1h", "id: other")
	nodes := []clusterNode{cluster.node(config), cluster.node(config)}
	awaitSpread(t, "q", nodes...)
	nodes[0].MustCtl("stop", "q", "--all")
	nodes[0].publish("q", testkit.Events(0, 100)...)
	for i, node := range nodes {
		o.Daemon = node.Daemon
		o.prints(fmt.Sprintf("remove q --where n<%d", 10*(i+1)), "Removed 10 items")
		o.prints(fmt.Sprintf("move q other --where n>=%d", 95-5*i), "Moved 5 items from q to other")
	}
	o.MustCtl("start", "q", "--all")
	o.MustCtl("drain")
	for i, node := range nodes {
		o.Daemon = node.Daemon
		o.prints(fmt.Sprintf("remove q --delivered --where n<%d", 30+10*i), "Removed 10 items")
		o.prints("resend q --to other --where n>=80", "Resent 10 items")
	}
	o.sink.WaitLines(100)

	cluster.Kill()
	testkit.Eventually(t, "status to say that it does not know", func() bool {
		r := o.Ctl("status")
		return r.Code == 1 && strings.Contains(r.Stdout, "unknown") && strings.Contains(r.Stderr, "unknown")
	})
}
