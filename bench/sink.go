package main

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// quiet is how long nothing new must arrive before the rest counts as lost.
const quiet = 8 * time.Second

// sink is the destination. /sink/N records which events subscriber N has received,
// and /sink/N/_bulk also answers for each, as Elasticsearch does.
type sink struct {
	addr   string
	events int
	mux    *http.ServeMux // open to further routes
	down   atomic.Bool    // answer 503
	reject atomic.Bool    // answer 400 for each item of a _bulk request
	delay  atomic.Int64   // nanoseconds before each answer

	server *http.Server
	unzstd *zstd.Decoder

	mu       sync.Mutex
	seen     [][]bool
	arrivals []time.Time // by event, after keepArrivals
	got      tally
}

// tally counts events over all subscribers.
type tally struct {
	wanted, unique, dupes int
	last                  time.Time // of an event not seen before
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newSink(subscribers, events int) (s *sink, err error) {
	s = &sink{events: events, mux: http.NewServeMux(), got: tally{wanted: subscribers * events}}
	s.unzstd, err = zstd.NewReader(nil)
	if err != nil {
		return nil, err
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	for range subscribers {
		s.seen = append(s.seen, make([]bool, events))
	}
	s.mux.HandleFunc("POST /sink/{n}", s.receive)
	s.mux.HandleFunc("POST /sink/{n}/_bulk", s.receive)
	s.addr, s.server = ln.Addr().String(), &http.Server{Handler: s.mux}
	go func() { _ = s.server.Serve(ln) }()
	return s, nil
}

// url is the address of one subscriber.
func (s *sink) url(subscriber int) *url.URL {
	return &url.URL{Scheme: "http", Host: s.addr, Path: "/sink/" + strconv.Itoa(subscriber)}
}

func (s *sink) receive(w http.ResponseWriter, r *http.Request) {
	if s.down.Load() {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	buf := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buf)
	err := s.read(buf, r)
	n, badPath := strconv.Atoi(r.PathValue("n"))
	if err != nil || badPath != nil || n < 0 || n >= len(s.seen) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	time.Sleep(time.Duration(s.delay.Load()))
	if s.reject.Load() {
		answerBulk(w, buf, bytes.Count(buf.Bytes(), []byte(marker)), true)
		return
	}
	items := s.record(n, buf.Bytes())
	if strings.HasSuffix(r.URL.Path, "/_bulk") {
		answerBulk(w, buf, items, false)
	}
}

// read fills buf with the request's body, decompressed.
func (s *sink) read(buf *bytes.Buffer, r *http.Request) (err error) {
	buf.Reset()
	var body io.Reader = r.Body
	encoding := r.Header.Get("Content-Encoding")
	if encoding == "gzip" {
		body, err = gzip.NewReader(body)
		if err != nil {
			return err
		}
	}
	if _, err := buf.ReadFrom(body); err != nil || encoding != "zstd" {
		return err
	}
	spare := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(spare)
	spare.Reset()
	spare.Grow(10 << 20)
	plain, err := s.unzstd.DecodeAll(buf.Bytes(), spare.AvailableBuffer())
	*buf, *spare = *bytes.NewBuffer(plain), *buf
	return err
}

// answerBulk writes what Elasticsearch does under filter_path=errors,items.*.error,items.*.status.
func answerBulk(w http.ResponseWriter, buf *bytes.Buffer, items int, reject bool) {
	item := `{"create":{"status":201}}`
	if reject {
		item = `{"create":{"status":400,"error":{"type":"mapper_parsing_exception",` +
			`"reason":"failed to parse field [status]"}}}`
	}
	buf.Reset()
	buf.WriteString(`{"errors":` + strconv.FormatBool(reject) + `,"items":[`)
	for i := range items {
		if i > 0 {
			buf.WriteByte(',')
		}
		buf.WriteString(item)
	}
	buf.WriteString("]}")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(buf.Len()))
	_, _ = buf.WriteTo(w)
}

// record notes the events in body as a subscriber's, and returns how many there are.
func (s *sink) record(subscriber int, body []byte) (events int) {
	now, seen := time.Now(), s.seen[subscriber]
	s.mu.Lock()
	defer s.mu.Unlock()
	for before := s.got.unique; ; events++ {
		_, rest, found := bytes.Cut(body, []byte(marker))
		if !found || len(rest) < idDigits {
			if s.got.unique > before {
				s.got.last = time.Now()
			}
			return events
		}
		body = rest[idDigits:]
		switch id, err := strconv.Atoi(string(rest[:idDigits])); {
		case err != nil || id < 0 || id >= len(seen):
		case seen[id]:
			s.got.dupes++
		default:
			seen[id] = true
			s.got.unique++
			if s.arrivals != nil {
				s.arrivals[id] = now
			}
		}
	}
}

// keepArrivals returns a slice that gets each event's time of arrival. Read it after await.
func (s *sink) keepArrivals() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals = make([]time.Time, s.events)
	return s.arrivals
}

func (s *sink) tally() tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.got
}

// await returns once everything has arrived, or the sink has been quiet.
func (s *sink) await() tally {
	for since := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if got := s.tally(); got.unique == got.wanted || min(time.Since(got.last), time.Since(since)) > quiet {
			return got
		}
	}
}

func (s *sink) close() {
	s.server.Close()
	s.unzstd.Close()
}
