package batcher_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// bench is a Loop between a Source in memory and a scripted Sender. Item n has 10 bytes.
type bench struct {
	*batcher.Loop
	orders batcher.Orders
	began  time.Time

	mu        sync.Mutex
	end       queue.Mark
	waiting   []queue.Item
	delivered []int
	dead      []queue.Item
	diskFull  bool
	sent      []string // each batch as "time:first-last"
}

func loopTest(t *testing.T, tune func(*schema.Queue), answer func(ctx context.Context, batch []int) batcher.Result, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		config := schema.DefaultQueue("q", "http://127.0.0.1/")
		config.MaxItems = 100
		tune(&config)
		b := &bench{began: time.Now()}
		b.Loop = batcher.NewLoop(b, slog.New(slog.DiscardHandler))
		b.orders = batcher.Orders{Policy: batcher.PolicyOf(&config), Sender: batcher.SenderFunc(func(ctx context.Context, items []queue.Item) batcher.Result {
			batch := numbers(items)
			b.mu.Lock()
			b.sent = append(b.sent, fmt.Sprintf("%v:%d-%d", time.Since(b.began), batch[0], batch[len(batch)-1]))
			b.mu.Unlock()
			return answer(ctx, batch)
		})}
		b.Order(b.orders)
		defer b.Close(0)
		test(t, b)
	})
}

func numbers(items []queue.Item) (ns []int) {
	for _, it := range items {
		ns = append(ns, int(it.At.Items))
	}
	return ns
}

// after lets fake time pass and the Loop come to rest.
func (b *bench) after(d time.Duration) {
	b.End() // Its lock orders what the test has read before what a timer now makes the Loop write.
	time.Sleep(d)
	synctest.Wait()
}

func (b *bench) add(n int) {
	b.mu.Lock()
	for range n {
		it := queue.Item{At: b.end, Time: time.Now().UnixNano(), Data: make([]byte, 10)}
		b.waiting, b.end = append(b.waiting, it), it.End()
	}
	b.mu.Unlock()
	b.Wake()
	synctest.Wait()
}

func (b *bench) wantSent(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(b.sent, want) {
		t.Fatalf("sent %v, want %v", b.sent, want)
	}
}

func (*bench) Cache(bool) {}

func (b *bench) End() queue.Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.end
}

func (b *bench) Waiting() queue.Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	return queue.Mark{Items: uint64(len(b.waiting)), Bytes: 10 * uint64(len(b.waiting))}
}

func (b *bench) Peek(dst []queue.Item, from, limit queue.Mark) ([]queue.Item, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	dst = dst[:0]
	for _, it := range b.waiting {
		if it.At.Items >= from.Items && uint64(len(dst)) < max(1, min(limit.Items, limit.Bytes/10)) {
			dst = append(dst, it)
		}
	}
	return dst, nil
}

func (b *bench) settle(items []queue.Item) {
	gone := numbers(items)
	b.waiting = slices.DeleteFunc(b.waiting, func(it queue.Item) bool { return slices.Contains(gone, int(it.At.Items)) })
}

func (b *bench) Delivered(items []queue.Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.delivered = append(b.delivered, numbers(items)...)
	b.settle(items)
}

func (b *bench) Bury(items []queue.Item) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.diskFull {
		return errors.New("no space")
	}
	b.dead = append(b.dead, items...)
	b.settle(items)
	return nil
}

func verdict(v batcher.Verdict) batcher.Result {
	return batcher.Result{Outcome: batcher.Outcome{Verdict: v, Status: 400 + int(v), Reason: "because"}}
}

func always(v batcher.Verdict) func(context.Context, []int) batcher.Result {
	return func(context.Context, []int) batcher.Result { return verdict(v) }
}

func refusing(bad ...int) func(context.Context, []int) batcher.Result {
	return func(_ context.Context, batch []int) batcher.Result {
		if slices.ContainsFunc(batch, func(n int) bool { return slices.Contains(bad, n) }) {
			return verdict(batcher.Invalid)
		}
		return verdict(batcher.Delivered)
	}
}

func defaults(*schema.Queue) {}

func TestLoopTriggers(t *testing.T) {
	loopTest(t, func(q *schema.Queue) {
		q.MinItems, q.MaxItems, q.MaxInterval = 3, 5, time.Minute
	}, always(batcher.Delivered), func(t *testing.T, b *bench) {
		b.add(2)
		b.after(time.Second)
		b.add(4) // Five go; the sixth waits for its own interval, with no new traffic.
		b.after(time.Hour)
		b.add(1)
		b.Flush()
		b.after(0)
		b.wantSent(t, "1s:0-4", "1m1s:5-5", "1h0m1s:6-6")
	})
	loopTest(t, func(q *schema.Queue) { q.MinItems, q.MaxBytes = 100, 30 }, always(batcher.Delivered), func(t *testing.T, b *bench) {
		b.add(4)
		b.after(time.Hour)
		b.orders.Mode = queue.OneByOne
		b.Order(b.orders)
		b.add(1)
		b.wantSent(t, "0s:0-2", "1h0m0s:3-3", "1h0m0s:4-4")
	})
}

func TestLoopGathersOnlyUnderHeavyTraffic(t *testing.T) {
	loopTest(t, defaults, always(batcher.Delivered), func(t *testing.T, b *bench) {
		b.add(1)
		b.add(20)
		b.add(5)
		b.add(20)
		b.after(5 * time.Millisecond)
		b.add(100)
		b.wantSent(t, "0s:0-0", "0s:1-20", "4ms:21-45", "5ms:46-145")
	})
}

func TestLoopRateLimitDelays(t *testing.T) {
	loopTest(t, func(q *schema.Queue) { q.MaxItems, q.RateLimit = 1, 0.5 }, always(batcher.Delivered), func(t *testing.T, b *bench) {
		b.add(3)
		b.after(time.Minute)
		b.wantSent(t, "0s:0-0", "2s:1-1", "4s:2-2")
	})
}

func TestLoopBacksOffWhateverArrives(t *testing.T) {
	loopTest(t, defaults, always(batcher.Retry), func(t *testing.T, b *bench) {
		for range 600 {
			b.add(1)
			b.after(time.Second)
		}
		if n := len(b.sent); n < 20 || n > 40 || len(b.waiting) != 600 || !b.Status().Failing {
			t.Fatalf("%d requests in ten minutes, %d waiting, %+v", n, len(b.waiting), b.Status())
		}
		before := len(b.sent)
		b.Order(b.orders)
		if b.after(0); len(b.sent) != before+1 {
			t.Fatal("new orders did not end the back-off")
		}
	})
}

func TestLoopHonoursRetryAfterUpToAnHour(t *testing.T) {
	waits := []time.Duration{10 * time.Minute, 24 * time.Hour}
	loopTest(t, defaults, func(context.Context, []int) (r batcher.Result) {
		if len(waits) == 0 {
			return verdict(batcher.Delivered)
		}
		r.RetryAfter, waits = waits[0], waits[1:]
		return r
	}, func(t *testing.T, b *bench) {
		b.add(2)
		b.add(1) // A retry is the same batch, so that its id is the same.
		b.after(2 * time.Hour)
		b.wantSent(t, "0s:0-1", "10m0s:0-1", "1h10m0s:0-1", "1h10m0s:2-2")
	})
}

func TestLoopIsolatesInvalidItems(t *testing.T) {
	for seed := range uint64(50) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		bad := rnd.Perm(100)[:1+rnd.IntN(5)]
		slices.Sort(bad)
		loopTest(t, func(q *schema.Queue) { q.MinItems = 100 }, refusing(bad...), func(t *testing.T, b *bench) {
			b.add(100)
			if !slices.Equal(numbers(b.dead), bad) || len(b.delivered) != 100-len(bad) || !slices.IsSorted(b.delivered) || len(b.sent) > 16*len(bad) {
				t.Fatalf("seed %d: bad %v, dead %v, delivered %v in %d requests", seed, bad, numbers(b.dead), b.delivered, len(b.sent))
			}
		})
	}
}

func TestLoopRemembersASizeThatWorks(t *testing.T) {
	loopTest(t, defaults, func(_ context.Context, batch []int) batcher.Result {
		if len(batch) > 30 {
			return verdict(batcher.TooLarge)
		}
		return verdict(batcher.Delivered)
	}, func(t *testing.T, b *bench) {
		b.add(100)
		b.after(time.Minute)
		b.add(50)
		b.wantSent(t, "0s:0-99", "0s:0-49", "0s:0-24", "0s:25-49", "0s:50-74", "0s:75-99", "1m0s:100-124", "1m0s:125-149")
		b.after(10 * time.Minute)
		b.sent = nil
		b.add(30)
		b.wantSent(t, "11m0s:150-179")
	})
}

func TestLoopBrakesWhenEverythingIsRejected(t *testing.T) {
	loopTest(t, defaults, always(batcher.Invalid), func(t *testing.T, b *bench) {
		b.add(1000)
		if len(b.dead) != 100 || !b.Status().Failing {
			t.Fatalf("%d dead letters at once, %+v", len(b.dead), b.Status())
		}
		if b.after(5 * time.Minute); len(b.dead) < 105 || len(b.dead) > 125 {
			t.Fatalf("%d dead letters after five minutes", len(b.dead))
		}
	})
}

func TestLoopResendsOnlyTemporaryFailures(t *testing.T) {
	first := true
	loopTest(t, func(q *schema.Queue) { q.Retry.Max = q.Retry.Min }, func(context.Context, []int) batcher.Result {
		if !first {
			return verdict(batcher.Delivered)
		}
		first = false
		return batcher.Result{Taken: 4, Each: []batcher.Outcome{{Verdict: batcher.Delivered}, {Status: 429}, {Verdict: batcher.Rejected, Status: 400, Reason: "mapping"}, {Status: 429}}}
	}, func(t *testing.T, b *bench) {
		b.add(5)
		b.after(time.Minute)
		b.wantSent(t, "0s:0-4", "250ms:1-3", "250ms:4-4")
		if why := b.dead[0].Meta.Rejection; !slices.Equal(b.delivered, []int{0, 1, 3, 4}) || why.Status != 400 || why.Reason != "mapping" {
			t.Fatalf("delivered %v, rejection %+v", b.delivered, why)
		}
	})
}

func TestLoopHoldsARejectedItem(t *testing.T) {
	loopTest(t, func(q *schema.Queue) { q.OnReject, q.Retry.MaxAge = schema.Hold, time.Minute }, refusing(2), func(t *testing.T, b *bench) {
		b.add(5)
		if b.after(time.Hour); !slices.Equal(b.delivered, []int{0, 1}) || len(b.dead) != 0 || !b.Status().Failing {
			t.Fatalf("delivered %v, dead %v", b.delivered, numbers(b.dead))
		}
	})
}

func TestLoopBuriesWhatIsTooOld(t *testing.T) {
	loopTest(t, func(q *schema.Queue) { q.MaxItems, q.Retry.MaxAge = 2, time.Hour }, always(batcher.Retry), func(t *testing.T, b *bench) {
		b.add(50)
		b.after(59 * time.Minute)
		b.add(1)
		if len(b.dead) != 0 {
			t.Fatal("buried too early")
		}
		if b.after(2 * time.Minute); len(b.dead) != 50 || len(b.waiting) != 1 {
			t.Fatalf("%d dead, %d waiting", len(b.dead), len(b.waiting))
		}
	})
}

func TestLoopGoesPastWhatItCannotBury(t *testing.T) {
	loopTest(t, defaults, refusing(0, 3), func(t *testing.T, b *bench) {
		b.diskFull = true
		b.add(6)
		if b.after(time.Minute); !slices.Equal(b.delivered, []int{1, 2, 4, 5}) || len(b.waiting) != 2 || len(b.sent) > 100 {
			t.Fatalf("delivered %v in %d requests", b.delivered, len(b.sent))
		}
		b.mu.Lock()
		b.diskFull = false
		b.mu.Unlock()
		if b.after(time.Minute); !slices.Equal(numbers(b.dead), []int{0, 3}) {
			t.Fatalf("dead %v", numbers(b.dead))
		}
	})
}

func TestLoopCancelsAHangingBatchAfterTheGrace(t *testing.T) {
	loopTest(t, defaults, func(ctx context.Context, _ []int) batcher.Result {
		<-ctx.Done()
		return verdict(batcher.Retry)
	}, func(t *testing.T, b *bench) {
		b.add(1)
		b.orders.Mode = queue.Stopped
		b.Order(b.orders)
		<-b.Land(5 * time.Second)
		if took := time.Since(b.began); took != 5*time.Second || len(b.waiting) != 1 || b.Status().RequestsFailed != 0 {
			t.Fatalf("landed after %v, %+v", took, b.Status())
		}
		b.after(time.Hour)
		b.wantSent(t, "0s:0-0")
	})
}

func TestBackoffStaysWithinItsBounds(t *testing.T) {
	b := batcher.Backoff{Min: 250 * time.Millisecond, Max: 30 * time.Second}
	for failures := 1; failures < 200; failures++ {
		if wait := b.After(failures); wait < b.Min || wait > b.Max || failures > 8 && wait < b.Max/2 {
			t.Fatal("failure " + strconv.Itoa(failures) + " waits " + wait.String())
		}
	}
}
