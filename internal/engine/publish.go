package engine

import (
	"cmp"
	"errors"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// keepPlain is how much of one publication stays in memory uncompressed, for a reader that is caught up.
const keepPlain = 4 << 20

// Publication is items on their way into one or more queues: all of them, or
// none. It is for one goroutine, and ends with Commit or Abort.
type Publication struct {
	// SkipRetired passes over a queue that is orphaned or gone, as a subscriber that has just left.
	// It does not pass over one that was replaced, since the publisher may have missed its successor.
	SkipRetired bool

	shares []share
	bytes  uint64
	replay bool
}

// share is one queue's part of a Publication, dealt by the layout that the queue had when it joined.
type share struct {
	queue  *Queue
	config *schema.Queue // nil for an orphan
	spread int
	subs   []*Subqueue
	blocks [][]*queue.Block // for each of subs
}

// Publish stores items, which have their ids and times, in every one of the
// queues. It returns nil only once they are durable in all.
func Publish(items []queue.Item, queues ...*Queue) error {
	var p Publication
	if err := p.Add(items, queues...); err != nil {
		return err
	}
	return p.Commit()
}

// Add encodes items, which have their ids and times, for each of the queues,
// and keeps none of them. Nothing is stored yet. An error aborts the Publication.
func (p *Publication) Add(items []queue.Item, queues ...*Queue) error {
	var whole []*queue.Block // encoded once for all the queues that take it whole
	known := len(p.shares)
	for _, q := range queues {
		i := slices.IndexFunc(p.shares[:known], func(s share) bool { return s.queue == q })
		if i < 0 {
			s, err := q.join(p.SkipRetired)
			if err != nil {
				p.Abort()
				return err
			}
			if s.queue == nil {
				continue
			}
			i, p.shares = len(p.shares), append(p.shares, s)
		}
		s := &p.shares[i]
		if len(s.subs) > 1 {
			s.deal(items, p.encode)
			continue
		}
		if whole == nil {
			whole = p.encode(items)
		}
		if s.blocks[0] == nil {
			s.blocks[0] = slices.Clip(whole)
		} else {
			s.blocks[0] = append(s.blocks[0], whole...)
		}
	}
	return nil
}

// Queues returns how many queues have been given items so far.
func (p *Publication) Queues() int { return len(p.shares) }

func (p *Publication) encode(items []queue.Item) []*queue.Block {
	blocks := queue.Encode(items)
	for _, b := range blocks {
		if p.bytes += b.Amount.Bytes + b.Amount.Items; p.bytes > keepPlain {
			b.Shed()
		}
	}
	return blocks
}

// join pins the subqueues that items may be dealt to, so that they stay until the Publication ends.
func (q *Queue) join(skipRetired bool) (share, error) {
	q.mu.RLock()
	defer q.mu.RUnlock()
	if skipRetired && q.setup == nil && !q.replaced.Load() {
		return share{}, nil
	}
	if q.sealed {
		return share{}, fault.New(fault.Unavailable, "the queue %s is being changed or closed; try again", q.id)
	}
	s := share{queue: q, spread: q.spread, subs: q.subs[:1]}
	if q.setup != nil {
		s.config = &q.setup.config
		s.subs = q.subs[:max(s.config.Concurrency, q.spread)]
	}
	s.blocks = make([][]*queue.Block, len(s.subs))
	for _, sub := range s.subs {
		sub.pins.Add(1)
	}
	return s, nil
}

var hands = sync.Pool{New: func() any { return new([][]queue.Item) }}

// deal hands items to the subqueues: by key where there is one, else round-robin.
func (s *share) deal(items []queue.Item, encode func([]queue.Item) []*queue.Block) {
	pooled := hands.Get().(*[][]queue.Item)
	defer hands.Put(pooled)
	for len(*pooled) < len(s.subs) {
		*pooled = append(*pooled, nil)
	}
	var (
		hand  = (*pooled)[:len(s.subs)]
		keyed = hasKeys(s.config)
		n     = s.config.Concurrency
		turn  = int((s.queue.turn.Add(uint64(len(items))) - uint64(len(items))) % uint64(n))
	)
	for i := range items {
		to := turn
		if turn++; turn == n {
			turn = 0
		}
		if keyed {
			if key, ok := keyOf(s.config, &items[i]); ok {
				to = int(uint64(mix(crc32.ChecksumIEEE(key))) * uint64(s.spread) >> 32)
			}
		}
		hand[to] = append(hand[to], items[i])
	}
	for to, dealt := range hand {
		s.blocks[to] = append(s.blocks[to], encode(dealt)...)
		clear(dealt)
		hand[to] = dealt[:0]
	}
}

// mix spreads a checksum's bits upwards. It is part of the disk format, as a backlog was dealt by it.
func mix(sum uint32) uint32 { return sum * 0x9e3779b1 }

func hasKeys(config *schema.Queue) bool { return config.Key != "" || config.Bulk() }

// keyOf returns an action's _id, or else the value at the queue's key.
func keyOf(config *schema.Queue, it *queue.Item) ([]byte, bool) {
	document := it.Data
	if it.Kind == queue.Action {
		action, err := split.ParseAction(it.Data)
		if err == nil && len(action.ID) > 0 {
			return action.ID, true
		}
		document = action.Source
	}
	if config.Key == "" {
		return nil, false
	}
	value := gjson.GetBytes(document, config.Key)
	return []byte(value.String()), value.Exists()
}

// Abort ends a Publication without storing anything. After Commit it does nothing.
func (p *Publication) Abort() {
	for _, s := range p.shares {
		for _, sub := range s.subs {
			sub.pins.Add(-1)
		}
	}
	p.shares = nil
}

// Commit checks that every queue has room, appends to all their logs side by
// side, and returns nil only once everything is durable. After an error of the
// storage, some of it may be stored.
func (p *Publication) Commit() error {
	defer p.Abort()
	type pending struct {
		queue  *Queue
		commit queue.Commit
		items  uint64
	}
	unlock, err := p.makeRoom()
	if err != nil {
		return err
	}
	appends := make([]pending, 0, 4)
	for _, s := range p.shares {
		for i, blocks := range s.blocks {
			var items uint64
			for _, b := range blocks {
				items += b.Amount.Items
			}
			if items > 0 {
				appends = append(appends, pending{s.queue, s.subs[i].log.Append(blocks), items})
			}
		}
	}
	unlock()
	for _, a := range appends {
		if _, failure := a.commit.Wait(); failure != nil {
			err = cmp.Or(err, failure)
		} else if p.replay {
			a.queue.count.replayed.Add(a.items)
		} else {
			a.queue.count.published.Add(a.items)
		}
	}
	return err
}

// Accepts returns why a queue could never deliver an item, or nil.
func Accepts(config *schema.Queue, it *queue.Item) error {
	var err error
	switch {
	case config.TakesActions() && it.Kind != queue.Action:
		err = errors.New("takes _bulk action lines, each followed by its document; for plain documents use format: elasticsearch")
	case !config.Bulk() && config.Format != schema.Custom && it.Kind == queue.Action:
		err = errors.New("is not a bulk queue, so it takes no _bulk actions")
	case config.Format != schema.Custom && it.Kind == queue.Raw:
		err = errors.New("takes JSON only; for other bytes use format: custom")
	case config.Format != schema.Elasticsearch || it.Kind == queue.Action:
	case it.Data[0] != '{':
		err = errors.New("has format: elasticsearch, which takes JSON objects only")
	case !config.NamesIndex():
		err = errors.New("names no index for plain documents; set `index`, or put one in its url")
	}
	if err != nil {
		return fault.New(fault.Invalid, "the queue %s %v", config.ID, err)
	}
	return nil
}
