package engine

import (
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// Compressing a batch's retained copy takes about as long as a quick destination takes to answer. So the copy
// of a large batch is made while the batch is in flight, and used if the whole batch is then delivered.
const (
	// leastAhead is the size from which a batch's copy is made ahead.
	leastAhead = 256 << 10
	// aheadLifetime is how long such a copy may be used. Its delivery time is early by that much at most.
	aheadLifetime = 100 * time.Millisecond
	// batchesAfterWaste is how many batches get no copy ahead, after one went unused.
	batchesAfterWaste = 64
)

// retention is what a worker's loop keeps for `retain`. Only the loop's goroutine uses it.
type retention struct {
	ahead       *copyAhead // of the batch in flight, or nil
	skipBatches int
	warnedAt    int64 // when a failure to retain was last logged, in Unix nanoseconds
}

// copyAhead is a retained copy in the making.
type copyAhead struct {
	items  int
	began  time.Time
	blocks chan []*queue.Block
}

// Sending implements batcher.Preparer.
func (s loopStore) Sending(items []queue.Item) (done func()) {
	r := &s.retention
	size := items[len(items)-1].End().Sub(items[0].At).Bytes
	if size < leastAhead || !s.retains() {
		return func() {}
	}
	if r.skipBatches > 0 {
		r.skipBatches--
		return func() {}
	}
	ahead := &copyAhead{items: len(items), began: time.Now(), blocks: make(chan []*queue.Block, 1)}
	copies := slices.Clone(items)
	go func() { ahead.blocks <- retainedBlocks(copies, ahead.began) }()
	r.ahead = ahead
	return func() {
		if r.ahead != nil {
			r.ahead, r.skipBatches = nil, batchesAfterWaste
		}
	}
}

// blocksFor returns the retained copy of some or all of the items in flight.
func (r *retention) blocksFor(items []queue.Item, now time.Time) []*queue.Block {
	ahead := r.ahead
	if ahead == nil || ahead.items != len(items) || now.Sub(ahead.began) > aheadLifetime {
		return retainedBlocks(slices.Clone(items), now)
	}
	r.ahead = nil
	return <-ahead.blocks
}
