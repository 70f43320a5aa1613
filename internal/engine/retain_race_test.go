package engine_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// beforeCursorOf runs do the next time that a log's cursor is read. do may read it too.
func (f *raceFixture) beforeCursorOf(name string, do func()) {
	log, err := f.backend.openedLog(name)
	f.must(err)
	f.backend.mu.Lock()
	defer f.backend.mu.Unlock()
	f.backend.beforeCursor = func(read queue.Log) {
		f.backend.mu.Lock()
		isFirst := read == log && f.backend.beforeCursor != nil
		if isFirst {
			f.backend.beforeCursor = nil
		}
		f.backend.mu.Unlock()
		if isFirst {
			do()
		}
	}
}

func TestItemsThatAreRetainedDuringADropGiveWayFirst(t *testing.T) {
	t.Parallel()
	f := newRaceFixture(t, openDisk(t))
	f.config.MaxSize, f.config.WhenFull, f.config.Retain = 256<<10, schema.DropOldest, time.Hour
	f.answer(batcher.Delivered)
	f.configure()
	f.publish(1, 0)
	f.await("the delivery", func() bool { return f.queue.Counters().Delivered == 1 })
	f.must(f.queue.Subqueues()[0].Stop(t.Context()))
	retained, err := f.backend.openedLog("q/retained")
	f.must(err)

	f.beforeCursorOf("q", func() { // The drop is looking for the oldest item.
		_, err := retained.Append(queue.Encode(noisyItems(128))).Wait()
		f.must(err)
	})
	for f.queue.Counters().Dropped == 0 {
		f.must(store(f.queue, noisyItems(4), engine.Published))
	}
	if kept := f.waitingIn("q/retained"); kept > 0 {
		t.Errorf("%d waiting items were dropped, and %d retained ones kept", f.queue.Counters().Dropped, kept)
	}
}

func TestAPathDoesNotChangeWhileTheLastItemIsRetained(t *testing.T) {
	t.Parallel()
	path := t.TempDir()
	f := newRaceFixture(t, openDisk(t))
	f.config.Concurrency, f.config.Retain = 2, time.Hour
	f.configure()
	f.publish(2, 0)
	f.must(f.queue.Subqueues()[0].Stop(t.Context()))
	_, err := f.queue.Subqueues()[0].Clear(t.Context())
	f.must(err)

	retaining, proceed := make(chan struct{}), make(chan struct{})
	letRetain := sync.OnceFunc(func() { close(proceed) })
	defer letRetain()
	f.backend.mu.Lock()
	f.backend.beforeAppend = func() {
		close(retaining)
		<-proceed
	}
	f.backend.mu.Unlock()
	f.answer(batcher.Delivered)
	<-retaining
	f.beforeCursorOf("q.2", func() {
		letRetain()
		f.await("the delivery", func() bool { return f.waitingIn("q.2") == 0 })
	})

	f.config.Path = path
	err = apply(f.engine, engine.Change{Put: []engine.Spec{specOf(f.config, nil)}})
	if !fault.Is(err, fault.Conflict) {
		t.Errorf("with an item retained under the old path, the change gave %v", err)
	}
}

func TestAnItemIsRetainedOnceIfItsNeighbourCannotBeDeferred(t *testing.T) {
	t.Parallel()
	f := newRaceFixture(t, openDisk(t))
	f.config.Retain = time.Hour
	f.backend.move = func(queue.Write) queue.Commit { return crashedCommit{} }
	f.send = func(_ context.Context, items []queue.Item) batcher.Result {
		each := []batcher.Outcome{{Verdict: batcher.Failed}, {Verdict: batcher.Delivered}}
		return batcher.Result{Outcome: each[0], Each: each[:len(items)]}
	}
	f.configure()
	f.publish(2, 0)
	f.await("the delivery", func() bool { return f.queue.Counters().Delivered == 1 })
	if waiting, retained := f.waitingIn("q"), f.waitingIn("q/retained"); waiting != 1 || retained != 1 {
		t.Errorf("%d items wait and %d are retained, want one of each", waiting, retained)
	}
}
