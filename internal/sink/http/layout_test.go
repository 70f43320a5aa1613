package httpsink

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func TestBodies(t *testing.T) {
	const ndjson = "application/x-ndjson"
	docs := sinktest.Items(queue.JSON, `{"b":1.0}`, `{"a":"\u00e9"}`)
	for _, c := range []struct {
		name, path string
		q          schema.Queue
		items      []queue.Item
		taken      int
		uri, ctype string
		body       string
	}{
		{
			"ndjson", "/in", schema.Queue{Preamble: "<", Postamble: ">"},
			docs, 2, "/in", ndjson, "<{\"b\":1.0}\n{\"a\":\"\\u00e9\"}\n>",
		},
		{
			"array", "/", schema.Queue{Format: schema.JSONArray, Preamble: `{"x":`, Postamble: "}"},
			docs, 2, "/", "application/json", `{"x":[{"b":1.0},{"a":"\u00e9"}]}`,
		},
		{"array of one", "/", schema.Queue{Format: schema.JSONArray}, docs[:1], 1, "/", "application/json", `[{"b":1.0}]`},
		{
			"bare item", "/", schema.Queue{Format: schema.JSONArray, MaxItems: 1},
			docs, 1, "/", "application/json", `{"b":1.0}`,
		},
		{
			"custom", "/", schema.Queue{Format: schema.Custom, Separator: "--"},
			sinktest.Items(queue.Raw, "\x00", "", "b\n"), 3, "/", "application/octet-stream", "\x00----b\n",
		},
		{
			"csv", "/",
			schema.Queue{
				Format: schema.Custom, Preamble: "h\n", Headers: http.Header{"Content-Type": {"Text/CSV; charset=utf-8"}},
			},
			sinktest.Items(queue.Raw, "a", "b\r\n"), 2, "/", "Text/CSV; charset=utf-8", "h\na\nb\r\n",
		},
		{
			"max_bytes met", "/", schema.Queue{Format: schema.JSONArray, MaxBytes: 5},
			sinktest.Items(queue.JSON, "1", "2", "3"), 2, "/", "application/json", "[1,2]",
		},
		{
			"max_bytes passed", "/", schema.Queue{Format: schema.JSONArray, MaxBytes: 4},
			sinktest.Items(queue.JSON, "1", "2"), 1, "/", "application/json", "[1]",
		},
		{"larger item alone", "/", schema.Queue{MaxBytes: 3}, docs, 1, "/", ndjson, "{\"b\":1.0}\n"},
		{
			"raw JSON, up to a misfit", "/", schema.Queue{},
			sinktest.Items(queue.Raw, "{}\r\n", "1", "no", "2"), 2, "/", ndjson, "{}\n1\n",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := sinktest.NewRecorder(t, nil)
			want := c.body
			c.q.URLs = schema.Strings{d.URL + c.path}
			for _, c.q.Compression = range []string{"none", schema.Gzip} {
				got := httpTo(t, c.q.URLs[0], func(q *schema.Queue) { *q = c.q }).Send(t.Context(), c.items)
				r := d.Last()
				body := string(r.Body)
				if c.q.Compression == schema.Gzip && r.Header.Get("Content-Encoding") == "gzip" {
					body = gunzip(t, r.Body)
				} else if c.q.Compression == schema.Gzip {
					t.Error("not compressed")
				}
				if got.Taken != c.taken || r.RequestURI != c.uri || r.Header.Get("Content-Type") != c.ctype || body != want {
					t.Errorf("took %d, to %s as %s:\n%s\nwant:\n%s", got.Taken, r.RequestURI, r.Header.Get("Content-Type"), body, want)
				}
			}
		})
	}
}

func TestMisfitsAreRejectedUnsent(t *testing.T) {
	d := sinktest.NewRecorder(t, nil)
	for _, c := range []struct {
		format schema.Format
		path   string
		items  []queue.Item
		taken  int
		reason string
	}{
		{schema.NDJSON, "", sinktest.Items(queue.Raw, "a,b", "{\n}", "1 2", "", "\"\xff\"", "{}"), 5, "one line of JSON"},
		{schema.JSONArray, "", sinktest.Items(queue.Raw, "1],[2"), 1, "one line of JSON"},
		{schema.JSONArray, "", sinktest.Items(queue.Action, `{"index":{}}`+"\n{}"), 1, "jsonarray"},
	} {
		got := httpTo(t, d.URL+c.path, func(q *schema.Queue) { q.Format = c.format }).Send(t.Context(), c.items)
		sinktest.WantOutcome(t, got, batcher.Rejected, 0, c.reason)
		if got.Taken != c.taken || d.Count() != 0 {
			t.Errorf("%s: took %d and made %d requests", c.reason, got.Taken, d.Count())
		}
	}
}

func thousandDocuments() []queue.Item {
	items := sinktest.Items(queue.JSON, slices.Repeat([]string{`{"message":"` + strings.Repeat("x", 336) + `"}`}, 1000)...)
	queue.Stamp(items, queue.NewIDs(len(items)))
	return items
}

func TestBodiesAllocateNothingForEachItem(t *testing.T) {
	l := newLayout(&schema.Queue{}, "")
	items, body := thousandDocuments(), &Body{Text: make([]byte, 0, 1<<20)}
	write := func() {
		body.Truncate(0)
		l.WriteBody(body, items, 1<<20)
	}
	if n := testing.AllocsPerRun(5, write); n > 10 {
		t.Errorf("%v allocations for %d items", n, len(items))
	}
}

// BenchmarkSend includes the work of a destination that discards what it gets.
func BenchmarkSend(b *testing.B) {
	items := thousandDocuments()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	defer server.Close()
	h := httpTo(b, server.URL, nil)
	b.ReportAllocs()
	for b.Loop() {
		if got := h.Send(b.Context(), items); got.Verdict != batcher.Delivered || got.Taken != len(items) {
			b.Fatalf("%+v", got)
		}
	}
}
