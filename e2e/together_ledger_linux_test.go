package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// removedSecret is in every event of the streams whose settings remove it.
const removedSecret = "hunter2-hunter2"

// streamMark is how an event is known in any body: ~STREAM:NUMBER~.
var streamMark = regexp.MustCompile(`~([a-z]+):([0-9]+)~`)

// streamPath is one stream of events at one destination.
type streamPath struct{ stream, destination string }

// streamLedger is every destination of the test that runs all features together.
// It knows which events were acknowledged, and which have arrived where.
type streamLedger struct {
	t *testing.T
	// While down is set, every request fails. While blocked is set, one index takes nothing.
	down, blocked atomic.Bool

	mu       sync.Mutex
	acked    map[string]int // by stream; the events before this number were acknowledged
	arrived  map[streamPath]map[int]bool
	repeats  int
	rejected map[string]bool // the marks of the events that have become dead letters
	newest   map[string]int  // by key of the stream "keyed"
	versions map[string]int  // the last event that was written to each _id
}

func newStreamLedger(t *testing.T) *streamLedger {
	return &streamLedger{
		t: t, acked: map[string]int{}, arrived: map[streamPath]map[int]bool{},
		rejected: map[string]bool{}, newest: map[string]int{}, versions: map[string]int{},
	}
}

// streamKeys is how many keys and document ids a stream has.
const streamKeys = 50

func streamEvent(stream string, n int) string {
	return fmt.Sprintf(`{"mark":"~%s:%d~","key":%d,"level":%q,"service":%q,"password":%q,"noise":"%x"}`,
		stream, n, n%streamKeys, []string{"info", "error"}[n%2], []string{"web", "db"}[n%streamKeys%2],
		removedSecret, [4]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64()})
}

func (l *streamLedger) acknowledge(stream string, upTo int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked[stream] = upTo
}

// ServeHTTP takes the first part of the path for the destination's name.
func (l *streamLedger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := readPlain(r)
	if err != nil || l.down.Load() && rand.IntN(2) == 0 {
		panic(http.ErrAbortHandler) // This drops the connection.
	}
	destination, _, _ := strings.Cut(r.URL.Path[1:], "/")
	switch {
	case l.down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case strings.HasSuffix(r.URL.Path, "/_bulk"):
		l.index(w, destination, body)
	case destination == "plain" && l.rejects(body):
		w.WriteHeader(http.StatusBadRequest)
	default:
		l.arrive(destination, body)
	}
}

func readPlain(r *http.Request) ([]byte, error) {
	if r.Header.Get("Content-Encoding") != "gzip" {
		return io.ReadAll(r.Body)
	}
	plain, err := gzip.NewReader(r.Body)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(plain)
}

// rejects refuses one event in a thousand until it has come alone, and so has become a dead letter.
func (l *streamLedger) rejects(body []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	marks := streamMark.FindAll(body, -1)
	for _, mark := range marks {
		if bytes.HasSuffix(mark, []byte("007~")) && !l.rejected[string(mark)] {
			l.rejected[string(mark)] = len(marks) == 1
			return true
		}
	}
	return false
}

// index answers a _bulk request. It fails the items of the blocked index, and one in a thousand of the others.
func (l *streamLedger) index(w http.ResponseWriter, destination string, body []byte) {
	var items []string
	failed := false
	for lines := bytes.Split(bytes.TrimSpace(body), []byte("\n")); len(lines) > 1; lines = lines[2:] {
		status := "201"
		switch {
		case l.blocked.Load() && bytes.Contains(lines[0], []byte("logs-db")):
			status, failed = `403,"error":{"type":"cluster_block_exception","reason":"index [logs-db] blocked"}`, true
		case rand.IntN(1000) == 0:
			status, failed = `429,"error":{"type":"es_rejected_execution_exception","reason":"busy"}`, true
		default:
			l.arrive(destination, lines[1])
		}
		items = append(items, `{"index":{"status":`+status+`}}`)
	}
	fmt.Fprintf(w, `{"errors":%t,"items":[%s]}`, failed, strings.Join(items, ","))
}

func (l *streamLedger) arrive(destination string, body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, mark := range streamMark.FindAllSubmatch(body, -1) {
		path := streamPath{string(mark[1]), destination}
		n, _ := strconv.Atoi(string(mark[2])) // It is digits.
		if path.stream == "shipper" && bytes.Contains(body, []byte(removedSecret)) {
			l.t.Errorf("%s got a field that is removed", destination)
		}
		if destination == "errors" && n%2 == 0 {
			l.t.Errorf("event %d has passed a condition that it does not meet", n)
		}
		key := fmt.Sprint(n % streamKeys)
		if path.stream == "versions" {
			l.versions[key] = n
		}
		if l.arrived[path][n] {
			l.repeats++
			continue
		}
		if path.stream == "keyed" && n < l.newest[key] {
			l.t.Errorf("event %d came after %d, which has the same key", n, l.newest[key])
		} else if path.stream == "keyed" {
			l.newest[key] = n
		}
		if l.arrived[path] == nil {
			l.arrived[path] = map[int]bool{}
		}
		l.arrived[path][n] = true
	}
}

// missing describes what was acknowledged and has not arrived. It is empty if all has.
func (l *streamLedger) missing(paths []streamPath) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []string
	for _, path := range paths {
		var lacking []int
		for n := range l.acked[path.stream] {
			if !l.arrived[path][n] && (path.destination != "errors" || n%2 == 1) {
				lacking = append(lacking, n)
			}
		}
		if lacking != nil {
			found = append(found, fmt.Sprintf("%v lacks %d, from %d on", path, len(lacking), lacking[0]))
		}
	}
	// A later version of a document may stand in for an earlier one, so only the last of each is required.
	for n := max(0, l.acked["versions"]-streamKeys); n < l.acked["versions"]; n++ {
		if last := l.versions[fmt.Sprint(n%streamKeys)]; last != n {
			found = append(found, fmt.Sprintf("a document is at version %d, not %d", last, n))
		}
	}
	return strings.Join(found, "; ")
}

func (l *streamLedger) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprintf("acknowledged %v; %d arrivals were repeats", l.acked, l.repeats)
}
