package queuetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

func (s *site) wantValue(key string, want []byte) {
	s.Helper()
	if got, err := s.Get(key); err != nil || string(got) != string(want) || (got == nil) != (want == nil) {
		s.Fatalf("%.40q has %d bytes, %.20q, want %d, %.20q (%v)", key, len(got), got, len(want), want, err)
	}
}

func arbitraryKeys(s *site) {
	values := map[string][]byte{
		"a.b": []byte("1"), "a%2Eb": []byte("2"), "a b": []byte("3"), "a+b": []byte("4"), "*": []byte("5"), ">": []byte("6"),
		"line\r\nbreak": {0}, Noise(1, 512): []byte("long"), "empty": {}, "large": []byte(Noise(2, 2500<<10)),
	}
	s.must(queue.Put(s, "large", []byte(Noise(3, 1500<<10))))
	for key, value := range values {
		s.must(queue.Put(s, key, value))
	}
	s.restart()
	for key, value := range values {
		s.wantValue(key, value)
		s.must(queue.Put(s, key, nil))
		s.wantValue(key, nil)
	}
	s.must(queue.Put(s, "a.b", []byte("again")))
	s.wantValue("a.b", []byte("again"))
}

func atomicUpdates(s *site) {
	var wg sync.WaitGroup
	for range 6 {
		wg.Go(func() {
			for range 5 {
				if err := s.Update("n", func(old []byte) ([]byte, error) { return append(old, 'x'), nil }); err != nil {
					s.Error(err)
				}
			}
		})
	}
	wg.Wait()
	refusal := errors.New("no")
	if err := s.Update("n", func([]byte) ([]byte, error) { return nil, refusal }); !errors.Is(err, refusal) {
		s.Fatalf("a refused update gave %v", err)
	}
	s.wantValue("n", []byte(strings.Repeat("x", 30)))
}

func watchKeys(s *site) {
	put := func(key string, value []byte) { s.must(queue.Put(s, key, value)) }
	put("a/1", []byte("one"))
	put("b/1", []byte("other"))
	var seen []string
	stop, err := s.WatchKeys("a/", func(key string, value []byte) {
		seen = append(seen, fmt.Sprintf("%s=%s %t", key, value, value != nil))
	})
	s.must(err)
	put("a/2", []byte("two"))
	put("b/2", []byte("other"))
	put("a/1", nil)
	want := []string{"a/1=one true", "a/2=two true", "a/1= false"}
	if !slices.Equal(seen, want) {
		s.Fatalf("saw %q, want %q", seen, want)
	}
	stop()
	put("a/3", []byte("late"))
	if len(seen) > len(want) {
		s.Fatalf("saw %q after stop", seen)
	}
}

func calls(s *site) {
	CheckCalls(s.T, s.Backend, s.Backend)
}

// CheckCalls has one node call a job that another, or the same, holds.
func CheckCalls(t testing.TB, holder, caller queue.Leases) {
	t.Helper()
	waiting, cancelled := make(chan struct{}), make(chan struct{})
	defer Hold(t, holder, "job", func(ctx context.Context, request []byte) ([]byte, error) {
		switch string(request) {
		case "fail":
			return nil, fault.New(fault.Conflict, "not\nnow")
		case "wait":
			close(waiting)
			<-ctx.Done()
			close(cancelled)
			return nil, ctx.Err()
		}
		return append(request, '!'), nil
	})()
	for _, request := range []string{"", "small", Noise(1, 2500<<10)} {
		if reply, err := caller.Call(t.Context(), "job", []byte(request)); err != nil || string(reply) != request+"!" {
			t.Fatalf("a call of %d bytes got %d back (%v)", len(request), len(reply), err)
		}
	}
	_, refusal := caller.Call(t.Context(), "job", []byte("fail"))
	if !fault.Is(refusal, fault.Conflict) || refusal.Error() != "not\nnow" {
		t.Fatalf("a fault arrived as %v", refusal)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-waiting
		cancel()
	}()
	if _, err := caller.Call(ctx, "job", []byte("wait")); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled call gave %v", err)
	}
	<-cancelled
}
