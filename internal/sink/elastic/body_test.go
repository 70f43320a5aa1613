package elasticsink

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

func lines(text ...string) string { return strings.Join(text, "\n") + "\n" }

func actions(text ...string) []queue.Item {
	for i := range text {
		text[i] = strings.Replace(text[i], " ", "\n", 1)
	}
	return sinktest.Items(queue.Action, text...)
}

func documents(text ...string) []queue.Item { return sinktest.Items(queue.JSON, text...) }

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
			"dated index", "?pipeline=p", schema.Queue{Format: schema.Elasticsearch, Index: `<l"%Y.%m.%d-%H%>`},
			documents("{}", `{"index":{}}`), 2,
			"/_bulk?pipeline=p&" + replyFilter,
			lines(`{"create":{"_index":"<l\"2025.12.31-23%>"}}`, "{}",
				`{"create":{"_index":"<l\"2026.01.01-00%>"}}`, `{"index":{}}`),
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
			d := sinktest.NewRecorder(t, nil)
			c.q.URLs = schema.Strings{d.URL + c.path}
			got := senderTo(t, d.URL, func(q *schema.Queue) { *q = c.q }).Send(t.Context(), c.items)
			if got.Taken != c.taken || d.Count() != 1 {
				t.Fatalf("took %d in %d requests", got.Taken, d.Count())
			}
			r := d.Last()
			sent := []string{r.RequestURI, r.Header.Get("Content-Type"), string(r.Body)}
			want := []string{c.uri, "application/x-ndjson", withIDs(c.body)}
			if !slices.Equal(sent, want) {
				t.Errorf("sent:\n%v\nwant:\n%v", sent, want)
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
		{schema.NDJSON, "/_bulk", documents(`{"delete":{"_id":"1"}}`), 1, "no _bulk action"},
		{schema.Elasticsearch, "/i", documents("[1]", "2", "{}"), 2, "not a JSON object"},
		{schema.Elasticsearch, "/i", sinktest.Items(queue.Raw, "{\n}", "{}\n{}", "{}"), 2, "one line of JSON"},
	} {
		got := senderTo(t, d.URL+c.path, func(q *schema.Queue) { q.Format = c.format }).Send(t.Context(), c.items)
		sinktest.WantOutcome(t, got, batcher.Rejected, 0, c.reason)
		if got.Taken != c.taken || d.Count() != 0 {
			t.Errorf("%s: took %d and made %d requests", c.reason, got.Taken, d.Count())
		}
	}
}

func protocolOf(t testing.TB, q schema.Queue) *protocol {
	t.Helper()
	q.Format, q.DocumentID = schema.Elasticsearch, schema.AutoID
	p, err := newProtocol(&q)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestKeysShapeTheAction(t *testing.T) {
	large := strings.Repeat("7", 10_000)
	for _, c := range []struct {
		name         string
		q            schema.Queue
		items        []queue.Item
		body, misfit string
	}{
		{
			name: "fields and time", q: schema.Queue{Index: "l-{{s|x}}-%Y.%m.%d", TimeField: "t"},
			items: documents(`{"s":"A\"}}\n","t":"2020-02-29T23:00:00-02:00"}`, `{"t":"bad"}`),
			body: lines(`{"create":{"_index":"l-a_}}_-2020.03.01","_id":"ID0"}}`,
				`{"s":"A\"}}\n","t":"2020-02-29T23:00:00-02:00"}`,
				`{"create":{"_index":"l-x-2026.01.01","_id":"ID1"}}`, `{"t":"bad"}`),
		},
		{
			name: "id_field", q: schema.Queue{IDField: "k"}, items: documents(`{"k":"\"}}\n"}`, `{}`),
			body: lines(`{"index":{"_id":"\"}}\n"}}`, `{"k":"\"}}\n"}`, `{"index":{"_id":"ID1"}}`, `{}`),
		},
		{
			name: "a field named _id", q: schema.Queue{IDField: "_id", Action: "create"},
			items: documents(`{"_id":7,"a":1}`, `{"_id":null}`),
			body:  lines(`{"create":{"_id":"7"}}`, `{"a":1}`, `{"create":{"_id":"ID1"}}`, `{}`),
		},
		{
			name: "action", q: schema.Queue{Action: "create"},
			items: actions(`{"index":{"op_type":"index"}} {}`, `{"index":{"_id":"1"}} {}`),
			body:  lines(`{"create":{"_id":"ID0"}}`, `{}`, `{"index":{"_id":"1"}}`, `{}`),
		},
		{
			name: "a shipper's verb and id", q: schema.Queue{IDField: "k"},
			items: actions(`{"create":{}} {"k":1}`, `{"index":{"_id":"o"}} {"k":2}`),
			body:  lines(`{"create":{"_id":"1"}}`, `{"k":1}`, `{"index":{"_id":"o"}}`, `{"k":2}`),
		},
		{
			name: "large documents", q: schema.Queue{IDField: "_id"},
			items: documents(`{"_id":1,"a":`+large+`}`, `{"_id":2,"b":`+large+`}`),
			body:  lines(`{"index":{"_id":"1"}}`, `{"a":`+large+`}`, `{"index":{"_id":"2"}}`, `{"b":`+large+`}`),
		},
		{
			name: "keys after the verb", items: actions(`{"index":{"_id":"1"},"attempts":0} {}`),
			body: lines(`{"index":{"_id":"1"}}`, `{}`),
		},
		{
			name: "an update's fields", q: schema.Queue{Index: "l-{{s|x}}"},
			items: actions(`{"update":{"_id":"1"}} {"doc":{"s":"a"}}`, `{"delete":{"_id":"2"}}`),
			body:  lines(`{"update":{"_id":"1","_index":"l-a"}}`, `{"doc":{"s":"a"}}`),
		},
		{q: schema.Queue{Index: "l-{{s|x}}"}, items: actions(`{"delete":{"_id":"2"}}`), misfit: "give the action an _index"},
		{q: schema.Queue{Index: "l-{{s}}"}, items: documents(`{}`), misfit: "field [s]"},
		{q: schema.Queue{IDField: "k"}, items: documents(`{"k":[1]}`), misfit: "object or an array"},
		{q: schema.Queue{IDField: "k"}, items: documents(`{"k":"` + strings.Repeat("x", 513) + `"}`), misfit: "512"},
		{q: schema.Queue{Index: "b", Indices: []string{"a"}}, items: documents(`{}`), misfit: "may not write"},
	} {
		var written httpsink.Body
		_, misfit := protocolOf(t, c.q).WriteBody(&written, c.items, 1<<20)
		body := string(written.Bytes())
		if body != withIDs(c.body) || !strings.Contains(misfit, c.misfit) || (misfit == "") != (c.misfit == "") {
			t.Errorf("%s: got %q and\n%s", c.name, misfit, body)
		}
	}
}

var bodyCases = map[string]struct {
	q    schema.Queue
	kind queue.Kind
	line string
}{
	"documents": {q: schema.Queue{Index: "l-%Y"}, kind: queue.JSON},
	"fields":    {q: schema.Queue{Index: "l-{{service}}-%Y.%m.%d", TimeField: "time"}, kind: queue.JSON},
	"actions":   {kind: queue.Action, line: `{"create":{"_index":"logs"}}` + "\n"},
	"own ids":   {kind: queue.Action, line: `{"index":{"_index":"logs","_id":"NUMBER"}}` + "\n"},
}

func thousandItems(kind queue.Kind, line string) []queue.Item {
	data := make([]string, 1000)
	for i := range data {
		data[i] = strings.Replace(line, "NUMBER", strconv.Itoa(i), 1) +
			fmt.Sprintf(`{"time":"2027-01-02T10:00:00.123Z","service":"s%d","message":"%0300d"}`, i%7, i)
	}
	items := sinktest.Items(kind, data...)
	queue.Stamp(items, queue.NewIDs(len(items)))
	return items
}

func TestBodiesAllocateNothingForEachItem(t *testing.T) {
	for name, c := range bodyCases {
		p, items, buf := protocolOf(t, c.q), thousandItems(c.kind, c.line), make([]byte, 0, 1<<20)
		n := testing.AllocsPerRun(5, func() { p.WriteBody(&httpsink.Body{Text: buf}, items, cap(buf)) })
		if n > 10 && name == "documents" || n > 40 {
			t.Errorf("%s: %v allocations for %d items", name, n, len(items))
		}
	}
}

func BenchmarkBody(b *testing.B) {
	for name, c := range bodyCases {
		b.Run(name, func(b *testing.B) {
			p, items, buf := protocolOf(b, c.q), thousandItems(c.kind, c.line), make([]byte, 0, 1<<20)
			b.ReportAllocs()
			for b.Loop() {
				p.WriteBody(&httpsink.Body{Text: buf}, items, cap(buf))
			}
		})
	}
}
