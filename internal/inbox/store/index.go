package store

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"

	"github.com/bulkhub/bulkhub/queue"
)

// index says which records exist, whose they are and where they lie. The two logs can always make it again.
type index struct {
	waiting, retained table
	// moved has the position of each record that has left its first one, by id.
	moved   map[uint64]uint64
	extents []extent // in the log's order
	// end is how much of the log is indexed.
	end queue.Mark
}

// extent is a run of the log whose storage is given back in one piece. The
// log's cursor settles whole extents, so it stays short however deletes fall.
type extent struct {
	queue.Span
	// size is the bytes on disk of all its records, and live of those that the index points to.
	size, live uint64
}

// senderKey stands for a name, so that strangers who make names up use no memory
// for them. Two names may share a key, so readers check the record's own name.
func senderKey(name string) uint32 { return uint32(xxhash.Sum64String(name))%math.MaxUint32 + 1 }

func newIndex() *index { return &index{moved: map[uint64]uint64{}} }

func (x *index) count() int { return x.waiting.count + x.retained.count }

func (x *index) table(retained bool) *table {
	if retained {
		return &x.retained
	}
	return &x.waiting
}

// get returns the entry of a waiting or a retained record, or nil.
func (x *index) get(id uint64) *entry { return cmp.Or(x.waiting.get(id), x.retained.get(id)) }

func (x *index) position(id uint64) uint64 {
	if position, ok := x.moved[id]; ok {
		return position
	}
	return id - 1
}

// pointsTo reports whether the copy of a record at a position is the one that counts.
func (x *index) pointsTo(id, position uint64) bool {
	return x.get(id) != nil && x.position(id) == position
}

// add indexes the log's next item. A copy that compaction made takes the place
// of its original. If the index has no original, the record was deleted while
// it was copied, unless its id is at least unseen: the index has then never met it.
func (x *index) add(e entry, at queue.Span, extentSize, unseen uint64) {
	last := x.growLastExtent(at, uint64(e.size), extentSize)
	if e.id == at.From.Items+1 {
		x.waiting.put(e)
		last.live += uint64(e.size)
		return
	}
	if original := x.get(e.id); original != nil {
		x.vacate(*original)
		original.size = e.size
	} else if e.id >= unseen {
		x.waiting.put(e)
	} else {
		return
	}
	last.live += uint64(e.size)
	x.moved[e.id] = at.From.Items
}

func (x *index) growLastExtent(at queue.Span, size, extentSize uint64) *extent {
	n := len(x.extents)
	if n == 0 || x.extents[n-1].size >= extentSize || x.extents[n-1].To != at.From {
		x.extents = append(x.extents, extent{Span: at})
	}
	last := &x.extents[len(x.extents)-1]
	last.To = at.To
	last.size += size
	return last
}

// vacate notes that a record no longer needs the place where it lies.
func (x *index) vacate(e entry) {
	position := x.position(e.id)
	at := sort.Search(len(x.extents), func(i int) bool { return x.extents[i].To.Items > position })
	if at < len(x.extents) && x.extents[at].From.Items <= position {
		x.extents[at].live -= uint64(e.size)
	}
	delete(x.moved, e.id)
}

// remove forgets waiting or retained records, and returns how many of them there were.
func (x *index) remove(ids []uint64) (n uint64) {
	for _, id := range ids {
		e, found := x.waiting.remove(id)
		if !found {
			e, found = x.retained.remove(id)
		}
		if found {
			x.vacate(e)
			n++
		}
	}
	return n
}

// apply makes a change, and returns how many records it changed.
func (x *index) apply(c change) (n uint64) {
	if c.kind == changeRemove {
		return x.remove(c.ids)
	}
	for _, id := range c.ids {
		e := x.waiting.get(id)
		if e == nil {
			continue
		}
		e.time = c.time
		if c.kind == changeRetain {
			x.retained.put(*e)
			x.waiting.remove(id)
		}
		n++
	}
	return n
}

// removeSettled forgets the records whose storage has been given back.
func (x *index) removeSettled(cursor *queue.Cursor) {
	probe := cursor.Clone()
	partlySettled := func(e extent) bool { return e.live > 0 && probe.Settle(e.Span) != e.To.Sub(e.From) }
	if !slices.ContainsFunc(x.extents, partlySettled) {
		return
	}
	x.remove(x.recordsAt(func(position uint64) bool { return cursor.Covers(position, position+1) }))
}

// recordsIn returns the ids of the records in a span that was an extent.
func (x *index) recordsIn(span queue.Span) []uint64 {
	if !slices.ContainsFunc(x.extents, func(e extent) bool { return e.From == span.From && e.live > 0 }) {
		return nil
	}
	return x.recordsAt(func(position uint64) bool { return span.From.Items <= position && position < span.To.Items })
}

// recordsAt returns the ids of the records at some positions. It looks at every entry.
func (x *index) recordsAt(chosen func(position uint64) bool) (ids []uint64) {
	for _, t := range []*table{&x.waiting, &x.retained} {
		for e := range t.from(0) {
			if chosen(x.position(e.id)) {
				ids = append(ids, e.id)
			}
		}
	}
	return ids
}

// within yields the entries within a range's bounds and among its IDs, in its order.
func (x *index) within(r Range) iter.Seq[entry] {
	t, before := x.table(r.Retained), cmp.Or(r.Before, math.MaxUint64)
	entries := t.from(r.After)
	switch {
	case r.IDs != nil:
		entries = slices.Values(t.among(r))
	case r.Newest:
		entries = t.below(before)
	}
	return func(yield func(entry) bool) {
		for e := range entries {
			if r.Newest && e.id <= r.After || !r.Newest && e.id >= before {
				return
			}
			if r.After < e.id && e.id < before && !yield(e) {
				return
			}
		}
	}
}

// among returns the entries that a range's IDs name, in its order.
func (t *table) among(r Range) (entries []entry) {
	for _, id := range r.IDs {
		if e := t.get(id); e != nil {
			entries = append(entries, *e)
		}
	}
	if r.Newest {
		slices.Reverse(entries)
	}
	return entries
}

// takeEmpty forgets the extents that hold no record any more, and returns them.
func (x *index) takeEmpty() (spans []queue.Span) {
	x.extents = slices.DeleteFunc(x.extents, func(e extent) bool {
		if e.live == 0 {
			spans = append(spans, e.Span)
		}
		return e.live == 0
	})
	return spans
}

// sparse returns the extents of which at most a share is live, except one that is still growing.
func (x *index) sparse(share float64, extentSize uint64) (spans []queue.Span) {
	for _, e := range x.extents {
		growing := e.To == x.end && e.size < extentSize
		if float64(e.live) <= share*float64(e.size) && !growing {
			spans = append(spans, e.Span)
		}
	}
	return spans
}
