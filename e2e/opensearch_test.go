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
	d := testkit.Start(t, queueConfig(search.URL+"/"+index, "format: elasticsearch, concurrency: 2, max_items: 200, retry: {min: 20ms, max: 200ms}"))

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
				r, err := testkit.Try(t, http.MethodPost, url, strings.Repeat(`{"same":true}`+"\n", perRequest), fmt.Sprint("Idempotency-Key: ", n))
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
		t.Fatalf("%d documents of %d; dead letters: %.500v", got, acked.Load(), dead)
	}
	t.Logf("%d events, each once", acked.Load())
}

func TestGitHubPayloadsAreIndexedOrDeadWithAReason(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	data, err := os.ReadFile(filepath.Join(testkit.NeedNodeModule(t, "@octokit/webhooks-examples"), "api.github.com", "index.json"))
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
	if dead := deadLetterLines(t, d, "q"); search.Count(stream) != 1 || len(dead) != 1 || !strings.Contains(dead[0].Reason, "timestamp") {
		t.Fatalf("%d documents, %+v", search.Count(stream), dead)
	}
}
