package batcher_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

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
	}, always(batcher.Delivered), func(t *testing.T, b *harness) {
		b.add(2)
		b.after(time.Second)
		b.add(4) // Five go; the sixth waits for its own interval, with no new traffic.
		b.after(time.Hour)
		b.add(1)
		b.Flush()
		b.after(0)
		b.wantSent(t, "1s:0-4", "1m1s:5-5", "1h0m1s:6-6")
	})
	loopTest(t, func(q *schema.Queue) { q.MinItems, q.MaxBytes = 100, 30 }, always(batcher.Delivered), func(t *testing.T, b *harness) {
		b.add(4)
		b.after(time.Hour)
		b.settings.Mode = queue.OneByOne
		b.Configure(b.settings)
		b.add(1)
		b.wantSent(t, "0s:0-2", "1h0m0s:3-3", "1h0m0s:4-4")
	})
}

func TestLoopGathersOnlyUnderHeavyTraffic(t *testing.T) {
	loopTest(t, defaults, always(batcher.Delivered), func(t *testing.T, b *harness) {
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
	loopTest(t, func(q *schema.Queue) { q.MaxItems, q.RateLimit = 1, 0.5 }, always(batcher.Delivered), func(t *testing.T, b *harness) {
		b.add(3)
		b.after(time.Minute)
		b.wantSent(t, "0s:0-0", "2s:1-1", "4s:2-2")
	})
}

func TestLoopBacksOffWhateverArrives(t *testing.T) {
	loopTest(t, defaults, always(batcher.Retry), func(t *testing.T, b *harness) {
		for range 600 {
			b.add(1)
			b.after(time.Second)
		}
		if n := len(b.sent); n < 20 || n > 40 || b.waiting() != 600 || !b.Status().Failing {
			t.Fatalf("%d requests in ten minutes, %d waiting, %+v", n, b.waiting(), b.Status())
		}
		before := len(b.sent)
		b.Configure(b.settings)
		b.after(0)
		if len(b.sent) != before+1 {
			t.Fatal("new settings did not end the back-off")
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
	}, func(t *testing.T, b *harness) {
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
		loopTest(t, func(q *schema.Queue) { q.MinItems = 100 }, refusing(bad...), func(t *testing.T, b *harness) {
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
	}, func(t *testing.T, b *harness) {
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
	loopTest(t, defaults, always(batcher.Invalid), func(t *testing.T, b *harness) {
		b.add(1000)
		if len(b.dead) != 100 || !b.Status().Failing {
			t.Fatalf("%d dead letters at once, %+v", len(b.dead), b.Status())
		}
		b.after(2 * time.Second)
		if len(b.dead) != 200 {
			t.Fatalf("%d dead letters after two seconds, want 50 more each second", len(b.dead))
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
	}, func(t *testing.T, b *harness) {
		b.add(5)
		b.after(time.Minute)
		b.wantSent(t, "0s:0-4", "250ms:1-3", "250ms:4-4")
		if why := b.dead[0].Meta.Rejection; !slices.Equal(b.delivered, []int{0, 1, 3, 4}) || why.Status != 400 || why.Reason != "mapping" {
			t.Fatalf("delivered %v, rejection %+v", b.delivered, why)
		}
	})
}

func TestLoopHoldsARejectedItem(t *testing.T) {
	loopTest(t, func(q *schema.Queue) { q.OnReject, q.Retry.MaxAge = schema.Hold, time.Minute }, refusing(2), func(t *testing.T, b *harness) {
		b.add(5)
		b.after(time.Hour)
		if !slices.Equal(b.delivered, []int{0, 1}) || len(b.dead) != 0 || !b.Status().Failing {
			t.Fatalf("delivered %v, dead %v", b.delivered, numbers(b.dead))
		}
	})
}

func TestLoopGivesUpWhatIsTooOld(t *testing.T) {
	loopTest(t, func(q *schema.Queue) { q.MaxItems, q.Retry.MaxAge = 2, time.Hour }, always(batcher.Retry), func(t *testing.T, b *harness) {
		b.add(50)
		b.after(59 * time.Minute)
		b.add(1)
		if len(b.dead) != 0 {
			t.Fatal("given up too early")
		}
		b.after(2 * time.Minute)
		if len(b.dead) != 50 || b.waiting() != 1 {
			t.Fatalf("%d dead, %d waiting", len(b.dead), b.waiting())
		}
	})
}

func TestLoopGoesPastDeadLettersThatCannotBeStored(t *testing.T) {
	loopTest(t, defaults, refusing(0, 3), func(t *testing.T, b *harness) {
		b.diskFull = true
		b.add(6)
		b.after(time.Minute)
		if !slices.Equal(b.delivered, []int{1, 2, 4, 5}) || b.waiting() != 2 || len(b.sent) > 100 {
			t.Fatalf("delivered %v in %d requests", b.delivered, len(b.sent))
		}
		b.mu.Lock()
		b.diskFull = false
		b.mu.Unlock()
		b.after(time.Minute)
		if !slices.Equal(numbers(b.dead), []int{0, 3}) {
			t.Fatalf("dead %v", numbers(b.dead))
		}
	})
}

func TestLoopCancelsAHangingBatchAfterTheGrace(t *testing.T) {
	loopTest(t, defaults, func(ctx context.Context, _ []int) batcher.Result {
		<-ctx.Done()
		return verdict(batcher.Retry)
	}, func(t *testing.T, b *harness) {
		b.add(1)
		b.settings.Mode = queue.Stopped
		b.Configure(b.settings)
		<-b.CancelAfter(5 * time.Second)
		if took := time.Since(b.began); took != 5*time.Second || b.waiting() != 1 || b.Status().RequestsFailed != 0 {
			t.Fatalf("ended after %v, %+v", took, b.Status())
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
