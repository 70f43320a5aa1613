package batcher_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/schema"
)

// documents is a bulk API in which each item replaces the document that its key names.
type documents struct {
	keyOf   func(n int) int
	judge   func(n int) batcher.Outcome
	current map[int]int // the item that each document came from
}

func newDocuments(keyOf func(n int) int, judge func(n int) batcher.Outcome) *documents {
	return &documents{keyOf: keyOf, judge: judge, current: map[int]int{}}
}

func (d *documents) answer(ctx context.Context, batch []int) batcher.Result {
	rejected, waiting := map[int]bool{}, map[int]bool{}
	return itemByItem(func(n int) batcher.Outcome {
		key := d.keyOf(n)
		if waiting[key] {
			return batcher.Outcome{Verdict: batcher.NotTried}
		}
		outcome := d.judge(n)
		switch outcome.Verdict {
		case batcher.Delivered:
			d.current[key] = n
			outcome.FollowsRejected = rejected[key]
		case batcher.Rejected:
			rejected[key] = true
		default:
			waiting[key] = true
		}
		return outcome
	})(ctx, batch)
}

func (d *documents) wantNoOldVersion(t *testing.T, h *harness, seed uint64) {
	t.Helper()
	if h.waiting() > 0 {
		t.Fatalf("seed %d: %d items still wait", seed, h.waiting())
	}
	for _, n := range h.delivered {
		if current := d.current[d.keyOf(n)]; current < n {
			t.Fatalf("seed %d: item %d has overwritten item %d", seed, current, n)
		}
	}
}

var badMapping = batcher.Outcome{Verdict: batcher.Rejected, Status: 400, Reason: "mapping"}

func TestARejectedItemThatStaysIsNeverSentAfterALaterOneOfItsKey(t *testing.T) {
	for name, c := range map[string]struct {
		tune     func(*schema.Queue)
		diskFull bool
	}{
		"no room":           {bulk, true},
		"no room, ordered":  {func(q *schema.Queue) { q.Ordered = new(true) }, true},
		"held":              {func(q *schema.Queue) { q.OnReject = schema.Hold }, false},
		"held and deferred": {func(q *schema.Queue) { q.OnReject, q.Ordered = schema.Hold, new(false) }, false},
	} {
		for _, inFirstRequest := range []int{1, 3} {
			t.Run(name, func(t *testing.T) {
				mended := false
				d := newDocuments(func(n int) int { return n % 2 }, func(n int) batcher.Outcome {
					if n == 0 && !mended {
						return badMapping
					}
					return accepted
				})
				loopTest(t, c.tune, d.answer, func(t *testing.T, h *harness) {
					h.useKeys(d.keyOf)
					h.change(func() { h.diskFull = c.diskFull })
					h.add(inFirstRequest)
					h.add(4 - inFirstRequest)
					h.after(time.Minute)
					if c.diskFull && !slices.Contains(h.delivered, 3) {
						t.Fatalf("the other key is held up: delivered %v", h.delivered)
					}
					h.change(func() { mended = true })
					h.restart()
					h.after(time.Minute)
					d.wantNoOldVersion(t, h, 0)
				})
			})
		}
	}
}

func TestItemsBehindAnUnstoredDeadLetterDoNotShrinkTheBatchesOfOtherKeys(t *testing.T) {
	d := newDocuments(func(n int) int { return max(n, 99) }, func(n int) batcher.Outcome {
		if n == 0 {
			return badMapping
		}
		return accepted
	})
	tune := func(q *schema.Queue) { q.Format, q.MinItems = schema.Elasticsearch, 1 }
	loopTest(t, tune, d.answer, func(t *testing.T, h *harness) {
		h.useKeys(d.keyOf)
		h.change(func() { h.diskFull = true })
		h.add(1)
		h.add(99 + 1000)
		h.after(time.Second)
		if len(h.delivered) != 1000 || len(h.sent) > 20 {
			t.Fatalf("%d were delivered in %d requests", len(h.delivered), len(h.sent))
		}
	})
}

// Here a rejection may pass, as when a mapping is mended, so an item that is tried again can succeed.
func TestNoOldVersionWinsWhateverFails(t *testing.T) {
	for seed := range uint64(testkit.Size(40, 2000)) {
		random := rand.New(rand.NewPCG(seed, 1))
		calm := false
		d := newDocuments(func(n int) int { return n % 7 }, func(int) batcher.Outcome {
			failures := []batcher.Outcome{badMapping, badMapping, ownFault, throttled, blocked("a")}
			if draw := random.IntN(15); draw < len(failures) && !calm {
				return failures[draw]
			}
			return accepted
		})
		tune := func(q *schema.Queue) {
			q.Ordered, q.MaxItems = new(seed%4 == 0), 1+random.IntN(20)
			if seed%5 == 0 {
				q.OnReject = schema.Hold
			}
		}
		loopTest(t, tune, d.answer, func(t *testing.T, h *harness) {
			h.useKeys(d.keyOf)
			for range 8 {
				h.change(func() { h.diskFull = random.IntN(2) == 0 })
				h.add(1 + random.IntN(15))
				h.after(time.Duration(random.IntN(1000)) * time.Millisecond)
				if random.IntN(4) == 0 {
					h.restart()
				}
			}
			h.change(func() { calm, h.diskFull = true, false })
			h.after(time.Hour)
			d.wantNoOldVersion(t, h, seed)
		})
	}
}

func TestADeferredItemThatFoundNoRoomToMoveStillGetsItsTurn(t *testing.T) {
	const failingForEver = 8
	var h *harness
	tries := 0
	tune := func(q *schema.Queue) { q.Ordered, q.MaxItems = new(false), 1 }
	loopTest(t, tune, func(_ context.Context, batch []int) batcher.Result {
		if batch[0] == 0 {
			tries++
		}
		h.change(func() { h.diskFull = batch[0] == 0 && tries == 2 })
		if batch[0] == 0 && tries > 2 {
			return batcher.Result{Outcome: accepted}
		}
		return batcher.Result{Outcome: ownFault}
	}, func(t *testing.T, started *harness) {
		h = started
		h.add(1 + failingForEver)
		h.after(10 * time.Minute)
		h.want(t, []int{0}, nil)
	})
}
