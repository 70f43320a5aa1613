package elasticsource

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/queue"
)

var noIndexQueue = destination{name: "q", needsIndex: true, eventIDs: true}

type result struct {
	Status int
	Index  string `json:"_index"`
	ID     string `json:"_id"`
	Error  struct{ Reason string }
}

// process returns what would be stored, and a result for each action. It checks what holds for every reply.
func process(t *testing.T, index, query, body string) (stored []queue.Item, results []result, err error) {
	t.Helper()
	values, _ := url.ParseQuery(query)
	given, err := readDefaults(index, values)
	if err != nil {
		return nil, nil, err
	}
	b := newBulk(noIndexQueue, given, values.Get("filter_path"))
	defer b.release()
	if err := b.read([]byte(body), new(ingest.Write).Stamp, func(items []queue.Item) error {
		for i, it := range items {
			if strings.Contains(string(it.Data), "forbidden") {
				for range 2 { // Two queues refuse it.
					b.refuseKept(i, fault.New(fault.Forbidden, "no"))
				}
				continue
			}
			it.Data = slices.Clone(it.Data)
			stored = append(stored, it)
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	w := httptest.NewRecorder()
	b.reply.write(w, 0)
	var reply struct {
		Errors bool
		Items  []map[string]result
	}
	err = json.Unmarshal(w.Body.Bytes(), &reply)
	if err != nil || w.Header().Get("Content-Length") != strconv.Itoa(w.Body.Len()) {
		t.Fatalf("%v, with %v, in %s", err, w.Header(), w.Body)
	}
	accepted := 0
	for _, item := range reply.Items {
		for _, r := range item {
			results = append(results, r)
			if r.Status < 300 {
				accepted++
			}
		}
	}
	if accepted != len(stored) || reply.Errors != (accepted < len(results)) || b.reply.refused != len(results)-accepted {
		t.Fatalf("stored %d and refused %d, but answered %s", len(stored), b.reply.refused, w.Body)
	}
	return stored, results, nil
}

func TestActionsGetTheDefaultsOfTheirURL(t *testing.T) {
	for _, c := range []struct{ index, query, line, want string }{
		{"", "", `{ "index" : {"_index":"a", "_id":1.0} }`, ""},
		{"b", "routing=r&refresh=true", `{"index":{"_index":"a","routing":"s"}}`, ""},
		{"b", "", `{"create":{}}`, `{"create":{"_index":"b"}}`},
		{"b", "", `{"create":{"_index":null,"_id":"\u0041"}}`, `{"create":{"_id":"\u0041","_index":"b"}}`},
		{"", "", `{"index":{"_type":"_doc","_index":"a"}}`, `{"index":{"_index":"a"}}`},
		{"", "routing=r", `{"index":{"_index":"a","_routing":"s"}}`, ""},
		{
			"b", "pipeline=p&routing=%22%0A", `{"update":{"_id":"1"}}`,
			`{"update":{"_id":"1","_index":"b","pipeline":"p","routing":"\"\n"}}`,
		},
		{"b", "require_alias&require_data_stream=false", `{"index":{}}`, `{"index":{"_index":"b","require_alias":true}}`},
	} {
		if c.want == "" {
			c.want = c.line
		}
		stored, _, err := process(t, c.index, c.query, strings.Repeat(c.line+"\r\n{\"n\": 1}\r\n", 2))
		want := c.want + "\n{\"n\": 1}"
		if err != nil || len(stored) != 2 || string(stored[0].Data) != want || string(stored[1].Data) != want {
			t.Errorf("%s at %q?%s: got %v, %v; want %s", c.line, c.index, c.query, stored, err, c.want)
		}
	}
}

func TestResultsKeepThePlacesOfTheirActions(t *testing.T) {
	kinds := []struct {
		text   string
		status int
	}{
		{`{"index":{"_index":"a"}}` + "\n{}", 201},
		{`{"create":{"_index":"a","_type":"t"}}` + "\n{}", 201},
		{`{"delete":{"_index":"a","_id":7}}`, 200},
		{`{"index":{}}` + "\n{}", 400},
		{`{"index":{"_index":"a","_id":""}}` + "\n{}", 400},
		{`{"index":{"_index":"a"}}` + "\n{broken", 400},
		{`{"delete":{"_index":"a"}}`, 400},
		{`{"index":{"_index":"a"}}` + "\n" + `{"forbidden":1}`, 403},
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var body strings.Builder
		var want []int
		for n, kind := random.IntN(3*chunk), kinds[0]; len(want) < n; want = append(want, kind.status) {
			if random.IntN(1<<(seed%10)) == 0 {
				kind = kinds[random.IntN(len(kinds))]
			}
			body.WriteString(kind.text + "\n")
		}
		stored, results, err := process(t, "", "", body.String())
		if err != nil || len(results) != len(want) {
			t.Fatalf("seed %d: %d results of %d, %v", seed, len(results), len(want), err)
		}
		for i, r := range results {
			id := "7"
			if r.Status == 201 {
				id = stored[0].ID.String()
			}
			refused := r.Status >= 400
			if r.Status != want[i] || refused && r.Error.Reason == "" || !refused && (r.ID != id || r.Index != "a") {
				t.Fatalf("seed %d: action %d got %+v, want status %d and id %s", seed, i, r, want[i], id)
			}
			if !refused {
				stored = stored[1:]
			}
		}
	}
}

func TestFilterPathLeavesStatusesAndErrors(t *testing.T) {
	const query = "filter_path=errors,items.*.error,items.*.status"
	_, results, err := process(t, "a", query, "{\"index\":{}}\n{}\n{\"index\":{}}\n[]\n")
	if err != nil || results[0] != (result{Status: 201}) || !strings.HasPrefix(results[1].Error.Reason, "line 4: ") {
		t.Errorf("got %+v, %v", results, err)
	}
}

func TestWholeRequestsAreRefused(t *testing.T) {
	for _, c := range []struct {
		index, body string
		code        fault.Code
	}{
		{"a", "{\"index\":{}}\n{}\n{\"n\":1}\n", fault.Invalid},
		{strings.Repeat("a", maxDefault+1), "", fault.Invalid},
		{"a", strings.Repeat("{\"delete\":{}}\n", 2*maxRefused), fault.TooLarge},
		{
			strings.Repeat("a", maxDefault), strings.Repeat("{\"index\":{}}\n{}\n{\"create\":{}}\n{}\n", 40_000),
			fault.TooLarge,
		},
	} {
		if _, _, err := process(t, c.index, "", c.body); !fault.Is(err, c.code) {
			t.Errorf("%.40q: got %v, want %s", c.body, err, c.code)
		}
	}
}

func TestNothingIsAllocatedForAnAction(t *testing.T) {
	const n = 5000
	var text strings.Builder
	for i := range n / 4 {
		fmt.Fprintf(&text, "{\"index\":{\"_index\":\"a\",\"_id\":\"%d\"}}\n{}\n{\"create\":{\"_type\":\"t\"}}\n{}\n", i)
		text.WriteString("{\"index\":{}}\n{}\n{\"index\":{}}\n{}\n")
	}
	body, given := []byte(text.String()), defaults{{"_index", quote("b")}}
	if allocations := testing.AllocsPerRun(3, func() {
		b := newBulk(noIndexQueue, given, "")
		defer b.release()
		if err := b.read(body, new(ingest.Write).Stamp, func([]queue.Item) error { return nil }); err != nil {
			t.Fatal(err)
		}
		b.reply.write(httptest.NewRecorder(), 0)
	}); allocations > n/20 {
		t.Errorf("%v allocations for %d actions", allocations, n)
	}
}

func FuzzBulk(f *testing.F) {
	f.Add("a", "pipeline=p",
		"{\"index\":{\"_type\":null,\"_id\":1}}\n{}\n{\"delete\":{\"_id\":\"x\"}}\n{\"create\":{}}\n[")
	f.Add("", "routing=%ff", "{\"update\":{\"_index\":\"\\u0061\",\"x\":null,\"_id\":true}}\r\n{\n}\n")
	f.Fuzz(func(t *testing.T, index, query, body string) {
		stored, _, _ := process(t, index, query, body)
		for _, it := range stored {
			a, err := split.ParseAction(it.Data)
			if err != nil || a.Index == nil || a.Verb != split.Delete && !json.Valid(a.Source) {
				t.Fatalf("stored %q: %v", it.Data, err)
			}
			for key := range a.Fields() {
				if string(key) == "_type" {
					t.Fatalf("stored %q", it.Data)
				}
			}
		}
	})
}

func TestASourceThatIsNotJSONCanBeKept(t *testing.T) {
	for _, action := range []string{"{\"create\":{}}\n", "{\"create\":{}} \r\n\r\n", "{\n\"create\":{}\n}\r"} {
		b := newBulk(destination{name: "q", needsIndex: true, keepsInvalid: true}, defaults{{"_index", quote("a")}}, "")
		var stored []string
		err := b.read([]byte(action+"{}\n"+action+"{broken\n"), new(ingest.Write).Stamp, func(items []queue.Item) error {
			for _, it := range items {
				stored = append(stored, fmt.Sprint(it.Meta != nil, " ", string(it.Data)))
			}
			return nil
		})
		const line = `{"create":{"_index":"a"}}` + "\n"
		if want := []string{"false " + line + "{}", "true " + line + "{broken"}; err != nil || !slices.Equal(stored, want) {
			t.Errorf("%q: stored %q, %v", action, stored, err)
		}
		b.release()
	}
}

func BenchmarkBulk(b *testing.B) {
	const actions = 500
	event := `{"message":"` + strings.Repeat("x", 336) + `"}`
	body := []byte(strings.Repeat(`{"create":{"_index":"logs"}}`+"\n"+event+"\n", actions))
	for b.Loop() {
		bulk := newBulk(noIndexQueue, nil, "")
		if err := bulk.read(body, new(ingest.Write).Stamp, func([]queue.Item) error { return nil }); err != nil {
			b.Fatal(err)
		}
		bulk.reply.write(&httptest.ResponseRecorder{}, 0)
		bulk.release()
	}
}
