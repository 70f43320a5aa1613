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
	}, always(batcher.Delivered), func(t *testing.T, h *harness) {
		h.add(2)
		h.after(time.Second)
		h.add(4) // Five go; the sixth waits for its own interval, with no new traffic.
		h.after(time.Hour)
		h.add(1)
		h.Flush()
		h.after(0)
		h.wantSent(t, "1s:0-4", "1m1s:5-5", "1h0m1s:6-6")
	})
	bySize := func(q *schema.Queue) { q.MinItems, q.MaxBytes = 100, 30 }
	loopTest(t, bySize, always(batcher.Delivered), func(t *testing.T, h *harness) {
		h.add(4)
		h.after(time.Hour)
		h.settings.Mode = queue.OneByOne
		h.Configure(h.settings)
		h.add(1)
		h.wantSent(t, "0s:0-2", "1h0m0s:3-3", "1h0m0s:4-4")
	})
}

func TestLoopGathersOnlyUnderHeavyTraffic(t *testing.T) {
	loopTest(t, defaults, always(batcher.Delivered), func(t *testing.T, h *harness) {
		h.add(1)
		h.add(20)
		h.add(5)
		h.add(20)
		h.after(5 * time.Millisecond)
		h.add(100)
		h.wantSent(t, "0s:0-0", "0s:1-20", "4ms:21-45", "5ms:46-145")
	})
}

func TestLoopRateLimitDelays(t *testing.T) {
	tune := func(q *schema.Queue) { q.MaxItems, q.RateLimit = 1, 0.5 }
	loopTest(t, tune, always(batcher.Delivered), func(t *testing.T, h *harness) {
		h.add(3)
		h.after(time.Minute)
		h.wantSent(t, "0s:0-0", "2s:1-1", "4s:2-2")
	})
}

func TestLoopBacksOffWhateverArrives(t *testing.T) {
	loopTest(t, defaults, always(batcher.Retry), func(t *testing.T, h *harness) {
		for range 600 {
			h.add(1)
			h.after(time.Second)
		}
		if n := len(h.sent); n < 20 || n > 40 || h.waiting() != 600 || !h.Status().Failing {
			t.Fatalf("%d requests in ten minutes, %d waiting, %+v", n, h.waiting(), h.Status())
		}
		before := len(h.sent)
		h.Configure(h.settings)
		h.after(0)
		if len(h.sent) != before+1 {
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
	}, func(t *testing.T, h *harness) {
		h.add(2)
		h.add(1) // A retry is the same batch, so that its id is the same.
		h.after(2 * time.Hour)
		h.wantSent(t, "0s:0-1", "10m0s:0-1", "1h10m0s:0-1", "1h10m0s:2-2")
	})
}

func TestLoopIsolatesInvalidItems(t *testing.T) {
	for seed := range uint64(50) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		bad := rnd.Perm(100)[:1+rnd.IntN(5)]
		slices.Sort(bad)
		loopTest(t, func(q *schema.Queue) { q.MinItems = 100 }, refusing(bad...), func(t *testing.T, h *harness) {
			h.add(100)
			restInOrder := len(h.delivered) == 100-len(bad) && slices.IsSorted(h.delivered)
			if !slices.Equal(numbers(h.dead), bad) || !restInOrder || len(h.sent) > 16*len(bad) {
				t.Fatalf("seed %d: bad %v, dead %v, delivered %v in %d requests",
					seed, bad, numbers(h.dead), h.delivered, len(h.sent))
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
	}, func(t *testing.T, h *harness) {
		h.add(100)
		h.after(time.Minute)
		h.add(50)
		h.wantSent(t, "0s:0-99", "0s:0-49", "0s:0-24", "0s:25-49", "0s:50-74", "0s:75-99", "1m0s:100-124", "1m0s:125-149")
		h.after(10 * time.Minute)
		h.sent = nil
		h.add(30)
		h.wantSent(t, "11m0s:150-179")
	})
}

func TestLoopBrakesWhenEverythingIsRejected(t *testing.T) {
	loopTest(t, defaults, always(batcher.Invalid), func(t *testing.T, h *harness) {
		h.add(1000)
		if len(h.dead) != 100 || !h.Status().Failing {
			t.Fatalf("%d dead letters at once, %+v", len(h.dead), h.Status())
		}
		h.after(2 * time.Second)
		if len(h.dead) != 200 {
			t.Fatalf("%d dead letters after two seconds, want 50 more each second", len(h.dead))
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
		return batcher.Result{Taken: 4, Each: []batcher.Outcome{
			accepted, throttled, {Verdict: batcher.Rejected, Status: 400, Reason: "mapping"}, throttled,
		}}
	}, func(t *testing.T, h *harness) {
		h.add(5)
		h.after(time.Minute)
		h.wantSent(t, "0s:0-4", "250ms:1-3", "250ms:4-4")
		why := h.dead[0].Meta.Rejection
		if !slices.Equal(h.delivered, []int{0, 1, 3, 4}) || why.Status != 400 || why.Reason != "mapping" {
			t.Fatalf("delivered %v, rejection %+v", h.delivered, why)
		}
	})
}

func TestLoopHoldsARejectedItem(t *testing.T) {
	tune := func(q *schema.Queue) { q.OnReject, q.Retry.MaxAge = schema.Hold, time.Minute }
	loopTest(t, tune, refusing(2), func(t *testing.T, h *harness) {
		h.add(5)
		h.after(time.Hour)
		if !slices.Equal(h.delivered, []int{0, 1}) || len(h.dead) != 0 || !h.Status().Failing {
			t.Fatalf("delivered %v, dead %v", h.delivered, numbers(h.dead))
		}
	})
}

func TestLoopGivesUpWhatIsTooOld(t *testing.T) {
	tune := func(q *schema.Queue) { q.MaxItems, q.Retry.MaxAge = 2, time.Hour }
	loopTest(t, tune, always(batcher.Retry), func(t *testing.T, h *harness) {
		h.add(50)
		h.after(59 * time.Minute)
		h.add(1)
		if len(h.dead) != 0 {
			t.Fatal("given up too early")
		}
		h.after(2 * time.Minute)
		if len(h.dead) != 50 || h.waiting() != 1 {
			t.Fatalf("%d dead, %d waiting", len(h.dead), h.waiting())
		}
	})
}

func TestLoopGoesPastDeadLettersThatCannotBeStored(t *testing.T) {
	loopTest(t, defaults, refusing(0, 3), func(t *testing.T, h *harness) {
		h.diskFull = true
		h.add(6)
		h.after(time.Minute)
		if !slices.Equal(h.delivered, []int{1, 2, 4, 5}) || h.waiting() != 2 || len(h.sent) > 100 {
			t.Fatalf("delivered %v in %d requests", h.delivered, len(h.sent))
		}
		h.change(func() { h.diskFull = false })
		h.after(time.Minute)
		if !slices.Equal(numbers(h.dead), []int{0, 3}) {
			t.Fatalf("dead %v", numbers(h.dead))
		}
	})
}

func TestLoopCancelsAHangingBatchAfterTheGrace(t *testing.T) {
	loopTest(t, defaults, func(ctx context.Context, _ []int) batcher.Result {
		<-ctx.Done()
		return verdict(batcher.Retry)
	}, func(t *testing.T, h *harness) {
		h.add(1)
		h.settings.Mode = queue.Stopped
		h.Configure(h.settings)
		<-h.CancelAfter(5 * time.Second)
		if took := time.Since(h.began); took != 5*time.Second || h.waiting() != 1 || h.Status().RequestsFailed != 0 {
			t.Fatalf("ended after %v, %+v", took, h.Status())
		}
		h.after(time.Hour)
		h.wantSent(t, "0s:0-0")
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
