package websub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

func TestRequestsThatWaitToBeVerifiedAreBounded(t *testing.T) {
	r := newRig(t)
	r.verifications.slots = slots{} // So no callback is called.
	ask := func(host, path int) error {
		callback := fmt.Sprintf("http://h%d.invalid/%d", host, path)
		return r.accept(&request{Mode: modeSubscribe, terms: terms{Topic: "a", Callback: callback}})
	}
	refused := func(limit string, err error) {
		t.Helper()
		if !fault.Is(err, fault.Overloaded) {
			t.Errorf("past the limit %s: %v", limit, err)
		}
	}
	for range maxRequestsForPair {
		r.must(ask(0, 0))
	}
	refused("for a pair", ask(0, 0))

	r.mu.Lock()
	r.hostRequests["h0.invalid"], r.requests = maxHostRequests-1, maxRequests-2
	r.mu.Unlock()
	r.must(ask(0, 1))
	refused("for a host", ask(0, 2))
	r.must(ask(1, 0))
	refused("in all", ask(2, 0))

	r.mu.Lock()
	kept := len(r.topics["a"].subscribers)
	r.mu.Unlock()
	stored, err := readAll[request](r.holder, requestKey)
	if err != nil || kept != 3 || len(stored) != maxRequestsForPair+2 {
		t.Errorf("refusals left something: %d subscribers, %d stored requests, %v", kept, len(stored), err)
	}
}

func discardContent(*http.Response, http.Header, []byte) error { return nil }

func TestLargeFetchesShareABudgetThatSmallOnesPassBy(t *testing.T) {
	r := newRig(t)
	take := func(size int) error {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond) // Only a wait for the budget looks at it.
		defer cancel()
		resp := &http.Response{ContentLength: -1, Body: io.NopCloser(strings.NewReader(strings.Repeat("x", size)))}
		return r.readContent(ctx, resp, discardContent)
	}
	r.must(r.fetchBudget.Acquire(t.Context(), fetchMemory))
	r.must(take(smallContent))
	if err := take(smallContent + 1); err == nil || !strings.Contains(err.Error(), "too many large fetches") {
		t.Errorf("with the budget spent: %v", err)
	}
	r.fetchBudget.Release(fetchMemory)
}

func TestContentIsTakenUpToItsLimit(t *testing.T) {
	r := newRig(t)
	for size, want := range map[int]error{maxContent: nil, maxContent + 1: errTooLarge} {
		for _, declared := range []int64{-1, int64(size)} {
			resp := &http.Response{ContentLength: declared, Body: io.NopCloser(strings.NewReader(strings.Repeat("x", size)))}
			if err := r.readContent(t.Context(), resp, discardContent); !errors.Is(err, want) {
				t.Errorf("%d bytes, declared as %d: %v", size, declared, err)
			}
		}
	}
	if !r.fetchBudget.TryAcquire(fetchMemory) {
		t.Error("the budget was not given back")
	}
}

func TestLargeDeliveriesShareABudgetAndOneCopy(t *testing.T) {
	r := newRig(t)
	r.deliveries.slots = slots{} // So the updates stay.
	r.subscribe("a", "/")
	large := strings.Repeat("x", 2*smallContent)
	for _, body := range []string{large, large, "small"} {
		r.store("a", http.MethodPost, body, 0)
	}
	r.mu.Lock()
	updates := r.topics["a"].updates
	r.mu.Unlock()
	c := contents{backlog: r.backlog, budget: semaphore.NewWeighted(3 * smallContent), held: map[uint64]*content{}}
	r.must(c.use(t.Context(), updates[0], func(first *queue.Item) {
		r.must(c.use(t.Context(), updates[0], func(again *queue.Item) {
			if again != first {
				t.Error("one update was read twice")
			}
		}))
		r.must(c.use(t.Context(), updates[2], func(*queue.Item) {}))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := c.use(ctx, updates[1], func(*queue.Item) {}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a second large update did not wait: %v", err)
		}
	}))
	r.must(c.use(t.Context(), updates[1], func(*queue.Item) {}))
}
