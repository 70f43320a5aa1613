package engine_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// hookedBackend lets a test act in the middle of the writes that move items between logs.
type hookedBackend struct {
	*crashingBackend
	// move, if set, stands in for each such write.
	move func(queue.Write) queue.Commit
}

// Write implements queue.Writer.
func (b *hookedBackend) Write(w queue.Write) queue.Commit {
	if b.move != nil && w.Reserved {
		return b.move(w)
	}
	return b.crashingBackend.Write(w)
}

// raceFixture is a queue, q, that is not ordered, and whose destination gives every item one verdict.
type raceFixture struct {
	t       *testing.T
	backend *hookedBackend
	engine  *engine.Engine
	queue   *engine.Queue
	config  schema.Queue
	verdict atomic.Uint32
	// send, if set, stands in for the destination.
	send batcher.SenderFunc
}

func newRaceFixture(t *testing.T, inner queue.Backend) *raceFixture {
	crashing, _ := withCrashes(inner)
	f := &raceFixture{t: t, backend: &hookedBackend{crashingBackend: crashing}}
	var backend queue.Backend = f.backend
	if shared, ok := inner.(queue.Shared); ok {
		backend = struct {
			*hookedBackend
			queue.Shared
		}{f.backend, shared}
	}
	var err error
	f.engine, err = openEngine(backend)
	f.must(err)
	t.Cleanup(func() {
		f.must(f.engine.Close())
		f.must(inner.Close())
	})
	f.config = schema.DefaultQueue("q", "")
	f.config.Ordered, f.config.MaxItems = new(false), 100
	f.config.Retry.Min, f.config.Retry.Max = time.Millisecond, 8*time.Millisecond
	return f
}

func openDisk(t *testing.T) queue.Backend {
	backend, err := disk.Open(disk.Options{Dir: t.TempDir(), NoSync: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return backend
}

func (f *raceFixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *raceFixture) await(what string, done func() bool) {
	f.t.Helper()
	if !proc.Poll(proc.Patience, done) {
		f.t.Fatalf("%s never came about; the counters are %+v", what, f.queue.Counters())
	}
}

func (f *raceFixture) answer(v batcher.Verdict) { f.verdict.Store(uint32(v)) }

// configure applies the configuration, and waits for the workers.
func (f *raceFixture) configure() {
	send := func(ctx context.Context, items []queue.Item) batcher.Result {
		if f.send != nil {
			return f.send(ctx, items)
		}
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Verdict(f.verdict.Load()), Group: "g"}}
	}
	f.must(apply(f.engine, engine.Change{Put: []engine.Spec{specOf(f.config, batcher.SenderFunc(send))}}))
	var err error
	f.queue, err = f.engine.Queue("q")
	f.must(err)
	for _, sub := range f.queue.Subqueues() {
		f.await("a worker", func() bool {
			_, err := sub.Status(f.t.Context())
			return err == nil
		})
	}
}

func newItems(n, padding int) []queue.Item {
	items := make([]queue.Item, n)
	for i := range items {
		items[i] = queue.Item{Kind: queue.JSON, Data: fmt.Appendf(nil, `{"n":%d,"p":"%s"}`, i, strings.Repeat("x", padding))}
	}
	queue.Stamp(items, queue.NewIDs(n))
	return items
}

func (f *raceFixture) publish(n, padding int) {
	f.must(store(f.queue, newItems(n, padding), engine.Published))
}

// waitingIn returns how many items wait in a log, without asking its worker.
func (f *raceFixture) waitingIn(name string) uint64 {
	log, err := f.backend.openedLog(name)
	if err != nil {
		return 0
	}
	waiting, err := queue.Waiting(log)
	f.must(err)
	return waiting.Items
}

func TestAStatusDuringARejectionFindsNoDamage(t *testing.T) {
	t.Parallel()
	f := newRaceFixture(t, openDisk(t))
	var statuses sync.WaitGroup
	f.backend.move = func(w queue.Write) queue.Commit {
		commit := f.backend.crashingBackend.Write(w)
		_, _ = commit.Wait()
		answered := make(chan struct{})
		statuses.Go(func() {
			defer close(answered)
			_, _ = f.queue.Status(t.Context())
		})
		select {
		case <-answered:
		case <-time.After(100 * time.Millisecond): // It may wait for the rejection.
		}
		return commit
	}
	f.configure()
	f.publish(3, 0)
	f.await("a retry", func() bool { // From then on the items are read from storage.
		status, _ := f.queue.Subqueues()[0].Status(t.Context())
		return status.RequestsFailed > 1
	})
	f.answer(batcher.Rejected)
	f.await("the end of the items", func() bool { return f.queue.Counters().Rejected+f.queue.Counters().Damaged == 3 })
	statuses.Wait()
	if c := f.queue.Counters(); c.Damaged != 0 {
		t.Errorf("the counters are %+v", c)
	}
}

// A node that has lost the lease may still complete an append to a deferred log.
func TestALateAppendToADeferredLog(t *testing.T) {
	t.Parallel()
	server := clustertest.Start(t)
	appendLate := func(f *raceFixture, name string) {
		log, err := f.backend.openedLog(name)
		if err == nil {
			_, err = log.Append(queue.Encode(newItems(1, 0))).Wait()
		}
		if err != nil {
			f.t.Error(err)
		}
	}

	t.Run("is not left for the next holder to send", func(t *testing.T) {
		f := newRaceFixture(t, server.NewCluster().Open(t))
		f.answer(batcher.Delivered)
		f.configure()
		f.publish(1, 0)
		f.await("the delivery", func() bool { return f.queue.Counters().Delivered == 1 })
		appendLate(f, "q/deferred-0")
		f.await("the end of the copy", func() bool { return f.waitingIn("q/deferred-0") == 0 })
	})

	t.Run("costs no item if it lands between two parts of a deferral", func(t *testing.T) {
		f := newRaceFixture(t, server.NewCluster().Open(t))
		var once sync.Once
		f.backend.move = func(w queue.Write) (commit queue.Commit) {
			once.Do(func() {
				log, blocks := w.Appends[0].Log, w.Appends[0].Blocks
				commit = log.Append(blocks[:1])
				appendLate(f, "q/deferred-1")
				_, _ = log.Append(blocks[1:]).Wait()
			})
			if commit == nil {
				commit = f.backend.crashingBackend.Write(w)
			}
			return commit
		}
		f.answer(batcher.Blocked)
		f.configure()
		items := newItems(3, 200<<10)
		f.must(store(f.queue, items, engine.Published))
		f.await("the deferral", func() bool { return f.waitingIn("q") == 0 })
		_, err := f.queue.Status(t.Context())
		f.must(err)
		var kept []queue.ID
		for item, err := range f.queue.Subqueues()[0].Items(t.Context()) {
			f.must(err)
			kept = append(kept, item.ID)
		}
		if got, want := fmt.Sprint(kept), fmt.Sprint([]queue.ID{items[0].ID, items[1].ID, items[2].ID}); got != want {
			t.Errorf("the queue has %s, want %s", got, want)
		}
	})
}
