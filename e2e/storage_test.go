package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

func wantNoStart(t *testing.T, d *testkit.Daemon, fragments ...string) {
	t.Helper()
	r := d.Command().Run(t)
	if r.Code != 1 || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(r.Stderr, f) }) {
		t.Fatalf("hubd exited with %d, want 1 and %q:\n%s", r.Code, fragments, r.Stderr)
	}
}

// storedSegments lists the segments of the logs that match a pattern.
func storedSegments(t *testing.T, d *testkit.Daemon, logs string) []string {
	paths, err := filepath.Glob(filepath.Join(d.DataDir, "queues", logs, "0*"))
	storageOK(t, err)
	return paths
}

func rewriteStored(t *testing.T, path string, change func(string) string) {
	data, err := os.ReadFile(path)
	storageOK(t, err)
	storageOK(t, os.WriteFile(path, []byte(change(string(data))), 0o600))
}

func TestWhatACrashLeavesIsRepaired(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 100, 0)
	l.down.Store(true)
	d := testkit.Start(t, l.config("concurrency: 4"))
	l.publish(d, 40).Want(http.StatusAccepted)
	d.Restart()
	l.publish(d, 40).Want(http.StatusAccepted)
	d.Kill()
	// Junk follows the journal's last frame, a segment was being staged, and a cursor file was being made.
	journal, err := filepath.Glob(filepath.Join(d.DataDir, "journal", "*"))
	storageOK(t, err)
	for _, path := range journal {
		rewriteStored(t, path, func(s string) string { return s + s[4096:20_000] })
	}
	queues := filepath.Join(d.DataDir, "queues")
	storageOK(t, os.Mkdir(filepath.Join(queues, "q.2", ".staging"), 0o700))
	for _, empty := range []string{"q.2/.staging/00000000000000000001", "q.3/00000000000000099999", "q.4/cursor.b"} {
		d.WriteFile(filepath.Join(queues, empty), "")
	}
	d.Start()
	l.publish(d, 40).Want(http.StatusAccepted)
	l.wantExact(d)
	if logs := d.Logs(); strings.Count(logs, "repaired") != 1 || strings.Contains(logs, "damage") {
		t.Fatal("want one repair in the log, and no damage")
	}
}

func TestDamageCostsOneBlockOfOneQueue(t *testing.T) {
	t.Parallel()
	sink, other := testkit.NewSink(t), testkit.NewSink(t)
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, url: %q, max_items: 9, min_items: 9}, "+
		"{id: other, url: %q, max_items: 9, min_items: 9}]", sink.URL, other.URL))
	events := testkit.Events(0, 6)
	for block := range slices.Chunk(events, 2) {
		d.Publish("q", block...)
		d.Publish("other", block...)
	}
	d.Stop()
	rewriteStored(t, storedSegments(t, d, "q")[0], func(s string) string {
		return strings.Replace(s, `{"n":3}`, `{"n":7}`, 1)
	})
	d.Start()
	d.MustCtl("drain")
	got := sink.Lines()
	if !slices.Equal(got, slices.Concat(events[:2], events[4:])) || !slices.Equal(other.Lines(), events) {
		t.Fatalf("delivered %v and %v", got, other.Lines())
	}
	if status, _ := storageStatus(t, d, "q"); status.Counters.Damaged != 2 || status.Counters.Delivered != 4 {
		t.Errorf("the counters are %+v", status.Counters)
	}
	kept := storedSegments(t, d, "q/damaged")
	if len(kept) != 1 {
		t.Fatalf("kept aside: %v", kept)
	}
	d.WaitLog(kept[0])
	if data, err := os.ReadFile(kept[0]); err != nil || !strings.Contains(string(data), events[2]) {
		t.Errorf("kept %q, %v", data, err)
	}
}

func TestStorageThatIsNotOursIsRefused(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 100, 0)
	l.down.Store(true)
	d := testkit.Start(t, l.config("path: spool"))
	l.publish(d, 10).Want(http.StatusAccepted)
	spool := filepath.Join(d.Dir, "spool")

	wantNoStart(t, testkit.NewDaemon(t, l.config(""), testkit.WithDataDir(d.DataDir)), d.DataDir, "in use by another hubd")
	wantNoStart(t, testkit.NewDaemon(t, l.config("path: "+spool)), spool, "in use by another hubd")
	d.WaitCount("q", 10) // The first daemon still has its socket.
	d.Stop()

	for _, jlog := range []string{"spool", "spool/q"} {
		metastore := d.WriteFile(jlog+"/metastore", "\x00\x00\x00\x00")
		wantNoStart(t, d, filepath.Dir(metastore), "jlog", "drain it first")
		storageOK(t, os.Remove(metastore))
	}

	var format string
	rewriteStored(t, filepath.Join(d.DataDir, "format"), func(s string) string {
		format = s
		return "99\n"
	})
	wantNoStart(t, d, d.DataDir, "newer release")
	d.WriteFile(filepath.Join(d.DataDir, "format"), format)
	d.Start()
	l.wantExact(d)
}

func TestTheLastEventWaitsForNoOther(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	sink.Script(testkit.Reply{Status: http.StatusServiceUnavailable})
	// Both waits outlast the second after which an idle log and its loop come to rest.
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, url: %q, max_items: 9, min_items: 9, "+
		"max_interval: 1200ms, retry: {min: 2s, max: 2s}}]", sink.URL))
	d.Publish("q", `{"n":1}`)
	d.Crash()
	if got := sink.WaitLines(1); got[0] != `{"n":1}` {
		t.Fatalf("delivered %v", got)
	}
}

const storageCap = 1 << 20

// wantUnderCap restarts the daemon, which leaves all that the queue holds in its segments, and weighs those.
func wantUnderCap(t *testing.T, d *testkit.Daemon) {
	t.Helper()
	d.Restart()
	var size int64
	for _, path := range slices.Concat(storedSegments(t, d, "*"), storedSegments(t, d, "*/dead")) {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	if size > storageCap || size < storageCap/2 {
		t.Fatalf("a full queue takes up %d bytes of its %d", size, storageCap)
	}
}

func TestMaxSizeRefuses(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 1000, 0)
	l.down.Store(true)
	d := testkit.Start(t, l.config("concurrency: 2, max_size: 1MiB"))
	l.publish(d, 2000).Want(http.StatusRequestEntityTooLarge, "max_size")
	r := l.fill(d).Want(http.StatusServiceUnavailable, "queue_full", "max_size")
	if r.Header.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
	wantUnderCap(t, d)
	d.Crash()
	l.publish(d, 10).Want(http.StatusServiceUnavailable, "queue_full")
	l.down.Store(false)
	l.awaitIntake(d)
	l.wantExact(d)
}

func TestDeadLettersCountTowardsMaxSize(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 1000, 0)
	l.down.Store(true)
	d := testkit.Start(t, fmt.Sprintf("queues: [{id: q, url: %q, max_size: 1MiB, "+
		"retry: {min: 1ms, max: 1ms, max_age: 1ms}}]", l.url))
	testkit.Eventually(t, "dead letters alone to fill the queue", func() bool {
		l.fill(d)
		status, _ := storageStatus(t, d, "q")
		return status.Dead > storageCap/1000*8/10 && status.Dead == uint64(l.acks.Load())
	})
	l.publish(d, 300).Want(http.StatusServiceUnavailable, "dead letters")
	d.MustCtl("dead", "purge", "q", "--all")
	l.publish(d, 300).Want(http.StatusAccepted)
}

func TestMaxSizeDropsTheOldest(t *testing.T) {
	t.Parallel()
	l := newLedger(t, 1000, 0)
	d := testkit.Start(t, l.config("concurrency: 2, max_size: 1MiB, when_full: drop_oldest"))
	d.MustCtl("stop", "q", "--all")
	for range 60 {
		l.publish(d, 50).Want(http.StatusAccepted)
	}
	d.WaitLog("drops its oldest")
	before, _ := storageStatus(t, d, "q")
	wantUnderCap(t, d)
	d.MustCtl("start", "q", "--all")
	sum := l.drain(d)
	status, _ := storageStatus(t, d, "q")
	c := before.Counters
	c.Delivered = status.Counters.Delivered
	if sum.Lost == 0 || c.Dropped != uint64(sum.Lost) || c.Delivered != uint64(sum.Delivered) ||
		c.Published != c.Dropped+c.Delivered {
		t.Fatalf("%+v, but the counters are %+v", sum, c)
	}
	for n := sum.Acked - sum.Delivered*3/4; n <= sum.Acked; n++ { // Subqueues drop in steps, so the edge is ragged.
		if l.delivered[n] != 1 {
			t.Fatalf("event %d of %d was dropped: %+v", n, sum.Acked, sum)
		}
	}
}
