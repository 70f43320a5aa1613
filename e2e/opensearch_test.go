package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func TestOpenSearchGetsAnExactCount(t *testing.T) {
	search, events := testkit.OpenSearch(t), testkit.Size(20_000, 1_000_000)
	for format, action := range map[string]string{"elasticsearch": "", "ndjson": "{\"index\":{}}\n"} {
		t.Run(format, func(t *testing.T) {
			index := search.CreateIndex(`{"settings":{"refresh_interval":-1}}`)
			d := testkit.Start(t, queueConfig(search.URL+"/"+index+"/_bulk", "concurrency: 4, format: "+format))
			var file bytes.Buffer
			for _, event := range testkit.Events(0, events) {
				file.WriteString(action + event + "\n")
			}
			d.MustCtl("publish", "q", d.WriteFile("events.jsonl", file.String()))
			for left := events; left > 0; { // Each step has its own patience.
				testkit.Eventually(t, "the queue to shrink", func() bool {
					before := left
					left, _ = strconv.Atoi(d.MustCtl("count", "q", "--all"))
					return left < before
				})
			}
			if got := search.Count(index); got != events {
				t.Fatalf("%d documents, want %d", got, events)
			}
		})
	}
}

func TestOpenSearchHoldsEachEventOnceThroughKillsAndBlocks(t *testing.T) {
	t.Parallel()
	search := testkit.StartOpenSearch(t)
	index := search.CreateIndex("")
	const keys = "format: elasticsearch, concurrency: 2, max_items: 200, retry: {min: 20ms, max: 200ms}"
	d := testkit.Start(t, queueConfig(search.URL+"/"+index, keys))

	// Each request is retried under its key until it is acknowledged, and every body is the same.
	const perRequest = 50
	var (
		acked   atomic.Int64
		wg      sync.WaitGroup
		url     = d.URL + "/queues/q"
		tickets = make(chan int, 1000)
	)
	wg.Go(func() {
		for n := range tickets {
			testkit.Eventually(t, "a publish to be acknowledged", func() bool {
				body := strings.Repeat(`{"same":true}`+"\n", perRequest)
				r, err := testkit.Try(t, http.MethodPost, url, body, fmt.Sprint("Idempotency-Key: ", n))
				return err == nil && r.Status == 202
			})
			acked.Add(perRequest)
		}
	})
	issued := 0
	during := func(fault func()) {
		for range 100 {
			issued++
			tickets <- issued
		}
		before := acked.Load()
		testkit.Eventually(t, "load", func() bool { return acked.Load() > before })
		fault()
	}
	failsWith := func(reason string) {
		testkit.Eventually(t, reason, func() bool { return strings.Contains(d.Ctl("last-error", "q").Stdout, reason) })
	}
	block := func(on bool) {
		search.Do(http.MethodPut, "/"+index+"/_settings", fmt.Sprintf(`{"index.blocks.write":%t}`, on)).Want(200)
	}
	for range testkit.Size(1, 5) {
		during(d.Crash)
		during(search.Kill)
		during(d.Crash)
		search.Start()
		search.Do(http.MethodGet, "/_cluster/health/"+index+"?wait_for_status=yellow", "").Want(200)
		during(d.Crash)
		block(true)
		during(func() { failsWith("cluster_block_exception") })
		block(false)
		search.Do(http.MethodPost, "/"+index+"/_close", "").Want(200)
		during(func() { failsWith("index_closed_exception") })
		search.Do(http.MethodPost, "/"+index+"/_open", "").Want(200)
		during(d.Crash)
	}
	close(tickets)
	wg.Wait()
	d.MustCtl("drain")
	if got, dead := search.Count(index), deadLetterLines(t, d, "q"); got != int(acked.Load()) || len(dead) != 0 {
		t.Fatalf("%d documents of %d; dead letters: %d", got, acked.Load(), len(dead))
	}
	t.Logf("%d events, each once", acked.Load())
}

func TestGitHubPayloadsAreIndexedOrDeadWithAReason(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	examples := testkit.NeedNodeModule(t, "@octokit/webhooks-examples")
	data, err := os.ReadFile(filepath.Join(examples, "api.github.com", "index.json"))
	var kinds []struct{ Examples []json.RawMessage }
	if err != nil || json.Unmarshal(data, &kinds) != nil {
		t.Fatal("cannot read the examples: ", err)
	}
	index := search.Index()
	d := testkit.Start(t, queueConfig(search.URL+"/"+index, "format: elasticsearch"))
	published := 0
	for _, kind := range kinds {
		for _, example := range kind.Examples {
			d.Publish("q", string(example))
			published++
		}
	}
	d.MustCtl("drain")
	indexed, dead := search.Count(index), deadLetterLines(t, d, "q")
	if indexed == 0 || len(dead) == 0 || indexed+len(dead) != published {
		t.Fatalf("%d indexed and %d dead of %d", indexed, len(dead), published)
	}
	for _, letter := range dead {
		if letter.Status != 400 || !strings.Contains(letter.Reason, "_exception") {
			t.Fatalf("status %d, reason %q", letter.Status, letter.Reason)
		}
	}
	t.Logf("%d indexed + %d dead letters = %d published", indexed, len(dead), published)
}

func TestADataStreamWorksByDefault(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	stream := search.Index()
	search.Do(http.MethodPut, "/_index_template/"+stream, `{"index_patterns":["`+stream+`"],"data_stream":{}}`).Want(200)
	defer search.Do(http.MethodDelete, "/_index_template/"+stream, "")
	defer search.Do(http.MethodDelete, "/_data_stream/"+stream, "")
	d := testkit.Start(t, queueConfig(search.URL, "format: elasticsearch, index: "+stream))
	d.Publish("q", `{"@timestamp":"2027-01-02T03:04:05Z"}`, `{"message":"no time"}`)
	d.MustCtl("drain")
	dead := deadLetterLines(t, d, "q")
	if search.Count(stream) != 1 || len(dead) != 1 || !strings.Contains(dead[0].Reason, "timestamp") {
		t.Fatalf("%d documents, %+v", search.Count(stream), dead)
	}
}

func putPipeline(t *testing.T, search *testkit.Search, name, processors string) {
	t.Helper()
	search.Do(http.MethodPut, "/_ingest/pipeline/"+name, `{"processors":[`+processors+`]}`).Want(200)
	t.Cleanup(func() { search.Do(http.MethodDelete, "/_ingest/pipeline/"+name, "") })
}

func wantNoDeadLetters(t *testing.T, d *testkit.Daemon) {
	t.Helper()
	if dead := deadLetterLines(t, d, "q"); len(dead) != 0 {
		t.Fatalf("dead letters: %+v", dead[0])
	}
}

// OpenSearch mixes up the results of the documents that a pipeline drops or fails.
func TestOnlyTheDocumentThatAPipelineFailsIsADeadLetter(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	for _, ids := range []string{"auto", "none"} {
		index := search.Index()
		putPipeline(t, search, index, `{"drop":{"if":"ctx.drop == true"}},{"fail":{"if":"ctx.bad == true","message":"bad"}}`)
		url := search.URL + "/" + index + "?pipeline=" + index
		d := testkit.Start(t, queueConfig(url, "format: elasticsearch, document_id: "+ids))
		d.Publish("q", append([]string{`{"bad":true}`, `{"drop":true}`}, testkit.Events(0, 50)...)...)
		d.MustCtl("drain")
		dead := d.MustCtl("dead", "list", "q", "--json")
		if strings.Count(dead, "fail_processor") != 1 || strings.Contains(dead, "drop") || search.Count(index) != 50 {
			t.Errorf("document_id %s: %d documents, and the dead letters %s", ids, search.Count(index), dead)
		}
	}
}

func TestWhatAnOperatorCanMendWaitsAndHoldsUpNothing(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	name := search.Index()
	put := func(path, body string) { search.Do(http.MethodPut, "/"+name+path, body).Want(200) }
	put("-blocked", `{"settings":{"index.blocks.write":true}}`)
	put("-closed", "")
	search.Do(http.MethodPost, "/"+name+"-closed/_close", "").Want(200)
	put("-old", `{"aliases":{"`+name+`-alias":{}}}`)
	put("-new", `{"aliases":{"`+name+`-alias":{}}}`)
	d := testkit.Start(t, queueConfig(search.URL, "format: elasticsearch, retry: {min: 5ms, max: 50ms, max_attempts: 2}"))
	send := func(meta string) {
		action := `{"create":{` + strings.ReplaceAll(meta, "NAME", name) + `}}`
		wantItemStatuses(t, d.Post("/queues/q/_bulk", bulkLines(action, "{}")), "[201]")
	}
	send(`"_index":"NAME-closed"`)
	testkit.Eventually(t, "the index to be named", func() bool {
		return strings.Contains(d.Ctl("last-error", "q").Stdout, name+"-closed")
	})
	send(`"_index":"NAME-blocked"`)
	send(`"_index":"NAME-alias"`)
	send(`"_index":"NAME-later","require_alias":true`)
	send(`"_index":"NAME-piped","pipeline":"NAME"`)
	send(`"_index":"NAME-healthy"`)
	search.WaitCount(name+"-healthy", 1)
	d.Crash()
	d.WaitCount("q", 5)

	put("-blocked/_settings", `{"index.blocks.write":false}`)
	search.Do(http.MethodPost, "/"+name+"-closed/_open", "").Want(200)
	put("-new/_alias/"+name+"-alias", `{"is_write_index":true}`)
	put("-old/_alias/"+name+"-later", "")
	putPipeline(t, search, name, "")
	d.MustCtl("drain")
	search.WaitCount(name+"-*", 6)
	wantNoDeadLetters(t, d)
}

func TestWhatOpenSearchDoesNotTakeIsLeftOut(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.CreateIndex(`{"settings":{"index.append_only.enabled":true}}`)
	d := testkit.Start(t, queueConfig(search.URL+"/"+index, "format: elasticsearch"))
	for range 2 {
		d.Post("/queues/q/_bulk?require_data_stream=true", bulkLines(
			`{"index":{}}`, `{}`, `{"create":{"dynamic_templates":{"a":"b"}}}`, `{}`)).Want(200)
		d.MustCtl("drain")
	}
	wantNoDeadLetters(t, d)
	for _, notice := range []string{"refuses ids", "know require_data_stream", "know dynamic_templates"} {
		if n := strings.Count(d.Logs(), notice); n != 1 || search.Count(index) != 4 {
			t.Errorf("%d documents, and %q is logged %d times", search.Count(index), notice, n)
		}
	}
}

func TestARepeatedExternalVersionIsDelivered(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.Index()
	d := testkit.Start(t, queueConfig(search.URL+"/"+index, "format: elasticsearch"))
	const action = `{"index":{"_id":"a","version":3,"version_type":"external"}}`
	d.Post("/queues/q/_bulk", bulkLines(action, "{}", action, "{}")).Want(200)
	d.MustCtl("drain")
	wantNoDeadLetters(t, d)
	search.Do(http.MethodGet, "/"+index+"/_doc/a", "").Want(200, `"_version":3`)
}

func TestFieldsChooseTheIndexAndTheLastVersionWins(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	name := search.Index()
	d := testkit.Start(t, queueConfig(search.URL,
		"format: elasticsearch, concurrency: 4, id_field: _id, time_field: at, index: '"+name+"-{{app.name}}-%Y.%m'"))
	events := []string{`{"n":"no field"}`, `{"_id":"x","app.name":"A b,\"}}","at":1582934400000}`}
	const versions = 2000
	for n := range versions {
		events = append(events, fmt.Sprintf(`{"_id":%d,"app":{"name":"Web"},"at":"2021-03-04 05:06:07","n":%d}`, n%8, n))
	}
	d.Publish("q", events...)
	d.MustCtl("drain")
	documents := search.Documents(name + "-web-2021.03")
	for n := versions - 8; n < versions; n++ {
		if got := documents[strconv.Itoa(n%8)]; len(documents) != 8 || gjson.Get(got, "n").Int() != int64(n) {
			t.Fatalf("the index holds %v", documents)
		}
	}
	dead := deadLetterLines(t, d, "q")
	if search.Count(name+"-a_b*-2020.02") != 1 || len(dead) != 1 || !strings.Contains(dead[0].Reason, "[app.name]") {
		t.Errorf("%d documents in all, and the dead letters %+v", search.Count(name+"-*"), dead)
	}
}

// One index is blocked, another is closed, and a pipeline fails one event in a thousand. Each index also has
// one document that is replaced again and again.
func TestTenIndicesOfWhichTwoFail(t *testing.T) {
	t.Parallel()
	search, events := testkit.OpenSearch(t), testkit.Size(5000, 1_000_000)
	name := search.Index()
	putPipeline(t, search, name, `{"fail":{"if":"ctx.bad == true","message":"bad"}}`)
	for i := range 10 {
		settings := fmt.Sprintf(`{"settings":{"refresh_interval":-1,"index.blocks.write":%t}}`, i == 0)
		search.Do(http.MethodPut, fmt.Sprint("/", name, "-", i), settings).Want(200)
	}
	search.Do(http.MethodPost, "/"+name+"-1/_close", "").Want(200)
	d := testkit.Start(t, queueConfig(search.URL+"?pipeline="+name,
		"format: elasticsearch, concurrency: 2, id_field: k, retry: {min: 20ms, max: 200ms}, index: '"+name+"-{{i}}'"))

	var file bytes.Buffer
	want, last, bad := [10]int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, [10]int{}, 0
	for n := range events {
		switch i := n % 10; {
		case n%1000 == 500+n/1000%10:
			fmt.Fprintf(&file, `{"i":%d,"n":%d,"bad":true}`+"\n", i, n)
			bad++
		case n%100 < 10:
			fmt.Fprintf(&file, `{"i":%d,"n":%d,"k":"state-%[1]d"}`+"\n", i, n)
			last[i] = n
		default:
			fmt.Fprintf(&file, `{"i":%d,"n":%d}`+"\n", i, n)
			want[i]++
		}
	}
	d.MustCtl("publish", "q", d.WriteFile("events.jsonl", file.String()))
	waitComplete := func(i int) {
		t.Helper()
		index := fmt.Sprint(name, "-", i)
		for have := 0; have < want[i]; { // Each step has its own patience.
			before := have
			testkit.Eventually(t, index+" to grow", func() bool {
				have = search.Count(index)
				return have > before
			})
		}
		testkit.EventuallyEqual(t, "the last version in "+index, int64(last[i]), func() int64 {
			return gjson.Get(search.Do(http.MethodGet, fmt.Sprint("/", index, "/_source/state-", i), "").Body, "n").Int()
		})
	}
	for i := 2; i < 10; i++ {
		waitComplete(i)
	}

	search.Do(http.MethodPut, "/"+name+"-0/_settings", `{"index.blocks.write":false}`).Want(200)
	search.Do(http.MethodPost, "/"+name+"-1/_open", "").Want(200)
	d.MustCtl("drain")
	for i := range 10 {
		waitComplete(i)
		search.WaitCount(fmt.Sprint(name, "-", i), want[i])
	}
	dead := d.MustCtl("dead", "list", "q", "--json")
	if got := len(deadLetterLines(t, d, "q")); got != bad || strings.Count(dead, "fail_processor_exception") != bad {
		t.Errorf("%d dead letters, want %d:\n%.1000s", got, bad, dead)
	}
}
