package elasticsink

import (
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func lines(text ...string) string { return strings.Join(text, "\n") + "\n" }

func actions(text ...string) []queue.Item {
	for i := range text {
		text[i] = strings.Replace(text[i], " ", "\n", 1)
	}
	return itemsOfKind(queue.Action, text...)
}

func documents(text ...string) []queue.Item { return itemsOfKind(queue.JSON, text...) }

// withIDs replaces ID0 and ID1 with the ids of the first two items.
var withIDs = strings.NewReplacer("ID0", queue.ID{}.String(), "ID1", queue.ID{N: 1}.String()).Replace

func TestRequests(t *testing.T) {
	const filter = "?" + replyFilter
	for _, c := range []struct {
		name, path string
		q          schema.Queue
		items      []queue.Item
		taken      int
		uri, body  string
	}{
		{
			"elasticsearch", "/a%2Fb/", schema.Queue{Format: schema.Elasticsearch, DocumentID: schema.AutoID},
			documents(`{"b":1.0}`), 1,
			"/a%2Fb/_bulk" + filter, lines(`{"create":{"_id":"ID0"}}`, `{"b":1.0}`),
		},
		{
			"dated index", "?pipeline=p", schema.Queue{Format: schema.Elasticsearch, Index: `l"%Y.%m.%d-%H%`},
			documents("{}", `{"index":{}}`), 2,
			"/_bulk?pipeline=p&" + replyFilter,
			lines(`{"create":{"_index":"l\"2025.12.31-23%"}}`, "{}", `{"create":{"_index":"l\"2026.01.01-00%"}}`, `{"index":{}}`),
		},
		{
			"actions completed", "/_bulk?filter_path=items",
			schema.Queue{Format: schema.Elasticsearch, Index: "i", DocumentID: schema.AutoID},
			actions(`{"index":{}} {}`, `{"create":{"_id":null,"_index":"own"}} {}`, `{"delete":{"_id":7}}`), 3,
			"/_bulk?filter_path=items",
			lines(`{"index":{"_index":"i","_id":"ID0"}}`, "{}", `{"create":{"_index":"own","_id":"ID1"}}`, "{}",
				`{"delete":{"_id":7,"_index":"i"}}`),
		},
		{
			"up to a repeated _id", "/_bulk", schema.Queue{Format: schema.Custom, Separator: "x", DocumentID: schema.AutoID},
			actions(`{"delete":{"_id":"a"}}`, `{"index":{}} {}`, `{"index":{}} {}`, `{"update":{"_id":"\u0061"}} {}`), 3,
			"/_bulk" + filter, lines(`{"delete":{"_id":"a"}}`, `{"index":{}}`, "{}", `{"index":{}}`, "{}"),
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newRecorder(t, nil)
			c.q.URLs = schema.Strings{d.URL + c.path}
			got := senderTo(t, d.URL, func(q *schema.Queue) { *q = c.q }).Send(t.Context(), c.items)
			want := []received{{c.uri, "application/x-ndjson", withIDs(c.body)}}
			if got.Taken != c.taken || !slices.Equal(d.requests(), want) {
				t.Errorf("took %d:\n%v\nwant:\n%v", got.Taken, d.requests(), want)
			}
		})
	}
}

func TestMisfitsAreRejectedUnsent(t *testing.T) {
	d := newRecorder(t, nil)
	for _, c := range []struct {
		format schema.Format
		path   string
		items  []queue.Item
		taken  int
		reason string
	}{
		{schema.NDJSON, "/_bulk", documents(`{"delete":{"_id":"1"}}`), 1, "no _bulk action"},
		{schema.Elasticsearch, "/i", documents("[1]", "2", "{}"), 2, "not a JSON object"},
		{schema.Elasticsearch, "/i", itemsOfKind(queue.Raw, "{\n}", "{}\n{}", "{}"), 2, "one line of JSON"},
	} {
		got := senderTo(t, d.URL+c.path, func(q *schema.Queue) { q.Format = c.format }).Send(t.Context(), c.items)
		wantOutcome(t, got, batcher.Rejected, 0, c.reason)
		if got.Taken != c.taken || len(d.requests()) != 0 {
			t.Errorf("%s: took %d and made %d requests", c.reason, got.Taken, len(d.requests()))
		}
	}
}

func thousandDocuments() []queue.Item {
	items := documents(slices.Repeat([]string{`{"message":"` + strings.Repeat("x", 336) + `"}`}, 1000)...)
	queue.Stamp(items, queue.NewIDs(len(items)))
	return items
}

func TestBodiesAllocateNothingForEachItem(t *testing.T) {
	p := newProtocol(&schema.Queue{Format: schema.Elasticsearch, Index: "l-%Y", DocumentID: schema.AutoID})
	items, buf := thousandDocuments(), make([]byte, 0, 1<<20)
	if n := testing.AllocsPerRun(5, func() { p.AppendBody(buf, items, cap(buf)) }); n > 10 {
		t.Errorf("%v allocations for %d items", n, len(items))
	}
}
