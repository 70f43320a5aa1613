package main

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"
)

// elasticsearch holds the keys of a queue to the sink's stand-in for _bulk.
const elasticsearch = "format: elasticsearch, index: bench, max_items: 5000"

func init() {
	withQueue := func(keys string) load {
		l := bulkLoad
		l.queue = keys
		return l
	}
	// At 1,000 items a request the destination is the limit, not the cores.
	slow := func(concurrency int) load {
		l := withQueue(fmt.Sprint("max_items: 1000, concurrency: ", concurrency))
		l.requests, l.delay = 200*concurrency, 50*time.Millisecond
		return l
	}
	for _, sc := range []scenario{
		{
			name: "latency", about: "publish to arrival, at 1,000 events a second",
			run: func(t *trial) error { return measureLatency(t, latencyLoad) },
		},
		{
			name: "elasticsearch", base: "bulk", about: "bulk as format elasticsearch, to a stand-in that answers at once",
			run: withQueue(elasticsearch).run,
		},
		{
			name: "concurrency-8", base: "bulk", about: "bulk over 8 subqueues",
			run: withQueue(ndjson + ", concurrency: 8").run,
		},
		{name: "slow-dest-1", about: "a destination that takes 50 ms, one subqueue", run: slow(1).run},
		{name: "slow-dest-8", base: "slow-dest-1", about: "the same, 8 subqueues", run: slow(8).run},
		{
			name: "slow-sync", peers: true, base: "bulk", about: "bulk with every sync 5 ms slower (needs strace)",
			run: withSlowSync(bulkLoad, 5*time.Millisecond),
		},
		{name: "idle", about: "1,000 idle queues, when new and after an event each", run: idle},
		{name: "backlog-10gb", optional: true, about: "fill 10 GB of events, restart, count, drain", run: hugeBacklog},
	} {
		sc.group = "engine"
		register(sc)
	}
}

func idle(t *trial) error {
	count := min(1000, t.scaled(10000)) // only a tiny scale has fewer queues
	if err := t.startSink(1, count); err != nil {
		return err
	}
	if err := t.startHubd(queues(ndjson, slices.Repeat([]*url.URL{t.sink.url(0)}, count)...)); err != nil {
		return err
	}
	window := time.Duration(t.scaled(5000)) * time.Millisecond
	watch := func(state string) {
		time.Sleep(window) // for work that trails behind, such as saving cursors
		before := t.daemon.Usage()
		time.Sleep(window)
		after := t.daemon.Usage()
		t.figure(state+" RSS", mebibytes(after.RSS), "MiB")
		t.figure(state+" CPU", 100*(after.CPU-before.CPU).Seconds()/window.Seconds(), "%")
		t.figure(state+" descriptors", float64(after.Descriptors), "")
	}
	t.figure("queues", float64(count), "")
	watch("new")

	conn := connection{addr: t.daemon.addr}
	defer conn.close()
	for n := range count {
		p := publisher{addr: conn.addr, load: load{path: fmt.Sprint("/queues/q", n)}}
		if err := conn.deliver(p.request(fmt.Appendf(nil, `"%s%0*d"`, marker, idDigits, n))); err != nil {
			return err
		}
	}
	t.result.Lost = count - t.sink.await().unique
	watch("used")
	t.result.PeakMiB = mebibytes(t.daemon.Usage().PeakRSS)
	return nil
}

func hugeBacklog(t *trial) error {
	l := bulkLoad
	l.requests, l.outage = 10e9/(l.perRequest*l.eventSize), true
	p, err := l.begin(t)
	if err != nil {
		return err
	}
	if err := p.run(); err != nil {
		return err
	}
	filling := time.Since(p.began)
	t.daemon.stop(os.Kill) // the harder start: the journal is full
	t.figure("fill", filling.Seconds(), "s")
	t.figure("fill peak", mebibytes(t.daemon.peak), "MiB")
	t.figure("disk", mebibytes(t.daemon.diskUse()), "MiB")

	if err := t.timed("start", t.daemon.start); err != nil {
		return err
	}
	if err := t.timed("count", func() error { return t.wantCount("q0", p.events()) }); err != nil {
		return err
	}

	t.sink.down.Store(false)
	resumed := time.Now()
	if _, err := t.ctl("start", "q0"); err != nil { // cuts the back-off short
		return err
	}
	t.figure("drain", t.sink.await().last.Sub(resumed).Seconds(), "s")
	t.figure("drain peak", mebibytes(t.daemon.Usage().PeakRSS), "MiB")
	t.finish(resumed.Add(-filling))
	return nil
}
