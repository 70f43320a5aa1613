package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
)

func FuzzItemSurvivesJSON(f *testing.F) {
	for _, seed := range []string{
		"", `{"a":"\u00e9 <b>"}`, "two\nlines\r\n", "\x00\x1b\u2028", "\xff\xfe", "\xed\xa0\x80",
	} {
		f.Add([]byte(seed), seed)
	}
	f.Fuzz(func(t *testing.T, data []byte, reason string) {
		rejected := time.Unix(20, 5)
		rejection := &queue.Rejection{Time: rejected, Status: 400, Reason: reason}
		for _, meta := range []*queue.Meta{nil, {Rejection: rejection}} {
			item := queue.Item{ID: queue.NewIDs(1), Time: 10, Data: data, Meta: meta}
			line := appendItem(nil, &item)
			var got ctl.Item
			if err := json.Unmarshal(line, &got); err != nil || !utf8.Valid(line) || bytes.ContainsRune(line, '\n') {
				t.Fatalf("%q is not one line of JSON: %v", line, err)
			}
			right := got.ID == item.ID.String() && got.Body() == string(data) && got.Kind == ctl.Raw
			if meta == nil {
				right = right && got.Time.Equal(item.Arrived())
			} else {
				right = right && got.Time.Equal(rejected) && got.Arrived.Equal(item.Arrived()) &&
					got.Status == 400 && got.Reason == string([]rune(reason))
			}
			if !right {
				t.Fatalf("%+v became %s", item, line)
			}
		}
	})
}

// repeated yields one item n times, and then failure if there is one.
func repeated(n int, failure error) iter.Seq2[queue.Item, error] {
	event := `{` + strings.Repeat(`"field":"some ordinary text",`, 12) + `"n":1}`
	item := queue.Item{Kind: queue.JSON, Data: []byte(event)}
	return func(yield func(queue.Item, error) bool) {
		for range n {
			if !yield(item, nil) {
				return
			}
		}
		if failure != nil {
			yield(queue.Item{}, failure)
		}
	}
}

// receive serves the items to the real client, and counts what it gets.
func receive(t testing.TB, items iter.Seq2[queue.Item, error], query string) (n int, _ error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := streamItems(w, r.URL.Query(), items, nil); err != nil {
			server.WriteError(w, err)
		}
	}))
	defer server.Close()
	c, err := ctl.New(ctl.Target{Server: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for _, err := range ctl.Decode[ctl.Item](c.Lines(t.Context(), "/"+query)) {
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

func TestStream(t *testing.T) {
	broken := errors.New("the disk failed")
	for _, c := range []struct {
		items   int
		failure error
		query   string
		want    int
		message string
	}{
		{0, nil, "", 0, ""},
		{1000, nil, "", 1000, ""},
		{1000, broken, "?limit=3", 3, ""},
		{0, broken, "", 0, "the disk failed"},
		{1000, broken, "", 1000, "the disk failed"},
		{1, nil, "?limit=-1", 0, "limit must be a whole number, 1 or more"},
	} {
		n, err := receive(t, repeated(c.items, c.failure), c.query)
		message := ""
		if err != nil {
			message = err.Error()
		}
		if n != c.want || message != c.message {
			t.Errorf("%+v: got %d items and the error %v", c, n, err)
		}
	}
}

func BenchmarkStream(b *testing.B) {
	b.ReportAllocs()
	if n, err := receive(b, repeated(b.N, nil), ""); n != b.N || err != nil {
		b.Fatalf("got %d of %d items: %v", n, b.N, err)
	}
}

func TestMaskingHidesARelayedRequestsCredentials(t *testing.T) {
	meta := &queue.Meta{Query: "token=hunter2", Header: http.Header{"Authorization": {"hunter2"}, "Accept": {"a/b"}}}
	line := string(appendItem(nil, new(masked(queue.Item{Meta: meta}))))
	if strings.Contains(line, "hunter2") || !strings.Contains(line, "a/b") || meta.Query != "token=hunter2" {
		t.Fatalf("%+v is shown as %s", meta, line)
	}
}

func FuzzImportReadsWhatExportWrites(f *testing.F) {
	f.Add([]byte(`{"kind":"action","body":"{\"index\":{}}\n{\"a\":\n1}"}`))
	f.Add([]byte(`{"kind":"json","body":{"a":1},"tags":["t"],"headers":{"a":["b"]}} {"kind":"raw","body":""}`))
	accept := func(queue.Item) error { return nil }
	f.Fuzz(func(t *testing.T, text []byte) {
		items, _ := importFile{text: text}.items(accept)
		for _, it := range items {
			line := appendItem(nil, &it)
			again, err := importFile{text: line}.items(accept)
			if err != nil || len(again) != 1 || !bytes.Equal(appendItem(nil, &again[0]), line) {
				t.Fatalf("%s came back as %+v: %v", line, again, err)
			}
		}
	})
}

func TestProgressArrivesAtOnceAndLeavingCancels(t *testing.T) {
	cancelled := make(chan struct{})
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = Follow(w, r, func(report ctl.Progress) (ctl.Result, error) {
			report(ctl.Result{Count: 7, Examined: 10, Total: 100})
			<-r.Context().Done()
			close(cancelled)
			return ctl.Result{}, r.Context().Err()
		})
	}))
	defer daemon.Close()
	c, err := ctl.New(ctl.Target{Server: daemon.URL})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	last, err := c.Count(ctx, "q", ctl.Selection{}, func(ctl.Result) { cancel() })
	if last.Count != 7 || !errors.Is(err, context.Canceled) {
		t.Fatalf("got %+v and the error %v", last, err)
	}
	<-cancelled
}
