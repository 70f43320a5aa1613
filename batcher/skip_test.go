package batcher_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
)

func TestSkipTakesAnItemThatFailsAfterWaitingBehindADeferredOne(t *testing.T) {
	loopTest(t, unordered, func(_ context.Context, batch []int) batcher.Result {
		switch {
		case batch[0] == 0:
			return batcher.Result{Outcome: ownFault}
		case slices.Contains(batch, 1):
			return batcher.Result{Outcome: batcher.Outcome{Status: 403, Reason: "forbidden"}}
		}
		return batcher.Result{Outcome: accepted}
	}, func(t *testing.T, h *harness) {
		h.useKeys(func(int) int { return 0 })
		h.add(1)
		h.add(2)
		for range 2 {
			h.after(time.Minute)
			if _, err := h.Skip(0); err != nil {
				t.Fatal(err)
			}
		}
		h.after(time.Minute)
		h.want(t, []int{2}, []int{0, 1})
		wantReason(t, h.dead[1], 403, "forbidden")
	})
}
