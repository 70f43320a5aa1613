package queue

import (
	"encoding/binary"
	"math"
	"slices"
	"sort"
)

// Span is the part of a log from one mark up to another.
type Span struct{ From, To Mark }

// Mode is an operator's order to a subqueue. It is kept in the cursor, so that
// it can be changed on a full disk.
type Mode uint8

// The modes. Their numbers are part of the disk format.
const (
	Running Mode = iota
	Stopped
	OneByOne
)

// Cursor records which items of a log are settled: delivered, dead or removed.
// It is mostly one span from the log's start; the items settled beyond that
// are what a partial reply leaves, and the tombstones of single deletes.
type Cursor struct {
	Mode    Mode
	spans   []Span // sorted, and no two touch
	settled Mark
}

// Settled is the amount that is settled.
func (c *Cursor) Settled() Mark { return c.settled }

// End is the place after the last settled item.
func (c *Cursor) End() Mark {
	if len(c.spans) == 0 {
		return Mark{}
	}
	return c.spans[len(c.spans)-1].To
}

// Clone returns an independent copy.
func (c *Cursor) Clone() *Cursor { return &Cursor{c.Mode, slices.Clone(c.spans), c.settled} }

// reaching returns the index of the first span that ends at or after item n.
func (c *Cursor) reaching(n uint64) int {
	return sort.Search(len(c.spans), func(i int) bool { return c.spans[i].To.Items >= n })
}

// Skip returns the first place at or after m whose item is not settled.
func (c *Cursor) Skip(m Mark) Mark {
	if i := c.reaching(m.Items + 1); i < len(c.spans) && c.spans[i].From.Items <= m.Items {
		return c.spans[i].To
	}
	return m
}

// unsettledUntil returns the number of the first settled item after the unsettled item n.
func (c *Cursor) unsettledUntil(n uint64) uint64 {
	if i := c.reaching(n + 1); i < len(c.spans) {
		return c.spans[i].From.Items
	}
	return math.MaxUint64
}

// Covers reports whether the items numbered from up to, but not including, to are all settled.
func (c *Cursor) Covers(from, to uint64) bool { return c.Skip(Mark{Items: from}).Items >= to }

// Settle adds a span and returns the amount that was not settled before.
func (c *Cursor) Settle(s Span) Mark {
	if s.To.Items <= s.From.Items {
		return Mark{}
	}
	first := c.reaching(s.From.Items)
	last := first
	var known Mark
	for ; last < len(c.spans) && c.spans[last].From.Items <= s.To.Items; last++ {
		old := c.spans[last]
		known = known.Add(old.To.Sub(old.From))
		if old.From.Items < s.From.Items {
			s.From = old.From
		}
		if old.To.Items > s.To.Items {
			s.To = old.To
		}
	}
	c.spans = slices.Replace(c.spans, first, last, s)
	added := s.To.Sub(s.From).Sub(known)
	c.settled = c.settled.Add(added)
	return added
}

// AppendBinary appends the mode, then each span's two marks as distances from the mark before.
func (c *Cursor) AppendBinary(dst []byte) ([]byte, error) {
	dst = append(dst, byte(c.Mode))
	var last Mark
	for _, s := range c.spans {
		for _, m := range [...]Mark{s.From, s.To} {
			step := m.Sub(last)
			dst = binary.AppendUvarint(binary.AppendUvarint(dst, step.Items), step.Bytes)
			last = m
		}
	}
	return dst, nil
}

// UnmarshalBinary reads what AppendBinary wrote.
func (c *Cursor) UnmarshalBinary(data []byte) error {
	in := decoder{rest: data}
	*c = Cursor{Mode: Mode(in.byte())}
	var last Mark
	for len(in.rest) > 0 {
		from := last.Add(Mark{in.uvarint(), in.uvarint()})
		to := from.Add(Mark{in.uvarint(), in.uvarint()})
		if from.Items < last.Items || to.Items < from.Items || from.Bytes < last.Bytes || to.Bytes < from.Bytes {
			in.fail() // A sum overflowed.
		}
		c.Settle(Span{from, to})
		last = to
	}
	return in.err
}
