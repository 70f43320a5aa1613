package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// fanOutBatch is the max_items of a fanOut's queues.
const fanOutBatch = 100

// fanOut is the publisher of an endpoint, and the destination of all its subscribers.
type fanOut struct {
	t    *testing.T
	url  string
	down atomic.Int64 // the subscribers numbered below this answer 503

	mu    sync.Mutex
	acked []bool        // by event
	got   []map[int]int // by subscriber and event
}

func newFanOut(t *testing.T, subscribers int) *fanOut {
	f := &fanOut{t: t}
	for range subscribers {
		f.got = append(f.got, map[int]int{})
	}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

// queues continues a list of queues with the subscribers, and then adds the endpoint. The last gets more keys.
func (f *fanOut) queues(lastKeys string) string {
	var text strings.Builder
	for n := range f.got {
		keys := ""
		if n == len(f.got)-1 {
			keys = lastKeys
		}
		fmt.Fprintf(&text, "  - {id: s%d, url: \"%s/%[1]d\", max_items: %[3]d, retry: {min: 50ms, max: 200ms}, "+
			"subscribe: {type: all}, %s}\n", n, f.url, fanOutBatch, keys)
	}
	return text.String() + "endpoints: [{id: all, type: all}]\n"
}

func (f *fanOut) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	subscriber, _ := strconv.Atoi(r.URL.Path[1:])
	body, err := io.ReadAll(r.Body)
	if err != nil || int64(subscriber) < f.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for line := range strings.Lines(string(body)) {
		n, err := strconv.Atoi(strings.Trim(line, `{"n:}`+"\n"))
		if err != nil || n >= len(f.acked) {
			f.t.Errorf("this was never published: %.200q", line)
		}
		f.got[subscriber][n]++
	}
}

// publish posts new events in one request. The status is 0 if there was no answer.
func (f *fanOut) publish(d *testkit.Daemon, count int) testkit.Response {
	f.mu.Lock()
	first := len(f.acked)
	f.acked = append(f.acked, make([]bool, count)...)
	f.mu.Unlock()
	r, _ := testkit.Try(f.t, http.MethodPost, d.URL+"/publish/all", strings.Join(testkit.Events(first, count), "\n"),
		"Content-Type: application/x-ndjson")
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range count {
		f.acked[first+i] = r.Status/100 == 2
	}
	return r
}

// fanOutTally is what became of a fanOut's events. Partial counts those that only some subscribers got.
type fanOutTally struct{ Acked, Lost, Partial, Unacked, MostDuplicates int }

// drain lets every queue empty, and sums up.
func (f *fanOut) drain(d *testkit.Daemon) (sum fanOutTally) {
	f.t.Helper()
	f.down.Store(0)
	d.MustCtl("drain")
	f.mu.Lock()
	defer f.mu.Unlock()
	duplicates := make([]int, len(f.got))
	for n, acked := range f.acked {
		reached := 0
		for subscriber, got := range f.got {
			reached += min(got[n], 1)
			duplicates[subscriber] += max(got[n]-1, 0)
			sum.MostDuplicates = max(sum.MostDuplicates, duplicates[subscriber])
		}
		switch {
		case acked && reached < len(f.got):
			sum.Lost++
		case acked:
			sum.Acked++
		case reached == len(f.got):
			sum.Unacked++
		case reached > 0:
			sum.Partial++
		}
	}
	return sum
}
