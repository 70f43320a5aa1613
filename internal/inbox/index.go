package inbox

import (
	"math"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"

	"github.com/bulkhub/bulkhub/queue"
)

// index says which records exist, whose they are and where they lie, in 16
// bytes for each. The log and the journal can always make it again.
type index struct {
	entries table
	gone    int               // deleted entries that are not swept yet
	moved   map[uint64]uint64 // by id, the place of each record that has left its first
	extents []extent          // in the log's order
	end     queue.Mark        // how much of the log is indexed
}

type entry struct {
	id     uint64
	sender uint32 // 0 once it is deleted
	size   uint32 // on disk
}

// extent is a run of the log whose storage is given back in one piece. The
// log's cursor settles whole extents, so it stays short however deletes fall.
type extent struct {
	queue.Span
	size, live uint64 // the bytes on disk of all its records, and of those not deleted or moved
}

// location is where a record lies now.
type location struct{ ID, Place uint64 }

// query selects records. A Before of 0 is no bound.
type query struct {
	Sender        string
	After, Before uint64
	Limit         int
	Newest        bool
}

// senderKey stands for a name, so that strangers who make names up use no
// memory for them. Two names may share one: the records have the last word.
func senderKey(name string) uint32 { return uint32(xxhash.Sum64String(name))%math.MaxUint32 + 1 }

func newIndex() *index { return &index{moved: map[uint64]uint64{}} }

func (x *index) count() int { return x.entries.n - x.gone }

func (x *index) place(id uint64) uint64 {
	if place, ok := x.moved[id]; ok {
		return place
	}
	return id - 1
}

func (x *index) locate(id uint64) (location, bool) {
	i, ok := x.entries.search(id)
	return location{id, x.place(id)}, ok && x.entries.at(i).sender != 0
}

// add indexes the log's next record, in a new extent if the last has reached extentSize.
func (x *index) add(e entry, at queue.Span, extentSize uint64) {
	if n := len(x.extents); n == 0 || x.extents[n-1].size >= extentSize || x.extents[n-1].To != at.From {
		x.extents = append(x.extents, extent{Span: at})
	}
	last := &x.extents[len(x.extents)-1]
	last.To, last.size, last.live = at.To, last.size+uint64(e.size), last.live+uint64(e.size)
	if e.id == at.From.Items+1 {
		x.entries.push(e)
		return
	}
	i, known := x.entries.search(e.id)
	if known {
		x.drop(i)
		*x.entries.at(i), x.gone = e, x.gone-1
	} else {
		x.entries.insert(i, e)
	}
	x.moved[e.id] = at.From.Items
}

// drop deletes the i-th entry, and reports whether it was there.
func (x *index) drop(i int) bool {
	e := x.entries.at(i)
	if e.sender == 0 {
		return false
	}
	place := x.place(e.id)
	at := sort.Search(len(x.extents), func(i int) bool { return x.extents[i].To.Items > place })
	if at < len(x.extents) && x.extents[at].From.Items <= place {
		x.extents[at].live -= uint64(e.size)
	}
	delete(x.moved, e.id)
	e.sender = 0
	x.gone++
	return true
}

// remove deletes records, and returns how many of them there were.
func (x *index) remove(ids []uint64) (n uint64) {
	for _, id := range ids {
		if i, ok := x.entries.search(id); ok && x.drop(i) {
			n++
		}
	}
	if x.gone > x.entries.n/4 {
		x.entries.sweep()
		x.gone = 0
	}
	return n
}

// removeSettled deletes the records that a cursor covers, which it seldom does for any.
func (x *index) removeSettled(cursor *queue.Cursor) {
	probe := cursor.Clone()
	if !slices.ContainsFunc(x.extents, func(e extent) bool { return e.live > 0 && probe.Settle(e.Span) != e.To.Sub(e.From) }) {
		return
	}
	var ids []uint64
	x.each(query{}, func(id uint64) bool {
		if place := x.place(id); cursor.Covers(place, place+1) {
			ids = append(ids, id)
		}
		return true
	})
	x.remove(ids)
}

// each gives see the ids that q selects, in its order, until see returns false. It ignores q.Limit.
func (x *index) each(q query, see func(id uint64) bool) {
	from, found := x.entries.search(q.After)
	if found {
		from++
	}
	to := x.entries.n
	if q.Before > 0 {
		to, _ = x.entries.search(q.Before)
	}
	i, step, key := from, 1, senderKey(q.Sender)
	if q.Newest {
		i, step = to-1, -1
	}
	for ; from <= i && i < to; i += step {
		if e := x.entries.at(i); (e.sender == key || q.Sender == "" && e.sender != 0) && !see(e.id) {
			return
		}
	}
}

func (x *index) page(q query) (found []location) {
	x.each(q, func(id uint64) bool {
		found = append(found, location{id, x.place(id)})
		return len(found) < q.Limit
	})
	return found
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

// sparse returns the extents of which at most a share is live, except the one that is still growing.
func (x *index) sparse(share float64) (spans []queue.Span) {
	for _, e := range x.extents {
		if float64(e.live) <= share*float64(e.size) && e.To != x.end {
			spans = append(spans, e.Span)
		}
	}
	return spans
}
