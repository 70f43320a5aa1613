package batcher

import (
	"sync"
	"time"
)

// A Loop that keeps up with heavy traffic would send a request for each sync.
// After a batch of busyBatch items or more, the next has gatherTime to fill.
const (
	busyBatch  = 16
	gatherTime = 4 * time.Millisecond
)

// When many Loops are that busy, their requests would take most of the processor. So they
// take turns gatherGap apart, which makes their batches larger. None waits beyond maxGatherTime.
const (
	gatherGap     = time.Millisecond
	maxGatherTime = 50 * time.Millisecond
)

var gatherTurns turns

// turns spaces out the requests of all busy Loops.
type turns struct {
	mu   sync.Mutex
	last time.Time
}

// next returns until when a Loop may fill its next batch, if it began its last at a time.
func (t *turns) next(began time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	wait := t.last.Add(gatherGap).Sub(began)
	t.last = began.Add(min(max(wait, gatherTime), maxGatherTime))
	return t.last
}
