package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

func deliveryStatus(t *testing.T, d *testkit.Daemon, queue string) (status ctl.Queue) {
	t.Helper()
	d.Admin(http.MethodGet, "/api/queues/"+queue, "").Want(http.StatusOK).JSON(&status)
	return status
}

// failLine answers with a status to each request that has the line in it.
func failLine(line string, status int) testkit.Responder {
	return func(r testkit.Request) testkit.Reply {
		if slices.Contains(r.Lines(), line) {
			return testkit.Reply{Status: status, Body: "not that one"}
		}
		return testkit.Reply{}
	}
}

// startFailing returns a daemon whose queue q retries quickly, and its destination.
func startFailing(t *testing.T, settings, retry string, respond testkit.Responder) (*testkit.Daemon, *testkit.Sink) {
	t.Helper()
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(respond)
	settings += ", retry: {min: 5ms, max: 20ms, " + retry + "}"
	return testkit.Start(t, queueConfig(sink.URL+"/logs", settings)), sink
}

func TestMaxAgeGivesUpOnlyTheEventThatFails(t *testing.T) {
	events := testkit.Events(0, 3)
	d, sink := startFailing(t, "max_items: 1", "max_age: 300ms", failLine(events[0], 500))
	d.Publish("q", events...)
	d.MustCtl("drain")
	wantSameLines(t, sink.Lines(), events[1:])
	if dead := deadLetterLines(t, d, "q"); len(dead) != 1 || dead[0].Body != events[0] || dead[0].Status != 500 {
		t.Fatalf("%+v", dead)
	}
}

func TestManyRejectionsInARowOnlySlowTheQueue(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Respond(failLine(`"bad"`, 400))
	d := testkit.Start(t, queueConfig(sink.URL, "retry: {min: 1h, max: 1h}"))
	d.Publish("q", append(slices.Repeat([]string{`"bad"`}, 150), `"good"`)...)
	wantSameLines(t, sink.WaitLines(1), []string{`"good"`})
}

func TestSkipTakesTheEventThatHoldsUpAnOrderedQueue(t *testing.T) {
	events := testkit.Events(0, 9)
	d, sink := startFailing(t, "max_items: 100", "", failLine(events[4], 500))
	d.MustCtl("stop", "q")
	d.Publish("q", events...)
	d.Admin(http.MethodPost, "/api/subqueues/q/skip", "").Want(http.StatusConflict)
	d.MustCtl("start", "q")
	testkit.Eventually(t, "the status to suggest skip", func() bool {
		return strings.Contains(d.MustCtl("status", "q"), "hubctl skip")
	})
	wantSameLines(t, sink.Lines(), events[:4])

	d.MustCtl("skip", "q")
	d.MustCtl("drain")
	wantSameLines(t, sink.Lines(), slices.Concat(events[:4], events[5:]))
	if dead := deadLetterLines(t, d, "q"); len(dead) != 1 || dead[0].Body != events[4] || dead[0].Status != 500 {
		t.Fatalf("%+v", dead)
	}
}

func TestDeferredEventsWaitAcrossACrashWithThoseOfTheirKey(t *testing.T) {
	events := []string{`{"k":"a","n":0}`, `{"k":"b","n":1}`, `{"k":"a","n":2}`, `{"k":"b","n":3}`}
	d, sink := startFailing(t, "max_items: 1, ordered: false, key: k", "", failLine(events[0], 500))
	d.Publish("q", events[:2]...)
	testkit.Eventually(t, "the second event", func() bool { return deliveryStatus(t, d, "q").Counters.Delivered == 1 })
	d.Crash()
	d.Publish("q", events[2:]...)
	testkit.Eventually(t, "two deferred events and no other", func() bool {
		sub := deliveryStatus(t, d, "q").Subqueues[0]
		return sub.Items == 2 && sub.Deferred == 2 && strings.Contains(sub.DeferredError, "not that one")
	})
	d.WaitCount("q", 2)
	wantSameLines(t, strings.Fields(d.MustCtl("export", "q")), []string{events[0], events[2]})

	sink.SetStatus(http.StatusOK)
	d.MustCtl("drain")
	wantSameLines(t, slices.Compact(sink.Lines()), []string{events[1], events[3], events[0], events[2]})
}

func TestKillsKeepEachDocumentsUpdatesInOrder(t *testing.T) {
	var mu sync.Mutex
	var tries atomic.Int64
	versions := map[string]int64{}
	d, _ := startFailing(t, "format: elasticsearch, max_items: 20", "", testkit.Bulk(func(item testkit.BulkItem) int {
		if tries.Add(1)%5 == 0 {
			return http.StatusForbidden
		}
		mu.Lock()
		defer mu.Unlock()
		version := gjson.Get(item.Source, "doc.version").Int()
		if last := versions[item.ID]; version != last && version != last+1 {
			t.Errorf("%s went from version %d to %d", item.ID, last, version)
		}
		versions[item.ID] = version
		return http.StatusOK
	}))
	const documents, rounds, versionsInRound = 30, 3, 4
	for round := range rounds {
		var body strings.Builder
		for n := range documents * versionsInRound {
			fmt.Fprintf(&body, `{"update":{"_id":"d%d"}}`+"\n"+`{"doc":{"version":%d}}`+"\n",
				n%documents, 1+round*versionsInRound+n/documents)
		}
		before := tries.Load()
		d.Post("/queues/q/_bulk", body.String()).Want(http.StatusOK)
		testkit.Eventually(t, "some tries", func() bool { return tries.Load() > before+documents })
		d.Crash()
	}
	d.MustCtl("drain")
	mu.Lock()
	defer mu.Unlock()
	for n := range documents {
		if got := versions[fmt.Sprint("d", n)]; got != rounds*versionsInRound {
			t.Errorf("document %d ended at version %d", n, got)
		}
	}
}

func TestA410StopsASubscriptionUntilItIsStartedOrChanged(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.SetStatus(http.StatusGone)
	config := func(path string) string {
		return fmt.Sprintf("subscriptions:\n  - {id: s, type: t, handler: {name: pass-through, config: {callback: %q}}}\n",
			sink.URL+path)
	}
	d := testkit.Start(t, config("/old"))
	isGone := func() bool {
		sub := deliveryStatus(t, d, "s").Subqueues[0]
		return sub.State == ctl.Stopped && sub.Items == 1 && strings.Contains(sub.StopReason, "410")
	}
	d.Admin(http.MethodPost, "/publish?type=t", "{}", "Content-Type: application/json")
	testkit.Eventually(t, "the subscription to stop", isGone)
	d.Restart()
	if !isGone() || len(sink.Requests()) != 1 || !strings.Contains(d.MustCtl("status", "s"), "410") {
		t.Fatalf("after a restart and %d requests: %s", len(sink.Requests()), d.MustCtl("status", "s"))
	}

	d.MustCtl("start", "s")
	sink.WaitRequests(2)
	testkit.Eventually(t, "the subscription to stop again", isGone)
	sink.SetStatus(http.StatusOK)
	d.Reload(config("/new"))
	sink.WaitLines(1)
}

func TestA4xxWithRetryAfterIsRetried(t *testing.T) {
	d, sink := queueTo(t, "/", "max_items: 1")
	sink.Script(testkit.Reply{Status: 422, Header: http.Header{"Retry-After": {"0"}}})
	d.Publish("q", "1")
	d.MustCtl("drain")
	wantSameLines(t, sink.Lines(), []string{"1"})
}

func TestADeadNodeHoldsNothingUp(t *testing.T) {
	t.Parallel()
	dead, sink := "http://"+testkit.FreeAddr(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("queues:\n  - {id: q, url: [%q, %q], retry: {min: 1h, max: 1h}}\n", dead, sink.URL))
	d.Publish("q", testkit.Events(0, 5)...)
	d.MustCtl("drain")
	wantSameLines(t, sink.Lines(), testkit.Events(0, 5))

	nodes := deliveryStatus(t, d, "q").Nodes
	if len(nodes) != 2 || nodes[0].State != ctl.NodeResting || nodes[0].Error == "" || nodes[1].State != ctl.NodeUp {
		t.Errorf("the nodes are %+v", nodes)
	}
	statuses := map[string][]int{}
	for line := range strings.Lines(d.MustCtl("attempts", "q", "--json")) {
		var attempt ctl.Attempt
		if err := json.Unmarshal([]byte(line), &attempt); err != nil {
			t.Fatal(err)
		}
		statuses[attempt.URL] = append(statuses[attempt.URL], attempt.Status)
	}
	if !slices.Equal(statuses[dead], []int{0}) || !slices.Equal(statuses[sink.URL], slices.Repeat([]int{200}, 5)) {
		t.Errorf("the attempts were %v", statuses)
	}
}
