package queue

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// All the backlogs of a process share one memory budget, which has three parts.
//
//   - Caches hold new blocks and blocks that were read ahead, as far as there is room.
//   - Each batch in flight gets a share that shrinks with their number. It never waits, so
//     destinations that hang make a healthy queue's batches smaller, but cannot stop it.
//   - An item that is larger than its share waits for room, unless another batch holds it already.
//
// The budget only counts. Blocks are left to the garbage collector, so an item's
// data is valid for as long as anything refers to it.
const (
	cacheBudget        = 16 << 20
	backlogCacheBudget = 12 << 20

	// The nth batch in flight may take batchBudget/n, and at least minShare. So 100 take about 100 MiB at worst.
	batchBudget = 24 << 20
	minShare    = 32 << 10
	// itemSize is what an Item takes up in a batch, beside its data.
	itemSize = 96

	// largeBudget is the room for large items that each standing adds to that of the standing below.
	largeBudget = 24 << 20
)

// standing ranks a backlog by how its batches have fared.
type standing int

const (
	failing standing = iota // Its reader is not keeping up.
	untried                 // It has settled nothing since its last batch, or has had none.
	healthy
	standings
)

var budget = newMemoryBudget()

type memoryBudget struct {
	cached  atomic.Int64 // bytes
	batches atomic.Int64 // in flight

	// A large item takes room in the pool of its backlog's standing and in those above.
	// So destinations that hang can never fill the last pool.
	pools [standings]*semaphore.Weighted

	mu    sync.Mutex
	large map[ID]*largeItem
}

// largeItem is the one copy of an item that several batches in flight hold.
type largeItem struct {
	data    []byte
	holders int
	room    room
}

// room is what one large item has taken from the pools.
type room struct {
	from, to standing // the pools
	size     int64
}

func poolSize(s standing) int64 { return int64(s+1) * largeBudget }

func newMemoryBudget() *memoryBudget {
	m := &memoryBudget{large: map[ID]*largeItem{}}
	for s := range standings {
		m.pools[s] = semaphore.NewWeighted(poolSize(s))
	}
	return m
}

// startBatch returns a new batch's share in bytes. endBatch must follow.
func (m *memoryBudget) startBatch() uint64 {
	return uint64(max(minShare, batchBudget/m.batches.Add(1)))
}

func (m *memoryBudget) endBatch() { m.batches.Add(-1) }

// in returns what the room takes of one pool. An item that is larger than the pool has it to itself.
func (r room) in(pool standing) int64 { return min(r.size, poolSize(pool)) }

// take returns room for a large item. Unless it may wait, it fails at once where there is none.
func (m *memoryBudget) take(ctx context.Context, s standing, size int, wait bool) (room, bool) {
	r := room{from: s, to: s, size: int64(size)}
	for ; r.to < standings; r.to++ {
		pool, need := m.pools[r.to], r.in(r.to)
		taken := pool.TryAcquire(need) || wait && pool.Acquire(ctx, need) == nil
		if !taken {
			m.free(r)
			return room{}, false
		}
	}
	return r, true
}

func (m *memoryBudget) free(r room) {
	for pool := r.from; pool < r.to; pool++ {
		m.pools[pool].Release(r.in(pool))
	}
}

// hold charges a large item to the budget until release is called, and returns nil if there is no room.
// If another batch holds the same item, the two share its data. It uses up the room that the caller waited for.
func (m *memoryBudget) hold(ctx context.Context, it *Item, s standing, awaited room) (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := it.ID
	held := m.large[id]
	if held != nil && bytes.Equal(held.data, it.Data) {
		m.free(awaited)
		it.Data = held.data
		held.holders++
		return func() { m.release(id, held) }
	}
	if awaited.size < int64(len(it.Data)) {
		m.free(awaited)
		var ok bool
		awaited, ok = m.take(ctx, s, len(it.Data), false)
		if !ok {
			return nil
		}
	}
	held = &largeItem{data: it.Data, holders: 1, room: awaited}
	m.large[id] = held
	return func() { m.release(id, held) }
}

func (m *memoryBudget) release(id ID, held *largeItem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held.holders--
	if held.holders > 0 {
		return
	}
	m.free(held.room)
	held.data = nil
	if m.large[id] == held {
		delete(m.large, id)
	}
}
