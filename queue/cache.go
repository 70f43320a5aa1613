package queue

import (
	"slices"
	"sort"
	"sync"
)

// blockOverhead is about what a cached block costs beside its payload, and storedSize what each cache adds to that.
const (
	blockOverhead = 128
	storedSize    = 24
)

// cache holds one backlog's uncompressed blocks until they are settled. It is only
// ever a shortcut: a block that does not fit the budget is read from the log.
type cache struct {
	mu     sync.Mutex
	on     bool
	blocks []Stored // in order, perhaps with gaps
	held   int64
}

func weight(b *Block) int64 {
	return int64(cap(b.Payload)) + blockOverhead + int64(min(b.Amount.Items, fewItems))*itemSize
}

func (c *cache) enabled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.on
}

// enable reports whether it changed anything.
func (c *cache) enable(on bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := c.on != on
	c.on = on
	if !on {
		c.dropFirst(len(c.blocks))
		c.blocks = nil
	}
	return changed
}

// add keeps those of the blocks that fit the budget, and reports whether all did.
func (c *cache) add(blocks ...Stored) (all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.on {
		return false
	}
	all = true
	var charge int64
	for _, b := range blocks {
		if b.original != nil {
			b.Block = b.original
		}
		w := weight(b.Block)
		if !b.isPlain() || c.held+w > backlogCacheBudget || budget.cached.Load()+charge+w > cacheBudget {
			all = false
			continue
		}
		c.blocks = append(c.blocks, b)
		c.held += w
		charge += storedSize
		if b.cachedBy.Add(1) == 1 { // A block that many backlogs hold is charged once.
			charge += w
		}
	}
	budget.cached.Add(charge)
	return all
}

// end returns the number of the item after the last block.
func (c *cache) end() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.blocks) == 0 {
		return 0
	}
	return c.blocks[len(c.blocks)-1].End().Items
}

// find returns the block that holds an item.
func (c *cache) find(item uint64) (Stored, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := sort.Search(len(c.blocks), func(i int) bool { return c.blocks[i].At.Items > item }) - 1
	if i < 0 || c.blocks[i].End().Items <= item {
		return Stored{}, false
	}
	return c.blocks[i], true
}

// dropBefore drops the blocks that end at or before an item.
func (c *cache) dropBefore(item uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropFirst(sort.Search(len(c.blocks), func(i int) bool { return c.blocks[i].End().Items > item }))
}

func (c *cache) dropFirst(n int) {
	refund := int64(n) * storedSize
	for _, b := range c.blocks[:n] {
		w := weight(b.Block)
		c.held -= w
		if b.cachedBy.Add(-1) == 0 {
			refund += w
		}
	}
	budget.cached.Add(-refund)
	if n > len(c.blocks)/2 { // Moving the few that are left keeps the slice's capacity.
		c.blocks = slices.Delete(c.blocks, 0, n)
		return
	}
	clear(c.blocks[:n])
	c.blocks = c.blocks[n:]
}
