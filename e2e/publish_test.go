package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// queueTo starts a daemon with one queue, q, that has more keys and delivers to path on a new sink.
func queueTo(t *testing.T, path, keys string) (*testkit.Daemon, *testkit.Sink) {
	t.Parallel()
	sink := testkit.NewSink(t)
	return testkit.Start(t, queueConfig(sink.URL+path, keys)), sink
}

func queueConfig(url, keys string) string {
	if !strings.Contains(keys, "retry:") {
		keys += ", retry: {min: 5ms, max: 20ms}"
	}
	return fmt.Sprintf("queues:\n  - {id: q, url: %q, %s}\n", url, keys)
}

func wantSameLines(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf(
			"got %d lines %.300q, want %d lines %.300q",
			len(got),
			got[:min(20, len(got))],
			len(want),
			want[:min(20, len(want))],
		)
	}
}

func TestEventsArriveAsSent(t *testing.T) {
	d, sink := queueTo(t, "/", "max_items: 100")
	exact := `{"z":12345678901234567890123, "a":1.50E+3,"s":"\u00e9\/<é>"}`
	d.Post("/queues/q", "\ufeff"+exact+"\r\n\r\n{\n  \"b c\": [1,\n 2]\n}[3]").Want(202, `{"accepted":3}`)
	d.Post("/queues/q?split=array", `[4, {"e": 5}]`).Want(202, `{"accepted":2}`)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(`"six"`))
	_ = w.Close()
	d.Post("/queues/q", zipped.String(), "Content-Encoding: gzip").Want(202)
	wantSameLines(t, sink.WaitLines(6), []string{exact, `{"b c":[1,2]}`, "[3]", "4", `{"e": 5}`, `"six"`})
}

func TestARefusedBodyStoresNothing(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	d := testkit.Start(t, "max_request_size: 1MiB\n"+queueConfig(sink.URL, "max_items: 100, concurrency: 2"))
	d.Post("/queues/q", strings.Repeat("{}\n", 20000)+"{oops}").Want(400, `"code":"invalid"`, "line 20001")
	d.Post("/queues/q", strings.Repeat("[", 100000)).Want(400, "line 1")
	d.Post("/queues/q", strings.Repeat("1\n", 1<<19+1)).Want(413, "max_request_size")
	d.Post("/queues/nope", "{}").Want(404, "nope")
	d.Get("/queues").Want(404, `"code":"not_found"`)
	testkit.Do(t, http.MethodPut, d.URL+"/queues/q", "{}").Want(405, "POST")
	d.Publish("q", "1")
	d.MustCtl("drain", "q")
	wantSameLines(t, sink.Lines(), []string{"1"})
}

func TestARequestThatIsCompressedAsItIsReadArrivesWhole(t *testing.T) {
	t.Parallel()
	events := make([]string, 20_000) // 20 MB
	for i := range events {
		events[i] = fmt.Sprintf(`{"n":"%05d","text":"%s"}`, i, strings.Repeat("x", 1000))
	}
	for _, concurrency := range []string{"1", "3"} {
		sink := testkit.NewSink(t)
		d := testkit.Start(t, queueConfig(sink.URL, "max_items: 5000, concurrency: "+concurrency))
		d.Publish("q", events...)
		d.MustCtl("drain", "q")
		if got := slices.Sorted(slices.Values(sink.Lines())); !slices.Equal(got, events) {
			t.Errorf("with concurrency %s, %d lines arrived that differ from those sent", concurrency, len(got))
		}
	}
}

func TestItemsAreDealtRoundRobin(t *testing.T) {
	d, _ := queueTo(t, "/", "concurrency: 3, min_items: 100, max_items: 100")
	d.Publish("q", "1", "2", "3", "4")
	d.Publish("q", "5")
	for name, want := range map[string]string{"q": "1\n4", "q.2": "2\n5", "q.3": "3"} {
		if got := d.MustCtl("head", name, "-n", "9"); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestCSVRecordsKeepTheirBytes(t *testing.T) {
	d, sink := queueTo(
		t,
		"/",
		`format: custom, min_items: 3, max_items: 3, preamble: "a,b\n", headers: ["Content-Type: text/csv"]`,
	)
	d.Post("/queues/q?split=csv", "1,\"x\ny\"\r\n2,z").Want(202, `{"accepted":2}`)
	d.Post("/queues/q", "3,\xff").Want(202)
	if got, want := sink.WaitRequests(1)[0].Body, "a,b\n1,\"x\ny\"\r\n2,z\n3,\xff\n"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestIDsAreNewUnlessAKeyRepeatsTheRequest(t *testing.T) {
	d, sink := queueTo(t, "/logs", "format: elasticsearch")
	sink.Respond(testkit.Bulk(nil))
	for _, key := range []string{"", "", "a", "a", "b"} {
		d.Post("/queues/q", "{}\n{}", "Idempotency-Key: "+key).Want(202)
	}
	d.Post("/queues/q", "{}\n[]").Want(400, "line 2")
	d.MustCtl("drain")
	d.Restart()
	d.Post("/queues/q", "{}\n{}", "Idempotency-Key: a").Want(202)
	d.Publish("q", "{}")
	d.MustCtl("drain")
	ids := map[string]bool{}
	for _, r := range sink.Requests() {
		for _, item := range r.BulkItems() {
			ids[item.ID] = true
		}
	}
	if len(ids) != 9 {
		t.Fatalf("%d different ids, want 9", len(ids))
	}
}
