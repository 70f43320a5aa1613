package store

import (
	"context"
	"math"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

// holder has the index and makes all changes, on the node that holds the inbox's lease.
type holder struct {
	*Store
	// These appends fail once another node has the lease, however long this one was frozen.
	appendCopies, appendChanges lease.AppendFunc

	wake chan struct{}
	stop context.CancelFunc
	done chan struct{}

	// The locks are taken in this order.

	// maintenance is held while storage is given back, and guards cursor and cursorSaved.
	maintenance sync.Mutex
	cursor      *queue.Cursor
	cursorSaved bool

	// changing is shared by each change until both the log and the index have it. A snapshot holds it alone.
	changing sync.RWMutex

	mu    sync.Mutex
	index *index // nil until it is first needed
	// unsaved is what a start would have to read beside the snapshot.
	unsaved queue.Mark
}

func (s *Store) hold() (_ queue.Holder, err error) {
	h := &holder{Store: s, wake: make(chan struct{}, 1), done: make(chan struct{}), cursorSaved: true}
	h.appendCopies, err = s.fence(s.records)
	if err != nil {
		return nil, err
	}
	h.appendChanges, err = s.fence(s.changes)
	if err != nil {
		return nil, err
	}
	h.cursor, err = s.records.Cursor()
	if err != nil {
		return nil, err
	}
	s.records.Watch(func(added []queue.Stored) {
		s.arrivals.note(added)
		h.wakeMaintenance()
	})
	ctx, stop := context.WithCancel(context.Background())
	h.stop = stop
	go h.maintain(ctx)
	return h, nil
}

// fence returns the holder's way to append to a log. It may use the room that is
// kept from publishers, because on a full disk these appends are what frees space.
func (s *Store) fence(log queue.Log) (lease.AppendFunc, error) {
	if _, shared := log.(lease.Fenceable); shared {
		return lease.Fence(log)
	}
	return func(blocks []*queue.Block) queue.Commit {
		return queue.Submit(s.backend, queue.Write{Appends: []queue.Append{{Log: log, Blocks: blocks}}, Reserved: true})
	}, nil
}

// Close implements queue.Holder.
func (h *holder) Close() {
	h.stop()
	<-h.done
	h.records.Watch(nil)
}

// withIndex lends the index, once it has every durable record.
func (h *holder) withIndex(use func(*index)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var err error
	if h.index == nil {
		h.index, err = h.load()
	} else {
		h.indexArrivals(h.index)
		err = h.catchUp(h.index, new(queue.Cursor), math.MaxUint64)
	}
	if err == nil {
		use(h.index)
	}
	return err
}

func (h *holder) load() (*index, error) {
	past, err := readHistory(h.changes)
	if err != nil {
		return nil, err
	}
	if past.index.end.Items > h.records.End().Items {
		h.logger.Error("the inbox's log is shorter than its index says; " +
			"the index is made anew, and deleted records may come back")
		past = history{index: newIndex()}
		h.unsaved.Items = math.MaxUint32 // The snapshot is to be replaced at once.
	}
	cursor, err := h.records.Cursor()
	if err != nil {
		return nil, err
	}
	x := past.index
	if err := h.catchUp(x, cursor, x.end.Items+1); err != nil {
		return nil, err
	}
	for _, c := range past.changes {
		x.apply(c)
		h.unsaved.Items += uint64(len(c.ids))
	}
	x.removeSettled(cursor)
	return x, nil
}

// catchUp indexes the rest of the log. A gap that the cursor does not explain is damage. unseen is for index.add.
func (h *holder) catchUp(x *index, cursor *queue.Cursor, unseen uint64) error {
	end := h.records.End()
	if x.end.Items >= end.Items {
		return nil
	}
	var items []queue.Item
	for block, err := range h.records.Scan(cursor.Skip(x.end).Items) {
		if err != nil {
			return err
		}
		items, err = block.AppendItems(items[:0])
		if err != nil {
			continue
		}
		h.skipTo(x, cursor, block.At)
		size := uint32(min(diskSize(block.Block)/int64(max(1, len(items))), math.MaxUint32))
		for _, it := range items {
			if it.At != x.end {
				continue
			}
			x.end = it.End()
			if !cursor.Covers(it.At.Items, it.At.Items+1) {
				r := recordOf(it)
				e := entry{id: r.Number, sender: senderKey(r.Meta.Sender), size: size}
				x.add(e, queue.Span{From: it.At, To: x.end}, h.extentSize(), unseen)
			}
		}
		h.unsaved = h.unsaved.Add(block.Amount)
	}
	h.skipTo(x, cursor, end)
	return nil
}

// skipTo passes over a part of the log that cannot be read.
func (h *holder) skipTo(x *index, cursor *queue.Cursor, to queue.Mark) {
	if to.Items <= x.end.Items {
		return
	}
	gap := queue.Span{From: x.end, To: to}
	if lost := cursor.Settle(gap); lost.Items > 0 {
		h.countDamage(lost.Items)
		// The extent counts as full, so that no record joins it and it is released as empty.
		x.extents = append(x.extents, extent{Span: gap, size: math.MaxUint32})
	}
	x.end = to
}

func (h *holder) countDamage(records uint64) {
	h.damaged.Add(records)
	h.logger.Error("records of the inbox were lost to damage on disk", "records", records)
}

// logChange begins to store a change.
func (h *holder) logChange(c change) queue.Commit {
	return h.appendChanges([]*queue.Block{blockOf(queue.Item{Data: c.encode()})})
}

// applyChange puts a change into the index, and returns how many records it changed.
func (h *holder) applyChange(c change) uint64 {
	defer h.wakeMaintenance()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unsaved.Items += uint64(len(c.ids))
	return h.index.apply(c)
}
