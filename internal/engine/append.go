package engine

import (
	"context"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Origin says where the items of a Transaction come from.
type Origin uint8

// The origins.
const (
	// Published items are new. Only they may make a drop_oldest queue drop.
	Published Origin = iota
	// Moved items come from another queue, and Imported ones from an export.
	Moved
	Imported
	// Replayed items were the queue's own dead letters, so they need no room under max_size.
	Replayed
	// Resent items were delivered before, and retained.
	Resent
)

// Transaction is items on their way into one or more logs. It is for one
// goroutine, and ends with Commit or Abort. Package ingest is its only user.
type Transaction struct {
	Origin Origin

	parts   []part
	buffers *buffers
	byQueue map[*Queue]int // indexes parts, from the second Add on
	others  []queue.Append // to logs that belong to no queue
	encoded int            // the bytes of the blocks so far
}

// shrinkFrom is the size from which a Transaction compresses its blocks as it makes them.
// No cache has room for so many, and the request's body is still in memory beside them.
const shrinkFrom = 16 << 20

// buffers is the memory that a Transaction borrows, which would be much of the cost of a wide fan-out.
type buffers struct {
	parts   []part
	lists   [][]*queue.Block // for the parts' blocks
	appends []queue.Append
}

var transactionBuffers = sync.Pool{New: func() any { return new(buffers) }}

// part is one queue's items, partitioned by the layout that the queue had when it joined.
type part struct {
	queue         *Queue
	storage       Storage
	keyPartitions int
	subs          []*Subqueue
	blocks        [][]*queue.Block // for each of subs
	dead          []*queue.Block   // its new dead letters, which are stored as others, if the queue has a max_size
}

// Add encodes items, which have their ids and times, for each of the queues,
// and keeps none of them. Nothing is stored yet. No queue may be given twice.
func (t *Transaction) Add(items []queue.Item, queues ...*Queue) error {
	t.indexParts()
	if t.buffers == nil {
		t.buffers = transactionBuffers.Get().(*buffers)
		t.parts = t.buffers.parts
	}
	var whole []*queue.Block // encoded once for all the queues that have one subqueue
	for _, q := range queues {
		p, err := t.partFor(q)
		if err != nil {
			return err
		}
		if len(p.subs) > 1 {
			t.partition(p, items)
			continue
		}
		if whole == nil {
			whole = t.encode(nil, items)
		}
		if p.blocks[0] == nil {
			p.blocks[0] = slices.Clip(whole)
		} else {
			p.blocks[0] = append(p.blocks[0], whole...)
		}
	}
	return nil
}

// encode appends the blocks of items to a list.
func (t *Transaction) encode(blocks []*queue.Block, items []queue.Item) []*queue.Block {
	added := queue.Encode(items)
	for _, b := range added {
		t.encoded += len(b.Payload)
	}
	if len(blocks) == 0 {
		blocks = added
	} else {
		blocks = queue.JoinSmall(append(blocks, added...))
	}
	if t.encoded > shrinkFrom {
		queue.Shrink(blocks[max(0, len(blocks)-len(added)):])
	}
	return blocks
}

// AddToLog has blocks appended to a log that belongs to no queue, together with the rest.
func (t *Transaction) AddToLog(log queue.Log, blocks []*queue.Block) {
	t.others = append(t.others, queue.Append{Log: log, Blocks: blocks})
}

// Queues returns how many queues have been given items so far.
func (t *Transaction) Queues() int { return len(t.parts) }

// indexParts adds the parts of earlier calls to byQueue. Most transactions have one call, and need no index.
func (t *Transaction) indexParts() {
	if t.byQueue == nil && len(t.parts) > 0 {
		t.byQueue = make(map[*Queue]int, len(t.parts))
	}
	for i := len(t.byQueue); i < len(t.parts); i++ {
		t.byQueue[t.parts[i].queue] = i
	}
}

func (t *Transaction) partFor(q *Queue) (*part, error) {
	if i, found := t.byQueue[q]; found {
		return &t.parts[i], nil
	}
	p, err := q.newPart()
	if err != nil {
		return nil, err
	}
	first := len(t.buffers.lists)
	t.buffers.lists = append(t.buffers.lists, make([][]*queue.Block, len(p.subs))...)
	p.blocks = slices.Clip(t.buffers.lists[first:])
	t.parts = append(t.parts, p)
	return &t.parts[len(t.parts)-1], nil
}

var partitionBuffers = sync.Pool{New: func() any { return new([][]queue.Item) }}

// partition divides items among the subqueues: by key where there is one, else round-robin.
func (t *Transaction) partition(p *part, items []queue.Item) {
	pooled := partitionBuffers.Get().(*[][]queue.Item)
	defer partitionBuffers.Put(pooled)
	for len(*pooled) < len(p.subs) {
		*pooled = append(*pooled, nil)
	}
	perSubqueue := (*pooled)[:len(p.subs)]

	count := uint64(len(items))
	next := int((p.queue.roundRobin.Add(count) - count) % uint64(p.storage.Concurrency))
	for i := range items {
		to := p.subqueueFor(&items[i], next)
		perSubqueue[to] = append(perSubqueue[to], items[i])
		next++
		if next == p.storage.Concurrency {
			next = 0
		}
	}
	for to, its := range perSubqueue {
		p.blocks[to] = t.encode(p.blocks[to], its)
		clear(its)
		perSubqueue[to] = its[:0]
	}
}

// subqueueFor hashes an item's key. The hash is part of the disk format, since backlogs were partitioned by it.
func (p *part) subqueueFor(it *queue.Item, withoutKey int) int {
	if p.storage.Key == nil {
		return withoutKey
	}
	key, found := p.storage.Key(it)
	if !found {
		return withoutKey
	}
	hash := crc32.ChecksumIEEE(key) * 0x9e3779b1
	return int(uint64(hash) * uint64(p.keyPartitions) >> 32)
}

// Abort drops what was added, and leaves the Transaction fit for new items. After Commit it does nothing.
func (t *Transaction) Abort() {
	for i := range t.parts {
		for _, sub := range t.parts[i].subs {
			sub.writers.Add(-1)
		}
	}
	if b := t.buffers; b != nil {
		clear(t.parts)
		clear(b.lists)
		clear(b.appends)
		*b = buffers{t.parts[:0], b.lists[:0], b.appends[:0]}
		transactionBuffers.Put(b)
	}
	*t = Transaction{Origin: t.Origin}
}

// Commit checks that every queue has room, and returns nil only once everything is durable. On
// one machine the items are stored wholly or not at all. In a cluster, a failure may leave a part stored.
func (t *Transaction) Commit() error {
	defer t.Abort()
	if len(t.parts) == 0 {
		return t.commitOthers()
	}
	engine := t.parts[0].queue.engine
	t.awaitReaders()
	err := t.store(engine.Backend)
	if fault.Is(err, fault.Unavailable) && lacksRoom(engine.Backend) && engine.ReleaseRetained(context.Background()) {
		err = t.store(engine.Backend)
	}
	if err != nil {
		return err
	}
	if err := t.confirmKeyLayouts(engine); err != nil {
		return err
	}
	for i := range t.parts {
		p := &t.parts[i]
		p.queue.count.countIn(t.Origin, p.amount().Items)
	}
	return nil
}

// lacksRoom reports whether a refusal may have been for lack of room, and stored nothing.
func lacksRoom(backend queue.Backend) bool {
	if _, shared := backend.(queue.Shared); shared {
		return false
	}
	return slices.ContainsFunc(queue.Spaces(backend), func(s queue.Space) bool { return s.Low })
}

// commitOthers stores a Transaction that has no queue's items.
func (t *Transaction) commitOthers() error {
	for _, other := range t.others {
		if _, err := other.Log.Append(other.Blocks).Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transaction) store(backend queue.Backend) error {
	unlock, err := t.reserveCapacity()
	if err != nil {
		return err
	}
	write := queue.Write{
		Appends: t.buffers.appends[:0],
		// These leave another log at once, so they may be what frees a full disk.
		Reserved: t.Origin == Replayed || t.Origin == Moved,
	}
	for i := range t.parts {
		p := &t.parts[i]
		for to, blocks := range p.blocks {
			if len(blocks) > 0 {
				write.Appends = append(write.Appends, queue.Append{Log: p.subs[to].log, Blocks: blocks})
			}
		}
	}
	write.Appends = append(write.Appends, t.others...)
	t.buffers.appends = write.Appends
	commit := queue.Submit(backend, write)
	unlock()
	_, err = commit.Wait()
	return err
}

func (p *part) amount() (amount queue.Mark) {
	for _, blocks := range p.blocks {
		for _, b := range blocks {
			amount = amount.Add(b.Amount)
		}
	}
	return amount
}

func (c *counters) countIn(origin Origin, items uint64) {
	if origin == Replayed || origin == Resent {
		c.replayed.Add(items)
	} else {
		c.published.Add(items)
	}
}
