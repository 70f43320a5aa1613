package queue

import (
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// The unpacked blocks that one backlog, and all of them together, keep in memory.
const (
	recentBudget    = 8 << 20
	allRecentBudget = 16 << 20
	blockOverhead   = 128
)

var allRecent atomic.Int64

// recent holds unpacked blocks until their delivery.
type recent struct {
	mu     sync.Mutex
	on     bool
	blocks []Stored // in order, perhaps with gaps
	held   int64
}

func weight(b *Block) int64 { return int64(cap(b.plain)) + blockOverhead }

func (r *recent) enabled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.on
}

// enable reports whether it changed anything.
func (r *recent) enable(on bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed := r.on != on
	if r.on = on; !on {
		allRecent.Add(-r.held)
		r.blocks, r.held = nil, 0
	}
	return changed
}

// add keeps those of the blocks that fit the budgets, and returns their weight.
func (r *recent) add(blocks []Stored) (added int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range blocks {
		w := weight(b.Block)
		if !r.on || b.plain == nil || r.held+w > recentBudget || allRecent.Load()+added+w > allRecentBudget {
			continue
		}
		if b.Payload != nil && len(b.Payload) <= len(b.plain) { // The compressed copy need not stay.
			b.Block = &Block{Amount: b.Amount, plain: b.plain}
		}
		r.blocks = append(r.blocks, b)
		r.held += w
		added += w
	}
	allRecent.Add(added)
	return added
}

// end returns the number of the item after the last block.
func (r *recent) end() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.blocks) == 0 {
		return 0
	}
	return r.blocks[len(r.blocks)-1].End().Items
}

func (r *recent) find(item uint64) (Stored, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].End().Items > item })
	if i == len(r.blocks) || r.blocks[i].At.Items > item {
		return Stored{}, false
	}
	return r.blocks[i], true
}

func (r *recent) dropSettled(c *Cursor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var freed int64
	n := 0
	for ; n < len(r.blocks) && c.Covers(r.blocks[n].At.Items, r.blocks[n].End().Items); n++ {
		freed += weight(r.blocks[n].Block)
	}
	if n > len(r.blocks)/2 {
		r.blocks = slices.Delete(r.blocks, 0, n)
	} else {
		clear(r.blocks[:n])
		r.blocks = r.blocks[n:]
	}
	r.held -= freed
	allRecent.Add(-freed)
}
