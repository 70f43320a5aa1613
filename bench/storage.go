package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// The storage group tries slow disks, the memory budget and max_size.
func init() {
	fiveMiB := load{conns: 1, requests: 1, perRequest: 1, eventSize: 5 << 20, sinks: 100, outage: true}
	fiveMiB.generate = func(b []byte, rnd *rand.Rand, _ int) []byte { return appendEvent(b, rnd, 5<<20) }
	returning := load{conns: 8, requests: 60, perRequest: 500, eventSize: 350, sinks: 100, outage: true}
	returning.path, returning.config = "/publish/bench", bulkSubscribers
	for _, sc := range []scenario{
		{name: "slow-disk", about: "bulk on a disk of 125 MB/s and 2 ms a sync", run: onSlowDisk(bulkLoad)},
		{name: "slow-disk-wide", about: "wide on that disk", run: onSlowDisk(wideLoad)},
		{
			name: "slow-sync-wide", about: "wide with every sync 2 ms slower, for any build (needs strace)",
			run: withSlowSync(wideLoad, 2*time.Millisecond),
		},
		{name: "outage-large", about: "one 5 MiB event to 100 subscribers that are down; restart", run: fiveMiB.run},
		{name: "outage-wide", about: "100 bulk queues whose destination returns", run: returning.run},
		{name: "huge-event", about: "one event of 99 MiB", run: hugeEvent},
		{name: "tiny-events", about: "30 million events of one byte in one request, to 256 subqueues", run: tinyEvents},
		{name: "drop-oldest-1", about: "publishing to a drop_oldest queue at its cap", run: dropOldest(1)},
		{name: "drop-oldest-256", base: "drop-oldest-1", about: "the same with 256 subqueues", run: dropOldest(256)},
	} {
		sc.group = "storage"
		register(sc)
	}
}

// onSlowDisk runs a load on a hubd that it builds from this checkout, with package slowdisk under it.
func onSlowDisk(l load) func(*trial) error {
	return func(t *trial) error {
		bin := filepath.Join(t.dir, "hubd")
		build := exec.Command("go", "build", "-tags", "slowdisk", "-o", bin, "github.com/bulkhub/bulkhub/cmd/hubd")
		if _, err := complete(build); err != nil {
			return err
		}
		t.target = hubdTarget(bin, "")
		return l.run(t)
	}
}

func bulkSubscribers(t *trial) string {
	var destinations []*url.URL
	for n := range t.sink.seen {
		destinations = append(destinations, t.sink.url(n))
	}
	return "endpoints: [{id: bench, type: bench}]\n" + queues(elasticsearch+", subscribe: {type: bench}", destinations...)
}

func hugeEvent(t *trial) error {
	event := appendEvent(nil, rand.New(rand.NewPCG(t.seed, 0)), t.scaled(99<<20))
	return oneRequest(t, ndjson, event, 1)
}

func tinyEvents(t *trial) error {
	events := t.scaled(30_000_000)
	return oneRequest(t, ndjson+", concurrency: 256", bytes.Repeat([]byte("1\n"), events), events)
}

// oneRequest measures the memory that a body takes, up to its copy into segments, while the destination is down.
func oneRequest(t *trial, keys string, body []byte, events int) error {
	if err := t.startSink(1, 0); err != nil {
		return err
	}
	t.sink.down.Store(true)
	if err := t.startHubd(queues(keys, t.sink.url(0))); err != nil {
		return err
	}
	conn := connection{addr: t.daemon.addr}
	defer conn.close()
	p := publisher{addr: conn.addr, load: load{path: "/queues/q0"}}
	began := time.Now()
	if err := conn.deliver(p.request(body)); err != nil {
		return err
	}
	took := time.Since(began)
	time.Sleep(time.Duration(t.scaled(5000)) * time.Millisecond)
	if err := t.wantCount("q0", events); err != nil {
		return err
	}
	t.figure("request", mebibytes(int64(len(body))), "MiB")
	t.record(events, took)
	return nil
}

func dropOldest(concurrency int) func(*trial) error {
	return func(t *trial) error {
		l := bulkLoad
		l.conns, l.requests, l.outage = 1, 2000, true
		l.queue = fmt.Sprint(ndjson, ", max_size: 32MiB, when_full: drop_oldest, concurrency: ", concurrency)
		p, err := l.begin(t)
		if err != nil {
			return err
		}
		if err := p.run(); err != nil {
			return err
		}
		t.record(p.events(), time.Since(p.began))
		t.result.AckP99 = millis(quantile(p.took, 0.99))
		return nil
	}
}

// withSlowSync runs a load with every sync of the program made longer.
func withSlowSync(l load, delay time.Duration) func(*trial) error {
	const calls = "fsync,fdatasync,syncfs"
	return func(t *trial) error {
		if _, err := exec.LookPath("strace"); err != nil {
			return fmt.Errorf("%w: strace is not installed", errSkip)
		}
		// With -D the program stays our own child, and with seccomp its other calls run at full speed.
		t.wrapper = []string{
			"strace", "-D", "-f", "-qq", "--seccomp-bpf", "-o", os.DevNull, "-e", "signal=none",
			"-e", "trace=" + calls, "-e", fmt.Sprintf("inject=%s:delay_exit=%d", calls, delay.Microseconds()),
		}
		p, err := l.begin(t)
		if err != nil {
			return err
		}
		if err := p.measure(t); err != nil {
			return err
		}
		if fastest := slices.Min(p.took); t.target.name == hubd && fastest < delay {
			return fmt.Errorf("an answer came after %v, so it cannot have waited for a slowed sync", fastest)
		}
		return nil
	}
}
