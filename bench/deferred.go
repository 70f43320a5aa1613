package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func init() {
	const withIDs = elasticsearch + ", id_field: id"
	for _, sc := range []scenario{
		{
			name: "deferred", base: "elasticsearch", about: "the healthy events, while a tenth go to a blocked index",
			run: deferring{keys: elasticsearch, oneIn: 10}.healthyRate,
		},
		{
			name: "deferred-ids", base: "elasticsearch", about: "the same, where every event has an _id to keep in order",
			run: deferring{keys: withIDs, oneIn: 10}.healthyRate,
		},
		{
			name: "deferred-5m", optional: true, about: "memory with 5,000,000 deferred, each with an _id, and their drain",
			run: deferring{keys: withIDs, oneIn: 1}.backlog,
		},
		{
			name: "failing-subscribers", optional: true, run: failingSubscribers,
			about: "10,000 subscriptions to one type, of which 1,000 fail and 100 hang",
		},
	} {
		sc.group = "delivery"
		register(sc)
	}
}

// deferring publishes to a bulk queue whose destination blocks one event in so many.
type deferring struct {
	keys  string
	oneIn int
}

// blockingIndex is a stand-in for _bulk that refuses some events until it is mended.
type blockingIndex struct {
	sink     *sink
	oneIn    int
	mended   atomic.Bool
	requests atomic.Int64
}

func (b *blockingIndex) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const blocked = `{"create":{"status":403,"error":{"type":"cluster_block_exception",` +
		`"reason":"index [bench] blocked by: [FORBIDDEN/8/index write (api)];"}}},`
	b.requests.Add(1)
	body, reply, accepted := buffers.Get().(*bytes.Buffer), lists.Get().(*bytes.Buffer), lists.Get().(*bytes.Buffer)
	defer buffers.Put(body)
	defer lists.Put(reply)
	defer lists.Put(accepted)
	if err := b.sink.read(body, r); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	accepted.Reset()
	reply.Reset()
	reply.WriteString(`{"errors":true,"items":[`)
	mended := b.mended.Load()
	for line := range bytes.Lines(body.Bytes()) {
		if !bytes.HasPrefix(line, []byte(eventOpening)) { // It is an action line.
			continue
		}
		number := line[len(eventOpening):][:idDigits]
		n, _ := strconv.Atoi(string(number))
		if n%b.oneIn == 0 && !mended {
			reply.WriteString(blocked)
			continue
		}
		reply.WriteString(`{"create":{"status":201}},`)
		accepted.WriteString(marker)
		accepted.Write(number)
	}
	b.sink.record(0, accepted.Bytes())
	reply.Truncate(reply.Len() - 1)
	reply.WriteString("]}")
	w.Header().Set("Content-Length", strconv.Itoa(reply.Len()))
	_, _ = reply.WriteTo(w)
}

// eventOpening is what comes before an event's number.
const eventOpening = `{"id":"` + marker

// lists has the buffers for replies and numbers. Mixed with those for bodies, they would have to grow again and again.
var lists = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (d deferring) begin(t *trial, l load) (*publisher, *blockingIndex, error) {
	index := &blockingIndex{oneIn: d.oneIn}
	l.config = func(t *trial) string {
		index.sink = t.sink
		t.sink.mux.Handle("POST /blocking/_bulk", index)
		return queues(d.keys+", retry: {max: 2s}", &url.URL{Scheme: "http", Host: t.sink.addr, Path: "/blocking"})
	}
	p, err := l.begin(t)
	return p, index, err
}

// awaitUnique returns once the sink has n events, or has been quiet.
func awaitUnique(s *sink, n int) (tally, error) {
	for since := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		got := s.tally()
		if got.unique >= n {
			return got, nil
		}
		if min(time.Since(got.last), time.Since(since)) > 4*quiet {
			return got, fmt.Errorf("only %d of %d events arrived", got.unique, n)
		}
	}
}

func (d deferring) healthyRate(t *trial) error {
	p, index, err := d.begin(t, bulkLoad)
	if err != nil {
		return err
	}
	if err := p.run(); err != nil {
		return err
	}
	healthy := p.events() - (p.events()+d.oneIn-1)/d.oneIn
	got, err := awaitUnique(t.sink, healthy)
	if err != nil {
		return err
	}
	index.mended.Store(true)
	all := t.sink.await()
	t.record(healthy, got.last.Sub(p.began))
	t.result.Lost, t.result.Dupes = all.wanted-all.unique, all.dupes
	return nil
}

// backlog reports the memory at each million deferred items, and the rate at which they drain.
func (d deferring) backlog(t *trial) error {
	l := bulkLoad
	l.requests = 10000
	p, index, err := d.begin(t, l)
	if err != nil {
		return err
	}
	published := make(chan error, 1)
	go func() { published <- p.run() }()
	for fifth := 1; fifth <= 5; fifth++ {
		if err := awaitDeferred(t, p.events()*fifth/5); err != nil {
			return err
		}
		t.figure(fmt.Sprintf("at %d/5", fifth), mebibytes(t.daemon.Usage().RSS), "MiB")
	}
	if err := <-published; err != nil {
		return err
	}

	const idle = 5 * time.Second
	before := index.requests.Load()
	time.Sleep(min(idle, time.Duration(t.scale*float64(idle))))
	t.figure("requests while blocked", float64(index.requests.Load()-before), "")
	index.mended.Store(true)
	t.finish(time.Now())
	return nil
}

func awaitDeferred(t *trial, n int) error {
	var last int
	for progressAt := time.Now(); time.Since(progressAt) < 4*quiet; time.Sleep(100 * time.Millisecond) {
		status, err := t.ctl("status", "q0", "--json")
		if err != nil {
			return err
		}
		deferred := 0
		for _, count := range deferredCounts.FindAllStringSubmatch(status, -1) {
			items, _ := strconv.Atoi(count[1]) // It is all digits.
			deferred += items
		}
		if deferred >= n {
			return nil
		}
		if deferred > last {
			last, progressAt = deferred, time.Now()
		}
	}
	return fmt.Errorf("only %d of %d events were deferred", last, n)
}

var deferredCounts = regexp.MustCompile(`"deferred":\s*(\d+)`)

// failingSubscribers reports the rate of deliveries to the healthy subscribers, and what the others cost.
func failingSubscribers(t *trial) error {
	healthy, failing, hanging := t.scaled(8900), t.scaled(1000), t.scaled(100)
	l := load{conns: 1, requests: int(20 / t.scale), perRequest: 1, eventSize: 350, sinks: healthy, path: "/publish/in"}
	l.config = func(t *trial) string {
		t.sink.mux.HandleFunc("/fails", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusInternalServerError)
		})
		t.sink.mux.HandleFunc("/hangs", func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		})
		var config strings.Builder
		config.WriteString("endpoints: [{id: in, type: in}]\nsubscriptions:\n")
		for n := range healthy + failing + hanging {
			callback := t.sink.url(n)
			if n >= healthy+failing {
				callback.Path = "/hangs"
			} else if n >= healthy {
				callback.Path = "/fails"
			}
			fmt.Fprintf(&config, "  - {id: s%d, type: in, handler: {name: pass-through, config: {callback: %q}}}\n",
				n, callback)
		}
		return config.String()
	}
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	t.figure("idle", mebibytes(t.daemon.Usage().RSS), "MiB")
	if err := p.run(); err != nil {
		return err
	}
	descriptors := t.daemon.Usage().Descriptors
	got := t.sink.await()
	t.figure("descriptors", float64(max(descriptors, t.daemon.Usage().Descriptors)), "")
	t.record(got.unique, got.last.Sub(p.began))
	t.result.Lost, t.result.Dupes = got.wanted-got.unique, got.dupes
	return nil
}
