package cluster

import (
	"context"
	"sync"
	"time"
)

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	await(ctx, nil, d)
	return ctx.Err() == nil
}

// await reports whether something came from a channel in time.
func await(ctx context.Context, c <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-c:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

// signal wakes every goroutine that waits for a change.
type signal struct {
	mu sync.Mutex
	c  chan struct{}
}

// next returns a channel that the next fire closes. A waiter takes it before it tests its condition.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.c == nil {
		s.c = make(chan struct{})
	}
	return s.c
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}

// until reports whether cond, which only a change can bring about, came to hold in time.
func (s *signal) until(ctx context.Context, d time.Duration, cond func() bool) bool {
	deadline := time.Now().Add(d)
	for {
		next := s.next()
		if cond() {
			return true
		}
		if !await(ctx, next, time.Until(deadline)) {
			return cond()
		}
	}
}
