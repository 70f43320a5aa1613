package e2e

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// heldQueue is the start of a queue's keys, for one that never sends.
const heldQueue = "min_items: 1000000, max_items: 1000000, max_bytes: 1GiB, url: http://127.0.0.1:1"

func TestCtlPublishReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`queues:
  - {id: json, %[1]s/}
  - {id: csv, format: custom, %[1]s/}
  - {id: raw, format: custom, %[1]s/}
  - {id: actions, %[1]s/_bulk}`, heldQueue))
	exported := func(queue, want string) {
		t.Helper()
		if got := d.MustCtl("export", queue); got != want {
			t.Errorf("%s holds %q, want %q", queue, got, want)
		}
	}

	d.WriteFile("windows file.json", "\uFEFF{\"n\":1}\r\n\r\n{\r\n  \"n\": 2\r\n}")
	d.WriteFile("utf16.json", "\xff\xfe{\x00}\x00")
	d.WriteFile("empty.json", "")
	r := d.CtlStdin(`{"n":3}`, "publish", "json", "windows file.json", "-", "empty.json", "utf16.json")
	if r != (testkit.Result{Stdout: "Published 4 items to json\n"}) {
		t.Errorf("got %+v", r)
	}
	r = d.CtlStdin("[4,\n5]", "publish", "json", "--split", "array", "--json")
	if r.Stdout != "{\"count\":2}\n" {
		t.Errorf("got %+v", r)
	}
	exported("json", "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n{}\n4\n5")

	d.WriteFile("a.csv", "name,note\nx,\"two\nlines\"\ny,z")
	d.MustCtl("publish", "csv", "--split", "csv", "--skip-header", "a.csv", "a.csv")
	d.WaitCount("csv", 4)
	exported("csv", "x,\"two\nlines\"\ny,z\nx,\"two\nlines\"\ny,z")

	d.MustCtl("publish", "raw", "a.csv")
	d.WaitCount("raw", 1)

	const actions = `{"index":{"_index":"a"}}` + "\n{}\n" + `{"delete":{"_index":"a","_id":"1"}}`
	d.MustCtl("publish", "actions", d.WriteFile("bulk", actions))
	d.WaitCount("actions", 2)
	exported("actions", actions)
}

func TestCtlPublishPointsOutALikelyMisreading(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: json, %[1]s/}, {id: csv, format: custom, %[1]s/}]", heldQueue))
	for above, cause := range map[string]string{"sep=;\r\n": "sep= line", "Sales in March;\r\n\r\n": "title"} {
		file := d.WriteFile("rows.csv", above+"name;total\r\nx;1\r\n")
		r := d.Ctl("publish", "csv", "--split", "csv", "--skip-header", file)
		if r.Code != 1 || !strings.Contains(r.Stderr, cause) || !strings.Contains(r.Stderr, "--skip-header=2") {
			t.Errorf("below %q: got %+v", above, r)
		}
		d.MustCtl("publish", "csv", "--split", "csv", "--skip-header=2", file)
	}
	if got := d.MustCtl("export", "csv"); got != "x;1\r\nx;1\r" {
		t.Errorf("the queue holds %q", got)
	}

	for input, wantNote := range map[string]bool{"\uFEFF[\n{},\n{}\n]\n": true, "[1]\n[2]\n": false, "{}": false} {
		r := d.CtlStdin(input, "publish", "json")
		if r.Code != 0 || strings.Contains(r.Stderr, "--split array") != wantNote {
			t.Errorf("%q: got %+v", input, r)
		}
	}
}

func TestCtlPublishSaysWhereItStopped(t *testing.T) {
	t.Parallel()
	d := testkit.Start(t, fmt.Sprintf(`max_request_size: 16KiB
queues:
  - {id: q, %[1]s/}
  - {id: full, max_size: 4KiB, %[1]s/}`, heldQueue))
	refused := func(args []string, fragments ...string) {
		t.Helper()
		r := d.Ctl(append([]string{"publish"}, args...)...)
		for _, fragment := range fragments {
			if r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, fragment) {
				t.Errorf("publish %s: want exit 1 and %q, got %+v", args, fragment, r)
			}
		}
	}
	events := testkit.Events(0, 5000) // several times max_request_size
	good := strings.Join(events, "\n") + "\n"
	d.WriteFile("good", good)
	refused([]string{"q", "good", "missing"}, "missing", "nothing was stored")
	refused([]string{"q", "good", "."}, "folder")
	refused([]string{"nope", "good"}, `no queue "nope"`)
	refused([]string{"q", "good", "--split", "csv"}, "format: custom")
	refused([]string{"q", "good", "--skip-header"}, "--split")
	d.WaitCount("q", 0)

	d.WriteFile("bad", good+"{'n':1}\n{}\n")
	refused([]string{"q", "bad", "good"}, "bad:5001: not JSON: single quotes", "Stored 5000 items")
	if got := strings.Split(d.MustCtl("export", "q"), "\n"); !slices.Equal(got, events) {
		t.Errorf("the queue holds %d items, or not in their order", len(got))
	}

	d.WriteFile("large", good+`"`+strings.Repeat("x", 20_000)+`"`)
	refused([]string{"q", "large"}, "max_request_size", "Stored 5000 items: all before line 5001 of large")
	refused([]string{"full", "good", "--timeout", "1"}, "gave up after 1s", "and perhaps the")
}

func TestCtlPublishSendsWhatAPipeHasSoFar(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("auth: {admin_token: a-token-of-some-length}\nqueues: [{id: q, url: %q}]", sink.URL))
	in, out, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	defer out.Close()
	cmd := d.CtlCommand("publish", "q", "--server", d.URL)
	cmd.Stdin, cmd.Env = in, []string{"HUB_TOKEN=a-token-of-some-length"}
	p := cmd.Start(t)
	_, _ = io.WriteString(out, "{\"n\":1}\n")
	sink.WaitLines(1)

	d.Kill()
	_, _ = io.WriteString(out, "{\"n\":2}\n")
	testkit.Eventually(t, "a note", func() bool { return strings.Contains(p.Stderr.String(), "retrying") })
	d.Start()
	testkit.Eventually(t, "the second event", func() bool { return slices.Contains(sink.Lines(), `{"n":2}`) })
	if code := p.Stop(os.Interrupt); code != 1 || !strings.Contains(p.Stderr.String(), "Stored ") {
		t.Errorf("after an interrupt: exit %d, %s", code, p.Stderr.String())
	}
}

// The long form publishes 1 GB.
func TestCtlPublishIndexesEachEventOnceAcrossKills(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.CreateIndex(`{"mappings":{"dynamic":false,"properties":{"n":{"type":"long"}}}}`)
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, format: elasticsearch, concurrency: 2, url: %q}]",
		search.URL+"/"+index))
	n, path := testkit.Size(4000, 250_000), filepath.Join(d.Dir, "events.ndjson")
	writePaddedEvents(t, path, n-1)

	// The last item comes from a pipe, so that hubctl cannot finish before the last kill.
	in, out, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	cmd := d.CtlCommand("publish", "q", path, "-")
	cmd.Stdin = in
	p := cmd.Start(t)
	for kills, published := 1, 0; kills <= 3; kills++ {
		var since int // the daemon started
		testkit.Eventually(t, "the next quarter of the file", func() bool {
			since = int(gjson.Get(d.Admin(http.MethodGet, "/api/queues/q", "").Body, "counters.published").Int())
			return published+since >= kills*n/4 || !testkit.Long() && search.Count(index) == n-1
		})
		published += since
		d.Crash()
	}
	_, _ = fmt.Fprintf(out, `{"n":%d}`, n-1)
	_ = out.Close()
	if code := p.Wait(); code != 0 || p.Stdout.String() != fmt.Sprintf("Published %d items to q\n", n) {
		t.Fatalf("exit %d: %s%s", code, p.Stdout.String(), p.Stderr.String())
	}
	t.Log(p.Stderr.String())
	if !proc.Poll(10*time.Minute, func() bool { return d.MustCtl("count", "q", "--all") == "0" }) {
		t.Fatal("the queue did not drain")
	}
	search.WaitCount(index, n)
	const repeated = `{"size":0,"aggs":{"n":{"terms":{"field":"n","min_doc_count":2}}}}`
	twice := search.Do(http.MethodPost, "/"+index+"/_search", repeated).Want(http.StatusOK)
	if buckets := gjson.Get(twice.Body, "aggregations.n.buckets"); buckets.Raw != "[]" {
		t.Errorf("indexed more than once: %s", buckets.Raw)
	}

	// A second run is no retry.
	again := d.WriteFile("again", `{"n":-1}`)
	d.MustCtl("publish", "q", again, again)
	d.MustCtl("publish", "q", again)
	search.WaitCount(index, n+3)
}

// A kill seldom falls between the sync and the answer, so here a proxy loses every first answer.
func TestALostAnswerAddsNoDocument(t *testing.T) {
	t.Parallel()
	search := testkit.OpenSearch(t)
	index := search.Index()
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, format: elasticsearch, url: %q}]", search.URL+"/"+index))
	behind, _ := url.Parse(d.URL)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	var keys sync.Map
	lossy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, again := keys.LoadOrStore(r.Header.Get("Idempotency-Key"), true)
		if r.Method == http.MethodPost && !again {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer lossy.Close()

	d.Env = []string{"HUB_TOKEN=" + d.Token()}
	d.MustCtl("publish", "q", "--server", lossy.URL, d.WriteFile("events", "{}\n{}\n"))
	c, err := client.New(client.Options{URL: lossy.URL, Token: d.Token()})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for range 2 {
		if err := c.Publish(t.Context(), "q", []byte("{}")); err != nil {
			t.Fatal(err)
		}
	}
	d.MustCtl("drain", "q")
	stored := gjson.Get(d.Admin(http.MethodGet, "/api/queues/q", "").Body, "counters.published").Int()
	if indexed := search.Count(index); stored != 8 || indexed != 4 {
		t.Errorf("4 events, each sent twice, were stored %d times and make %d documents", stored, indexed)
	}
}

// writePaddedEvents writes n events of just over 4000 bytes.
func writePaddedEvents(t *testing.T, path string, n int) {
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	w, random, pad := bufio.NewWriter(file), rand.NewChaCha8([32]byte{}), make([]byte, 3000)
	for i := range n {
		_, _ = random.Read(pad)
		_, _ = fmt.Fprintf(w, "{\"n\":%d,\"pad\":\"%s\"}\n", i, base64.StdEncoding.EncodeToString(pad))
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
}
