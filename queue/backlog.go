package queue

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
)

// Backlog is a log as the holder of its lease sees it: the items that wait, to
// be peeked at and then settled. Reading never consumes. It is safe for concurrent use.
//
// Its locks are taken in the order of their declaration.
type Backlog struct {
	log      Log
	events   BacklogEvents
	recent   cache       // what was appended
	ahead    cache       // what was read for the next Peek
	advanced atomic.Bool // items were settled since the last Read
	progress readerProgress

	readMu  sync.Mutex
	current []Item // the block that the last Peek ended in

	saveMu  sync.Mutex // held from the start of a change to the cursor until the log has it
	unsaved bool       // the last SetMode failed

	mu     sync.Mutex
	cursor *Cursor // changed only under both saveMu and mu
}

// BacklogEvents are what a Backlog reports. Either may be nil.
type BacklogEvents struct {
	// Appended is called when there are new items. It must be quick.
	Appended func()
	// Damaged is told of items that cannot be read, and are settled for that.
	Damaged func(lost Mark)
}

// OpenBacklog watches a log until Close.
func OpenBacklog(log Log, events BacklogEvents) (*Backlog, error) {
	cursor, err := log.Cursor()
	if err != nil {
		return nil, err
	}
	b := &Backlog{log: log, events: events, cursor: cursor}
	log.Watch(func(added []Stored) {
		b.recent.add(added...)
		if events.Appended != nil {
			events.Appended()
		}
	})
	return b, nil
}

// Close stops watching the log, which stays open.
func (b *Backlog) Close() {
	b.log.Watch(nil)
	b.Cache(false)
}

// Cache says whether a reader is keeping up. While it is, new blocks stay in
// memory, within the budget, and are not read back, and old ones are read ahead.
// It is off at first.
func (b *Backlog) Cache(on bool) {
	b.ahead.enable(on)
	changed := b.recent.enable(on)
	if changed && !on {
		b.readMu.Lock()
		defer b.readMu.Unlock()
		b.current = nil
	}
}

// End is the place after the last durable item.
func (b *Backlog) End() Mark { return b.log.End() }

// Waiting is the amount that is not settled.
func (b *Backlog) Waiting() Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.End().Sub(b.cursor.Settled())
}

// Mode returns the mode that SetMode stored.
func (b *Backlog) Mode() Mode {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cursor.Mode
}

// SetMode stores a mode durably. After an error it holds until a restart.
func (b *Backlog) SetMode(m Mode) error {
	b.saveMu.Lock()
	defer b.saveMu.Unlock()
	if b.cursor.Mode == m && !b.unsaved {
		return nil
	}
	b.mu.Lock()
	b.cursor.Mode = m
	b.mu.Unlock()
	err := b.log.SaveCursor(b.cursor, true)
	b.unsaved = err != nil
	return err
}

// Spans returns the parts of a log that items, in its order, take up.
func Spans(items []Item) []Span {
	var spans []Span
	for start, i := 0, 1; i <= len(items); i++ {
		if i == len(items) || items[i].At.Items != items[i-1].At.Items+1 {
			spans = append(spans, Span{items[start].At, items[i-1].End()})
			start = i
		}
	}
	return spans
}

// Settle marks spans as done with, and returns the amount that was not so
// before. After an error they are settled until a restart. With sync they are
// settled durably; without, a crash may bring them back.
func (b *Backlog) Settle(spans []Span, sync bool) (Mark, error) {
	b.saveMu.Lock()
	defer b.saveMu.Unlock()
	// mu is held until the log has the cursor, so that what Waiting leaves out is not sent again after a kill.
	b.mu.Lock()
	defer b.mu.Unlock()
	var added Mark
	for _, s := range spans {
		added = added.Add(b.cursor.Settle(s))
	}
	b.progress.record(added, b.cursor.Settled())
	first := b.cursor.Skip(Mark{}).Items
	b.recent.dropBefore(first)
	b.ahead.dropBefore(first)
	b.advanced.Store(true)
	return added, b.log.SaveCursor(b.cursor, sync)
}

// Read is Peek for a batch that is about to be sent. It returns no more than the batch's share
// of the memory budget, and waits only if its one item is larger than that. The caller calls
// release, which is never nil, once it has let go of the items. Calling it again does nothing.
func (b *Backlog) Read(ctx context.Context, dst []Item, from, limit Mark) (items []Item, release func(), err error) {
	share := budget.startBatch()
	limit = Mark{min(limit.Items, share/itemSize), min(limit.Bytes, share)}
	standing := b.startRead()
	var awaited room
	for {
		items, err = b.peek(dst, from, limit, share < blockTarget)
		if err != nil || len(items) != 1 || uint64(len(items[0].Data)) <= max(share, blockTarget) {
			budget.free(awaited)
			if share < blockTarget/2 {
				detach(items)
			}
			return items, sync.OnceFunc(budget.endBatch), err
		}
		if releaseItem := budget.hold(ctx, &items[0], standing, awaited); releaseItem != nil {
			return items, sync.OnceFunc(func() {
				releaseItem()
				budget.endBatch()
			}), nil
		}
		// The item is not kept during the wait, so it is read again afterwards.
		size := len(items[0].Data)
		clear(items)
		var ok bool
		awaited, ok = budget.take(ctx, standing, size, true)
		if !ok {
			budget.endBatch()
			return dst[:0], func() {}, ctx.Err()
		}
	}
}

// startRead returns how the batches before this one have fared.
func (b *Backlog) startRead() standing {
	advanced := b.advanced.Swap(false)
	switch {
	case !b.recent.enabled():
		return failing
	case advanced:
		return healthy
	}
	return untried
}

// detach copies the items' data, so that a small batch does not keep whole blocks in memory.
func detach(items []Item) {
	for i := range items {
		items[i].Data = bytes.Clone(items[i].Data)
	}
}
