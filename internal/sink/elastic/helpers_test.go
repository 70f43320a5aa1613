package elasticsink

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// received is a request as a destination saw it.
type received struct {
	uri, contentType, body string
}

// recorder is a destination that keeps its requests.
type recorder struct {
	*httptest.Server
	mu   sync.Mutex
	seen []received
}

func newRecorder(t *testing.T, reply http.HandlerFunc) *recorder {
	d := new(recorder)
	d.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		d.mu.Lock()
		d.seen = append(d.seen, received{r.RequestURI, r.Header.Get("Content-Type"), string(body)})
		d.mu.Unlock()
		if reply != nil {
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			reply(w, r)
		}
	}))
	t.Cleanup(d.Close)
	return d
}

func (d *recorder) requests() []received {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.seen
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// senderTo returns the sender of a queue with format: elasticsearch, unless change says otherwise.
func senderTo(t testing.TB, url string, change func(*schema.Queue)) *Sender {
	t.Helper()
	q := schema.DefaultQueue("q", url)
	q.Format, q.MaxItems = schema.Elasticsearch, 1000
	if change != nil {
		change(&q)
	}
	s, err := New(q)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// itemsOfKind returns items whose ids end in 0, 1…, and which arrived an hour apart from 23:30 on 31 December 2025.
func itemsOfKind(kind queue.Kind, data ...string) []queue.Item {
	items := make([]queue.Item, len(data))
	for i, d := range data {
		arrived := time.Date(2025, 12, 31, 23+i, 30, 0, 0, time.UTC)
		items[i] = queue.Item{ID: queue.ID{N: uint64(i)}, Time: arrived.UnixNano(), Kind: kind, Data: []byte(d)}
	}
	return items
}

func wantOutcome(t *testing.T, got batcher.Result, verdict batcher.Verdict, status int, reason string) {
	t.Helper()
	if got.Verdict != verdict || got.Status != status || !strings.Contains(got.Reason, reason) {
		t.Fatalf("got %+v, want verdict %d, status %d and %q", got, verdict, status, reason)
	}
}
