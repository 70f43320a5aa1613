package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestResendQueuesEachRetainedIDOnce(t *testing.T) {
	o := operate(t, "id: q, concurrency: 2, retain: 1h", "id: other")
	o.sink.Script(testkit.Reply{Status: 400})
	o.MustCtl("stop", "other")
	o.Publish("q", testkit.Events(0, 10)...)
	o.MustCtl("drain", "q")
	o.Crash()
	o.MustCtl("drain", "q")
	o.refuses("resend q", "--all")
	o.refuses("resend other --all", "retain")

	if r := o.Ctl("resend", "q", "--since", "30m"); r.Stdout != "Resent 9 items\n" || r.Stderr != "" {
		t.Fatalf("want all but the dead letter, and no warning; got %+v", r)
	}
	o.MustCtl("drain", "q")
	o.prints("status --json", `.*"id":"q".*"replayed":9,.*`)
	o.prints("resend q --all --dry-run", "Would resend 9 items")
	r := o.Ctl("resend", "q", "--since", "2d", "--to", "other")
	if r.Stdout != "Resent 9 items\n" || !strings.Contains(r.Stderr, "does not reach back") {
		t.Fatalf("want each id once, and a warning; got %+v", r)
	}
	retained := o.items("export q --delivered")
	for i, it := range o.items("export other") {
		if was := retained[i]; it.ID != was.ID || !it.Time.Equal(was.Time) || was.Delivered.Before(was.Time) {
			t.Fatalf("%+v was resent as %+v", was, it)
		}
	}
	o.prints("remove q --delivered --where n>=8", "Removed 4 items")
	o.prints("count q --delivered --where n>=8", "0")
}

func TestRetainedItemsExpireAlsoInAnOrphan(t *testing.T) {
	o := operate(t, "id: a, retain: 1h", "id: b, retain: 1h")
	for _, queue := range []string{"a", "b"} {
		o.Publish(queue, testkit.Events(0, 3)...)
		o.MustCtl("drain", queue)
		o.prints("count "+queue+" --delivered", "3")
	}
	o.Restart()
	o.prints("count a --delivered", "3")
	o.Reload(o.config("id: a, retain: 1ms", "id: b, retain: 2s"))
	testkit.EventuallyEqual(t, "the items to expire", "0", func() string { return o.MustCtl("count", "a", "--delivered") })

	o.Publish("b", "{}")
	o.MustCtl("drain", "b")
	o.Reload(o.config("id: a"))
	o.Restart()
	testkit.Eventually(t, "the orphan to go", func() bool { return !strings.Contains(o.MustCtl("status"), "orphaned") })
}

func TestRetainedItemsGiveWayToPublishers(t *testing.T) {
	o := operate(t, "id: q, retain: 1h, max_size: 1MiB, max_items: 1000")
	const batches, each = 16, 1000
	for i := range batches {
		o.Publish("q", noisyEvents(i*each, each)...)
		o.MustCtl("drain", "q")
	}
	o.prints("count q --delivered --where n<1000", "0")
	o.prints(fmt.Sprintf("count q --delivered --where n>=%d", (batches-1)*each), "1000")
	if r := o.Ctl("resend", "q", "--since", "30m", "--dry-run"); !strings.Contains(r.Stderr, "does not reach back") {
		t.Fatalf("want a warning, got %+v", r)
	}
}

func TestOpenSearchIsMendedByCauseAndRefilled(t *testing.T) {
	t.Parallel()
	search, letters := testkit.OpenSearch(t), testkit.Size(500, 50_000)
	index := search.CreateIndex(`{"mappings":{"dynamic":"strict","properties":{
		"n":{"type":"long"},"price":{"type":"long"},"at":{"type":"date"}}}}`)
	config := queueConfig(search.URL+"/"+index, "format: elasticsearch, concurrency: 2, retain: 1h")
	o := operated{t: t, Daemon: testkit.Start(t, config)}
	mistakes := []string{
		`,"tag":"t%d"`, `,"tag":"t%d"`, `,"tag":"t%d"`, `,"tag":"t%d"`, `,"tag":"t%d"`,
		`,"price":"%d EUR"`, `,"price":"it's %d"`, `,"price":"[%d]"`,
		`,"at":"day %d"`, `,"at":"noon, '%d'"`,
	}
	var file strings.Builder
	for n := range letters {
		fmt.Fprintf(&file, `{"n":%d`+mistakes[n%10]+"}\n"+`{"n":%d}`+"\n", n, n, letters+n)
	}
	o.MustCtl("publish", "q", o.WriteFile("events.ndjson", file.String()))
	o.MustCtl("drain", "q")
	causes := o.causes("q")
	tenth := letters / 10
	if len(causes) != 3 {
		t.Fatalf("the causes are %+v", causes)
	}
	for i, want := range []struct {
		count int
		field string
	}{{5 * tenth, "[tag]"}, {3 * tenth, "[price]"}, {2 * tenth, "[at]"}} {
		if causes[i].Count != uint64(want.count) || !strings.Contains(causes[i].Reason, want.field) {
			t.Fatalf("the causes are %+v", causes)
		}
	}
	t.Log(o.MustCtl("dead", "summary", "q"))

	search.Do("PUT", "/"+index+"/_mapping", `{"properties":{"tag":{"type":"keyword"}}}`).Want(200)
	o.prints("dead replay q --cause "+causes[0].ID, fmt.Sprintf("Replayed %d dead letters", 5*tenth))
	exported := o.MustCtl("dead", "list", "q", "--json", "--cause", causes[1].ID)
	edited := o.WriteFile("edited.ndjson", strings.ReplaceAll(exported, `\"price\"`, `\"tag\"`))
	o.prints("import q "+edited, fmt.Sprintf("Imported %d items into q", 3*tenth))
	o.prints("dead purge q --cause "+causes[1].ID, fmt.Sprintf("Purged %d dead letters", 3*tenth))
	o.MustCtl("drain", "q")
	indexed := letters + 8*tenth
	search.WaitCount(index, indexed)
	o.prints("status q", fmt.Sprintf("(?s).*\ndead: %d\\b.*", 2*tenth))

	search.Do("DELETE", "/"+index, "").Want(200)
	o.prints("resend q --since 30m", fmt.Sprintf("Resent %d items", indexed))
	o.MustCtl("drain", "q")
	search.WaitCount(index, indexed)
}
