package engine_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// noisyItems returns items of 1 KiB that do not compress.
func noisyItems(n int) []queue.Item {
	items := newItems(n, 0)
	for i := range items {
		items[i].Kind, items[i].Data = queue.Raw, make([]byte, 1<<10)
		_, _ = rand.Read(items[i].Data)
	}
	return items
}

func TestAFewDeferredItemsDoNotKeepASmallQueueFull(t *testing.T) {
	t.Parallel()
	f := newRaceFixture(t, openDisk(t))
	f.config.MaxSize = 1 << 20
	var mended atomic.Bool
	f.send = func(_ context.Context, items []queue.Item) batcher.Result {
		each := make([]batcher.Outcome, len(items))
		for i, item := range items {
			each[i] = batcher.Outcome{Verdict: batcher.Blocked, Group: fmt.Sprint(item.Kind)}
			if item.Kind == queue.Raw && mended.Load() {
				each[i].Verdict = batcher.Delivered
			}
		}
		return batcher.Result{Outcome: each[0], Each: each}
	}
	f.configure()
	for range 16 {
		f.must(store(f.queue, append(newItems(1, 0), noisyItems(45)...), engine.Published))
		f.await("the deferral", func() bool { return f.waitingIn("q") == 0 })
	}
	mended.Store(true)
	f.await("room", func() bool {
		status, err := f.queue.Status(t.Context())
		return err == nil && waitingItems(&status) == 16 && status.DiskBytes < 256<<10
	})
}

func TestAnItemThatIsDroppedInFlightIsNotDeferred(t *testing.T) {
	t.Parallel()
	f := newRaceFixture(t, openDisk(t))
	f.config.MaxSize, f.config.WhenFull = 256<<10, schema.DropOldest
	sending, dropped := make(chan struct{}), make(chan struct{})
	began := sync.OnceFunc(func() { close(sending) })
	f.send = func(context.Context, []queue.Item) batcher.Result {
		began()
		<-dropped
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Blocked, Group: "g"}}
	}
	f.configure()
	f.must(store(f.queue, noisyItems(40), engine.Published))
	<-sending
	for f.queue.Counters().Dropped == 0 {
		f.must(store(f.queue, noisyItems(10), engine.Published))
	}
	close(dropped)
	f.await("the deferral", func() bool { return f.waitingIn("q") == 0 })
	status, err := f.queue.Status(t.Context())
	f.must(err)
	if c := status.Counters; c.Published != waitingItems(&status)+c.Dropped {
		t.Errorf("%d items wait, but the counters are %+v", waitingItems(&status), c)
	}
}
