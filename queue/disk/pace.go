package disk

import (
	"sync"
	"time"
)

const (
	// A sync costs about as much CPU as several publishes. When many logs are
	// busy at once, theirs are kept syncGap apart, so that each is shared by
	// more appends. No log waits longer than maxGather for its turn.
	syncGap   = 500 * time.Microsecond
	maxGather = 4 * time.Millisecond
	// syncBurst is the unused time that may be made up for.
	syncBurst = 2 * time.Millisecond
)

// pace spaces out the syncs of all of a Backend's logs.
type pace struct {
	mu   sync.Mutex
	next time.Time
}

// wait returns when it is the caller's turn.
func (p *pace) wait() {
	p.mu.Lock()
	now := time.Now()
	delay := max(-syncBurst, min(p.next.Sub(now), maxGather))
	p.next = now.Add(delay + syncGap)
	p.mu.Unlock()
	time.Sleep(delay)
}
