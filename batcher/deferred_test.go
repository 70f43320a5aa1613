package batcher_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

var (
	accepted  = batcher.Outcome{Verdict: batcher.Delivered}
	ownFault  = batcher.Outcome{Verdict: batcher.Failed, Status: 500, Reason: "pipeline"}
	throttled = batcher.Outcome{Status: 429, Reason: "busy"}
)

func blocked(index any) batcher.Outcome {
	return batcher.Outcome{Verdict: batcher.Blocked, Status: 403, Reason: "read-only", Group: fmt.Sprint(index)}
}

// itemByItem answers as a bulk API does.
func itemByItem(judge func(n int) batcher.Outcome) answerFunc {
	return func(_ context.Context, batch []int) batcher.Result {
		r := batcher.Result{Outcome: accepted}
		for _, n := range batch {
			r.Each = append(r.Each, judge(n))
			if r.Verdict == batcher.Delivered {
				r.Outcome = r.Each[len(r.Each)-1]
			}
		}
		return r
	}
}

// failing fails each whole batch that holds a bad item.
func failing(bad ...int) answerFunc {
	return func(_ context.Context, batch []int) batcher.Result {
		if slices.ContainsFunc(batch, func(n int) bool { return slices.Contains(bad, n) }) {
			return batcher.Result{Outcome: ownFault}
		}
		return batcher.Result{Outcome: accepted}
	}
}

func bulk(q *schema.Queue) { q.Format = schema.Elasticsearch }

func unordered(q *schema.Queue) { q.Ordered = new(false) }

func wantReason(t *testing.T, item queue.Item, status int, reason string) {
	t.Helper()
	why := item.Meta.Rejection
	if why.Status != status || !strings.Contains(why.Reason, reason) || item.Meta.Deferral != nil {
		t.Fatalf("item %d has %+v, want status %d and %q", item.ID.N, why, status, reason)
	}
}

func TestAnItemThatFailsWhileOthersSucceedIsGivenUpAtItsFifthTry(t *testing.T) {
	tries := 0
	loopTest(t, bulk, itemByItem(func(n int) batcher.Outcome {
		if n == 0 {
			tries++
			return ownFault
		}
		return accepted
	}), func(t *testing.T, h *harness) {
		h.add(3)
		h.want(t, []int{1, 2}, nil)
		h.after(time.Minute)
		h.want(t, []int{1, 2}, []int{0})
		wantReason(t, h.dead[0], 500, "pipeline")
		if tries != 5 {
			t.Fatalf("it was tried %d times", tries)
		}
	})
}

func TestItemsThatAllFailAreKept(t *testing.T) {
	outcome := accepted
	loopTest(t, bulk, itemByItem(func(int) batcher.Outcome { return outcome }), func(t *testing.T, h *harness) {
		h.add(1)
		h.after(time.Second)
		h.change(func() { outcome = ownFault })
		h.add(1000)
		h.after(time.Hour)
		if len(h.dead) != 0 || len(h.sent) > 700 {
			t.Fatalf("%d dead letters after %d requests", len(h.dead), len(h.sent))
		}
		h.change(func() { outcome = accepted })
		h.after(2 * time.Minute)
		if len(h.delivered) != 1001 {
			t.Fatalf("%d were delivered", len(h.delivered))
		}
	})
}

func TestAnOutageDefersNothingAndCountsNoAttempt(t *testing.T) {
	tune := func(q *schema.Queue) { q.Ordered, q.Retry.MaxAttempts = new(false), 1 }
	overloaded := itemByItem(func(int) batcher.Outcome { return throttled })
	for _, answer := range []answerFunc{always(batcher.Retry), always(batcher.Gone), overloaded} {
		loopTest(t, tune, answer, func(t *testing.T, h *harness) {
			h.add(1)
			h.add(10)
			h.after(time.Hour)
			if h.deferred() != 0 || h.waiting() != 11 || h.gone {
				t.Fatalf("%d are deferred, and %d wait", h.deferred(), h.waiting())
			}
		})
	}
}

func TestBlockedItemsCostOneRequestForEachBackoff(t *testing.T) {
	isBlocked := map[int]bool{0: true, 1: true}
	loopTest(t, bulk, itemByItem(func(n int) batcher.Outcome {
		if isBlocked[n%10] {
			return blocked(n % 10)
		}
		return accepted
	}), func(t *testing.T, h *harness) {
		h.add(10000)
		h.sent, h.moves = nil, 0
		h.after(10 * time.Minute)
		if len(h.delivered) != 8000 || h.deferred() != 2000 || len(h.sent) > 35 || h.moves > 0 {
			t.Fatalf("%d delivered and %d deferred, with %d requests and %d writes",
				len(h.delivered), h.deferred(), len(h.sent), h.moves)
		}
		h.restart()
		h.change(func() { isBlocked[1] = false })
		h.after(time.Minute)
		if len(h.delivered) != 9000 || len(h.dead) != 0 {
			t.Fatalf("%d are delivered once one index is mended", len(h.delivered))
		}
	})
}

func TestAMendedIndexIsFoundBehindOthers(t *testing.T) {
	for _, indices := range []int{2, 300} {
		mended := false
		loopTest(t, bulk, itemByItem(func(n int) batcher.Outcome {
			switch {
			case n < 9000:
				return blocked(n % (indices - 1))
			case !mended:
				return blocked("last")
			}
			return accepted
		}), func(t *testing.T, h *harness) {
			h.add(9002)
			h.after(time.Minute)
			h.change(func() { mended = true })
			h.after(3 * time.Minute)
			slices.Sort(h.delivered)
			h.want(t, []int{9000, 9001}, nil)
		})
	}
}

func TestItemsWaitBehindADeferredOneOfTheirKey(t *testing.T) {
	mended := false
	loopTest(t, bulk, itemByItem(func(n int) batcher.Outcome {
		if n == 0 && !mended {
			return blocked("a")
		}
		return accepted
	}), func(t *testing.T, h *harness) {
		h.useKeys(func(n int) int { return n % 2 })
		h.add(1)
		h.add(3)
		h.restart()
		h.add(2)
		h.after(time.Hour)
		h.want(t, []int{1, 3, 5}, nil)
		h.change(func() { mended = true })
		h.after(time.Minute)
		h.add(1)
		h.want(t, []int{1, 3, 5, 0, 2, 4, 6}, nil)
	})
}

func TestKeysThatTheFilterMistakesAreStillDelivered(t *testing.T) {
	const deferred, healthy = 50_000, 20_000
	tune := func(q *schema.Queue) { q.Format, q.Concurrency, q.MaxItems = schema.Elasticsearch, 64, 5000 }
	outcome := blocked("a")
	loopTest(t, tune, itemByItem(func(n int) batcher.Outcome {
		if n < deferred {
			return outcome
		}
		return accepted
	}), func(t *testing.T, h *harness) {
		h.useKeys(func(n int) int { return n })
		h.add(deferred + healthy)
		if h.moves == deferred {
			t.Fatal("the filter made no mistake, so this shows nothing")
		}
		for i := 0; i < 10 && len(h.delivered) < healthy; i++ {
			h.after(30 * time.Second)
		}
		if len(h.delivered) != healthy {
			t.Fatalf("%d of %d were delivered", len(h.delivered), healthy)
		}
	})
}

func TestADeferredItemDoesNotPinTheStorageOfLaterOnes(t *testing.T) {
	mended := false
	loopTest(t, bulk, itemByItem(func(n int) batcher.Outcome {
		if n == 0 || !mended {
			return blocked(min(n, 1))
		}
		return accepted
	}), func(t *testing.T, h *harness) {
		h.addWith(20, queue.Item{Data: make([]byte, 1<<20)})
		h.change(func() { mended = true })
		h.after(time.Minute)
		if left := h.logs[batcher.BlockedLog].items; len(left) != 1 || left[0].At.Items < 20 {
			t.Fatalf("%d are left, from place %d", len(left), left[0].At.Items)
		}
	})
}

func TestWithNoRoomAnItemWaitsInPlace(t *testing.T) {
	loopTest(t, unordered, failing(1), func(t *testing.T, h *harness) {
		h.diskFull = true
		h.add(3)
		h.after(time.Minute)
		h.want(t, []int{0}, nil)
		if s := h.Status(); !s.Failing || !strings.Contains(s.LastFailure.Reason, "no space") {
			t.Fatalf("%+v", s)
		}
		h.change(func() { h.diskFull = false })
		h.after(time.Minute)
		h.want(t, []int{0, 2}, nil)
	})
}

func TestAnOrderedQueueHalvesUntilTheItemStandsAlone(t *testing.T) {
	loopTest(t, defaults, failing(5), func(t *testing.T, h *harness) {
		if _, err := h.Skip(0); !errors.Is(err, batcher.ErrEmpty) {
			t.Fatal(err)
		}
		h.add(8)
		if _, err := h.Skip(0); !errors.Is(err, batcher.ErrNotFailed) {
			t.Fatalf("skipping an item for its batch's failure gave %v", err)
		}
		h.after(time.Minute)
		h.want(t, []int{0, 1, 2, 3, 4}, nil)
		if head, err := h.Head(); err != nil || head.Item.ID.N != 5 || head.OwnFailures < 5 {
			t.Fatalf("the head is %+v, %v", head, err)
		}
		if _, err := h.Skip(0); err != nil {
			t.Fatal(err)
		}
		h.after(0)
		h.want(t, []int{0, 1, 2, 3, 4, 6, 7}, []int{5})
		wantReason(t, h.dead[0], 500, "skipped")
	})
}

func TestMaxAttemptsCountsAnItemsOwnFailures(t *testing.T) {
	for _, ordered := range []bool{true, false} {
		tune := func(q *schema.Queue) { q.Ordered, q.Retry.MaxAttempts = &ordered, 3 }
		loopTest(t, tune, failing(1, 2), func(t *testing.T, h *harness) {
			h.add(4)
			h.after(time.Minute)
			h.want(t, []int{0, 3}, []int{1, 2})
			wantReason(t, h.dead[0], 500, "max_attempts")
			alone := slices.DeleteFunc(h.sent, func(batch string) bool { return !strings.HasSuffix(batch, ":1-1") })
			if len(alone) != 3 {
				t.Fatalf("it was sent alone %d times", len(alone))
			}
		})
	}
}

func TestMaxAgePinsNoFailureOnAnotherItem(t *testing.T) {
	for _, maxItems := range []int{1, 100} {
		for _, v := range []batcher.Verdict{batcher.Failed, batcher.Retry} {
			tune := func(q *schema.Queue) { q.MaxItems, q.Retry.MaxAge = maxItems, 5*time.Second }
			loopTest(t, tune, func(_ context.Context, batch []int) batcher.Result {
				if batch[0] == 0 {
					return verdict(v)
				}
				return verdict(batcher.Delivered)
			}, func(t *testing.T, h *harness) {
				h.add(3)
				h.after(time.Minute)
				h.want(t, []int{1, 2}, []int{0})
			})
		}
	}
}

func TestExpiredItemsBehindTwoFailuresWereNeverSent(t *testing.T) {
	tune := func(q *schema.Queue) { q.MaxItems, q.Retry.MaxAge = 1, 5*time.Second }
	loopTest(t, tune, always(batcher.Retry), func(t *testing.T, h *harness) {
		h.add(4)
		h.after(time.Minute)
		h.want(t, nil, []int{0, 1, 2, 3})
		wantReason(t, h.dead[1], 400, "because")
		wantReason(t, h.dead[2], 0, "expired, never sent")

		replayed := &queue.Meta{Queued: time.Now().UnixNano()}
		h.addWith(1, queue.Item{Time: h.began.UnixNano(), Meta: replayed})
		h.after(4 * time.Second)
		if h.waiting() != 1 {
			t.Fatal("a replay did not start the age afresh")
		}
	})
}

func TestMaxAgeGivesUpBlockedItems(t *testing.T) {
	tune := func(q *schema.Queue) { q.Format, q.Retry.MaxAge = schema.Elasticsearch, time.Hour }
	loopTest(t, tune, itemByItem(func(int) batcher.Outcome { return blocked("a") }), func(t *testing.T, h *harness) {
		h.add(500)
		h.after(59 * time.Minute)
		h.add(1)
		h.after(2 * time.Minute)
		if len(h.dead) != 500 || h.deferred() != 1 {
			t.Fatalf("%d dead letters, and %d deferred", len(h.dead), h.deferred())
		}
		wantReason(t, h.dead[499], 403, "read-only")
	})
}

func TestGoneStopsASubscription(t *testing.T) {
	loopTest(t, func(q *schema.Queue) { q.Subscription = true }, always(batcher.Gone), func(t *testing.T, h *harness) {
		h.add(2)
		h.after(time.Hour)
		if !h.gone || len(h.sent) != 1 || h.waiting() != 2 {
			t.Fatalf("%d requests, and %d items wait", len(h.sent), h.waiting())
		}
	})
}

// TestEveryItemEndsRightAndEachKeyStaysInOrder draws failures of every kind, a full disk and restarts.
func TestEveryItemEndsRightAndEachKeyStaysInOrder(t *testing.T) {
	const keys = 12
	for seed := range uint64(testkit.Size(50, 2000)) {
		random := rand.New(rand.NewPCG(seed, 0))
		itemwise, maxItems := random.IntN(2) == 0, 1+random.IntN(12)
		var failsFor, rejected []int // by item; failsFor counts down, or is negative for ever
		blockedIndex, down := -1, false
		judge := func(n int) batcher.Outcome {
			switch {
			case itemwise && n%keys%3 == blockedIndex:
				return blocked(blockedIndex)
			case slices.Contains(rejected, n):
				return batcher.Outcome{Verdict: batcher.Rejected}
			case failsFor[n] != 0:
				failsFor[n]--
				return []batcher.Outcome{ownFault, throttled}[max(0, failsFor[n])%2]
			}
			return accepted
		}
		answer := func(ctx context.Context, batch []int) batcher.Result {
			if down {
				return verdict(batcher.Retry)
			}
			batch = batch[:min(len(batch), keys)]
			if itemwise { // A bulk request has each key once.
				for i := range batch {
					if slices.ContainsFunc(batch[:i], func(n int) bool { return n%keys == batch[i]%keys }) {
						batch = batch[:i]
						break
					}
				}
			}
			r := itemByItem(judge)(ctx, batch)
			r.Taken = len(batch)
			if !itemwise {
				r.Each = nil
				if r.Verdict == batcher.Rejected {
					r.Verdict = batcher.Invalid
				}
			}
			return r
		}
		tune := func(q *schema.Queue) { q.Ordered, q.MaxItems = new(false), maxItems }
		loopTest(t, tune, answer, func(t *testing.T, h *harness) {
			h.useKeys(func(n int) int { return n % keys })
			for n := range 120 {
				failsFor = append(failsFor, []int{0, 0, 0, 0, 1, 3}[random.IntN(6)])
				if draw := random.IntN(60); draw == 0 {
					failsFor[n] = -1
				} else if draw < 3 {
					rejected = append(rejected, n)
				}
			}
			for range 20 {
				h.change(func() {
					blockedIndex, down, h.diskFull = random.IntN(5), random.IntN(6) == 0, random.IntN(6) == 0
				})
				h.add(6)
				h.after(time.Duration(random.IntN(3000)) * time.Millisecond)
				if random.IntN(5) == 0 {
					h.restart()
				}
			}
			h.change(func() { blockedIndex, down, h.diskFull = -1, false, false })
			h.after(time.Hour)

			for key := range keys {
				var want []int
				for n := key; n < 120 && failsFor[n] >= 0; n += keys {
					if !slices.Contains(rejected, n) {
						want = append(want, n)
					}
				}
				got := slices.DeleteFunc(slices.Clone(h.delivered), func(n int) bool { return n%keys != key })
				if !slices.Equal(got, want) {
					t.Fatalf("seed %d: key %d got %v, want %v", seed, key, got, want)
				}
			}
			if len(h.delivered)+len(h.dead)+h.deferred() != 120 {
				t.Fatalf("seed %d: %d delivered, %d dead and %d deferred", seed, len(h.delivered), len(h.dead), h.deferred())
			}
		})
	}
}

func TestTheStatusSaysWhatHoldsUpADeferredItemNow(t *testing.T) {
	outcome := blocked(1)
	loopTest(t, bulk, itemByItem(func(int) batcher.Outcome { return outcome }), func(t *testing.T, h *harness) {
		h.add(1)
		h.change(func() { outcome = throttled })
		h.after(time.Minute)
		if got := h.Status().LastDeferral; got != throttled {
			t.Fatalf("the status says %+v", got)
		}
	})
}
