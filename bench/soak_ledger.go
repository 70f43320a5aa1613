package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
)

const soakKeys = 16

// soakEvent is numbered within its stream: one way through the daemon.
type soakEvent struct {
	Stream string
	N      int
}

func parseSoakEvent(line []byte) (e soakEvent) {
	_, _ = fmt.Sscanf(string(line[:min(len(line), 48)]), `{"stream":%q,"n":%d`, &e.Stream, &e.N)
	return e
}

func newSoakEvent(stream string, n int) string {
	var trace [6]uint64 // so that the event does not compress away
	for i := range trace {
		trace[i] = rand.Uint64()
	}
	const format = `{"stream":%q,"n":%d,"key":%d,"trace":"%x","text":"GET /orders took longer than it should have"}`
	return fmt.Sprintf(format, stream, n, n%soakKeys, trace)
}

// ledger is the soak's destination, and knows what has become of each event.
type ledger struct {
	down        atomic.Bool
	feedVersion atomic.Int64 // of the feed

	mu              sync.Mutex
	settled         map[string][]bool // by stream: arrived, or purged
	replayed        map[soakEvent]bool
	ids             map[soakEvent]string // the action lines of documents that are to come again
	latest          [soakKeys]int
	feedVersionSeen int64
	purged          uint64
	dupes           int
	fault           error // the first
}

func newLedger() *ledger {
	return &ledger{settled: map[string][]bool{}, replayed: map[soakEvent]bool{}, ids: map[soakEvent]string{}}
}

// issue returns new events, named for the first stream.
func (l *ledger) issue(count int, streams ...string) (events []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range count {
		n := len(l.settled[streams[0]])
		events = append(events, newSoakEvent(streams[0], n))
		for _, stream := range streams {
			l.settled[stream] = append(l.settled[stream], false)
		}
	}
	return events
}

func (l *ledger) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /to/", l.receive)
	mux.HandleFunc("GET /feed", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"stream":"feed","n":%d}`, l.feedVersion.Load())
	})
	mux.HandleFunc("GET /subscriber/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.FormValue("hub.challenge"))
	})
	mux.HandleFunc("POST /subscriber/steady", l.receive)
	mux.HandleFunc("POST /subscriber/", func(w http.ResponseWriter, _ *http.Request) {
		if l.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (l *ledger) receive(w http.ResponseWriter, r *http.Request) {
	if l.down.Load() {
		if rand.IntN(2) == 0 {
			panic(http.ErrAbortHandler) // drops the connection
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	var from io.Reader = r.Body
	var err error
	if r.Header.Get("Content-Encoding") == "gzip" {
		from, err = gzip.NewReader(from)
	}
	var body []byte
	if err == nil {
		body, err = io.ReadAll(from)
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	lines := bytes.Split(bytes.TrimSpace(body), []byte("\n"))
	if strings.HasSuffix(r.URL.Path, "/_bulk") {
		l.index(w, lines)
		return
	}
	var events []soakEvent
	for _, line := range lines {
		events = append(events, parseSoakEvent(line))
		if l.rejects(events[len(events)-1]) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
	}
	l.arrive("", events...)
}

// index answers a _bulk request, and puts off one document in a thousand.
func (l *ledger) index(w http.ResponseWriter, lines [][]byte) {
	var items []string
	failed := false
	for ; len(lines) > 1; lines = lines[2:] {
		event, status := parseSoakEvent(lines[1]), `201`
		switch {
		case l.rejects(event):
			status, failed = `400,"error":{"type":"mapper_parsing_exception","reason":"bad field"}`, true
		case rand.IntN(1000) == 0:
			status, failed = `429,"error":{"type":"es_rejected_execution_exception","reason":"busy"}`, true
		default:
			l.arrive(documentID(lines[0]), event)
		}
		if status != `201` {
			l.mu.Lock()
			l.ids[event] = documentID(lines[0])
			l.mu.Unlock()
		}
		items = append(items, `{"create":{"status":`+status+`}}`)
	}
	fmt.Fprintf(w, `{"errors":%t,"items":[%s]}`, failed, strings.Join(items, ","))
}

func documentID(action []byte) string {
	_, rest, _ := bytes.Cut(action, []byte(`"_id":"`))
	id, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(id)
}

func (l *ledger) rejects(e soakEvent) bool {
	if e.N%1001 != 7 || e.Stream != "plain" && e.Stream != "search" && e.Stream != "actions" {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.replayed[e]
}

// chooseReplay reports whether a dead letter is to be replayed. If not, it counts as purged.
func (l *ledger) chooseReplay(e soakEvent) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.N%2 == 0 {
		l.replayed[e] = true
		return true
	}
	l.settled[e.Stream][e.N] = true
	l.purged++
	return false
}

func (l *ledger) arrive(id string, events ...soakEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range events {
		if err := l.record(id, e); l.fault == nil {
			l.fault = err
		}
	}
}

// record notes that an event has arrived, under a document id if it has one.
func (l *ledger) record(id string, e soakEvent) error {
	settled, earlier := l.settled[e.Stream], l.ids[e]
	switch {
	case e.Stream == "feed":
		l.feedVersionSeen = int64(e.N)
		return nil
	case e.N >= len(settled):
		return fmt.Errorf("%v was never published", e)
	case earlier != "" && earlier != id:
		return fmt.Errorf("%v came as %s and then as %s", e, earlier, id)
	case settled[e.N]:
		l.dupes++
		return nil
	}
	settled[e.N] = true
	if e.Stream != "keyed" {
		return nil
	}
	previous := l.latest[e.N%soakKeys]
	l.latest[e.N%soakKeys] = e.N
	if e.N < previous {
		return fmt.Errorf("%v came after %d, of the same key", e, previous)
	}
	return nil
}

// audit requires that all has arrived, but for as many as the capped queue says that it dropped.
func (l *ledger) audit(dropped int) (lost, dupes int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for stream, settled := range l.settled {
		missing := 0
		for _, done := range settled {
			if !done {
				missing++
			}
		}
		if stream == "capped" {
			missing -= dropped // Some may have been in flight, and so have arrived too.
		}
		if missing > 0 {
			lost += missing
			err = errors.Join(err, fmt.Errorf("%s lacks %d events", stream, missing))
		}
	}
	if version := l.feedVersion.Load(); l.feedVersionSeen != version {
		err = errors.Join(err, fmt.Errorf("the feed is at %d, and its subscriber at %d", version, l.feedVersionSeen))
	}
	return lost, l.dupes, errors.Join(err, l.fault)
}

// publishedTo returns how many events were acknowledged for one of the lasting queues.
func (l *ledger) publishedTo(queue string) (events uint64, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	streams, known := map[string][]string{
		"plain": {"plain", "client", "orphan"}, "search": {"search", "actions"}, "keyed": {"keyed"}, "capped": {"capped"},
		"relay": {"relay"}, "script": {"script"}, "inbox.kept": {"forward"},
	}[queue]
	for _, stream := range streams {
		events += uint64(len(l.settled[stream]))
	}
	return events, known
}

func (l *ledger) total() (events int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, settled := range l.settled {
		events += len(settled)
	}
	return events
}
