package gather

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func partsOf(batch []byte) (parts []string, err error) {
	for len(batch) > 0 && err == nil {
		var part []byte
		part, batch, err = Cut(batch)
		parts = append(parts, string(part))
	}
	return parts, err
}

// gatedStore holds every batch until its gate opens.
type gatedStore struct {
	gate chan struct{}

	mu      sync.Mutex
	batches [][]string // that were stored
}

func (s *gatedStore) store(ctx context.Context, _ string, batch []byte) (r Receipt, err error) {
	select {
	case <-s.gate:
	case <-ctx.Done():
		return r, context.Cause(ctx)
	}
	if bytes.Contains(batch, []byte("huge")) {
		return r, fault.New(fault.TooLarge, "too large")
	}
	parts, err := partsOf(batch)
	for i, part := range parts {
		if strings.HasPrefix(part, "bad") {
			r.Refused = append(r.Refused, Refusal{i, fault.Invalid, part})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches = append(s.batches, parts)
	return r, err
}

// publishInTurn starts a call for each part, once the one before waits. The results are ready after synctest.Wait.
func publishInTurn(ctx context.Context, g *Gatherer, parts ...string) []error {
	errs := make([]error, len(parts))
	for i, part := range parts {
		errs[i] = errors.New("still waiting")
		go func() { errs[i] = g.Publish(ctx, "q", []byte(part)) }()
		synctest.Wait()
	}
	return errs
}

func TestCallsShareABatchButNotTheirResults(t *testing.T) {
	for _, c := range []struct{ parts, batches, errs string }{
		{"a b bad1 c bad2", "[[a] [b bad1 c bad2]]", "[<nil> <nil> bad1 <nil> bad2]"},
		{"a b huge c bad1", "[[a] [b] [c bad1]]", "[<nil> <nil> too large <nil> bad1]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &gatedStore{gate: make(chan struct{})}
			g := New(s.store)
			errs := publishInTurn(t.Context(), g, strings.Fields(c.parts)...)
			if slices.Contains(errs, nil) {
				t.Errorf("a call returned before its batch was stored: %v", errs)
			}
			close(s.gate)
			synctest.Wait()
			if fmt.Sprint(s.batches) != c.batches || fmt.Sprint(errs) != c.errs || len(g.queues) > 0 {
				t.Errorf("%s: stored %v with %v, and kept %d queues", c.parts, s.batches, errs, len(g.queues))
			}
		})
	}
}

func TestABatchLastsAsLongAsACallerWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &gatedStore{gate: make(chan struct{})}
		g := New(s.store)
		first, cancelFirst := context.WithCancel(t.Context())
		second, cancelSecond := context.WithCancel(t.Context())
		publishInTurn(first, g, "in flight")
		dropped := publishInTurn(second, g, "pending")
		cancelSecond()
		time.Sleep(plainWait)
		synctest.Wait()
		publishInTurn(first, g, "shares")
		kept := publishInTurn(t.Context(), g, "waits")
		cancelFirst()
		time.Sleep(plainWait)
		synctest.Wait()
		close(s.gate)
		synctest.Wait()
		if fmt.Sprint(s.batches) != "[[shares waits]]" || !errors.Is(dropped[0], context.Canceled) || kept[0] != nil {
			t.Errorf("stored %v; the calls got %v and %v", s.batches, dropped, kept)
		}
	})
}

func TestAShortDeadlineIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := New(new(gatedStore).store), time.Now()
		defer g.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := g.Publish(ctx, "q", nil)
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Millisecond {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestCloseEndsEveryCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(new(gatedStore).store)
		errs := publishInTurn(t.Context(), g, "a", "b", strings.Repeat("c", batchBytes))
		g.Close()
		synctest.Wait()
		for _, err := range append(errs, g.Publish(t.Context(), "q", nil)) {
			if !errors.Is(err, fault.ErrUnavailable) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func FuzzCut(f *testing.F) {
	for _, seed := range []string{"2\n{}0\n1\n\n", "3\n{}", "-1\n", "\n", "999999999999\nx", "1 \nx"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parts, err := partsOf(Append(Append(nil, data), data))
		if err != nil || !slices.Equal(parts, []string{string(data), string(data)}) {
			t.Fatalf("got %q, %v", parts, err)
		}
		if part, rest, err := Cut(data); err == nil {
			head := string(data[:len(data)-len(part)-len(rest)])
			if want := fmt.Sprintf("%0*d\n", len(head)-1, len(part)); head != want {
				t.Fatalf("read %q as %q", head, want)
			}
		}
	})
}
