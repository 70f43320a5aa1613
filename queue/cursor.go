package queue

import (
	"iter"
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
// It is mostly one span from the log's start, but single deletes can leave
// millions. So the spans are kept encoded, at about five bytes each, in chunks
// that never change and that clones share.
type Cursor struct {
	Mode    Mode
	chunks  []*chunk // Their spans are sorted, and no two touch.
	settled Mark
}

// chunkSpans is the most spans in a chunk. Each lookup decodes one chunk.
const chunkSpans = 48

// chunk is a run of spans, as appendSpan wrote them.
type chunk struct {
	end     Mark // of the last span
	encoded []byte
}

func newChunk(spans []Span) *chunk {
	var buf [8 * chunkSpans]byte
	encoded := buf[:0]
	var last Mark
	for _, s := range spans {
		encoded = appendSpan(encoded, last, s)
		last = s.To
	}
	return &chunk{end: last, encoded: slices.Clone(encoded)}
}

// appendSpan appends a span's two marks, each as its distance from the mark before.
func appendSpan(dst []byte, last Mark, s Span) []byte {
	return AppendMark(AppendMark(dst, s.From.Sub(last)), s.To.Sub(s.From))
}

// span reads what appendSpan wrote.
func (d *Decoder) span(last Mark) Span {
	from := last.Add(d.Mark())
	return Span{from, from.Add(d.Mark())}
}

// spans yields the chunk's spans in order.
func (c *chunk) spans(yield func(Span) bool) {
	var s Span
	in := Decoder{Rest: c.encoded}
	for len(in.Rest) > 0 {
		s = in.span(s.To)
		if !yield(s) {
			return
		}
	}
}

// Settled is the amount that is settled.
func (c *Cursor) Settled() Mark { return c.settled }

// End is the place after the last settled item.
func (c *Cursor) End() Mark {
	if len(c.chunks) == 0 {
		return Mark{}
	}
	return c.chunks[len(c.chunks)-1].end
}

// Clone returns an independent copy.
func (c *Cursor) Clone() *Cursor { return &Cursor{c.Mode, slices.Clone(c.chunks), c.settled} }

// Spans yields what is settled, in order.
func (c *Cursor) Spans() iter.Seq[Span] { return c.Since(new(Cursor)) }

// Since yields, in order, the spans that older does not wholly cover. If one
// cursor descends from a clone of the other, it decodes only what has changed.
func (c *Cursor) Since(older *Cursor) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		known := older.chunks
		for _, ch := range c.chunks {
			for len(known) > 0 && known[0].end.Items < ch.end.Items {
				known = known[1:]
			}
			if len(known) > 0 && known[0] == ch {
				continue
			}
			for s := range ch.spans {
				if !older.Covers(s.From.Items, s.To.Items) && !yield(s) {
					return
				}
			}
		}
	}
}

// chunkReaching returns the index of the first chunk that ends at or after item n.
func (c *Cursor) chunkReaching(n uint64) int {
	return sort.Search(len(c.chunks), func(i int) bool { return c.chunks[i].end.Items >= n })
}

// spanAfter returns the first span that ends after item n. If there is none, it returns one that no item reaches.
func (c *Cursor) spanAfter(n uint64) Span {
	if i := c.chunkReaching(n + 1); i < len(c.chunks) {
		for s := range c.chunks[i].spans {
			if s.To.Items > n {
				return s
			}
		}
	}
	return Span{Mark{Items: math.MaxUint64}, Mark{Items: math.MaxUint64}}
}

// Skip returns the first place at or after m whose item is not settled.
func (c *Cursor) Skip(m Mark) Mark {
	if s := c.spanAfter(m.Items); s.From.Items <= m.Items {
		return s.To
	}
	return m
}

// unsettled returns the numbers of the first item at or after m that is not settled, and of the next that is.
func (c *Cursor) unsettled(m Mark) (from, until uint64) {
	from = c.Skip(m).Items
	return from, c.spanAfter(from).From.Items
}

// Covers reports whether the items numbered from up to, but not including, to are all settled.
func (c *Cursor) Covers(from, to uint64) bool { return c.Skip(Mark{Items: from}).Items >= to }

// Settle adds a span and returns the amount that was not settled before.
func (c *Cursor) Settle(s Span) Mark {
	if s.To.Items <= s.From.Items {
		return Mark{}
	}
	// The chunks from first up to stop hold every span that s touches. A span after all others joins the last chunk.
	first := max(0, min(c.chunkReaching(s.From.Items), len(c.chunks)-1))
	stop := min(c.chunkReaching(s.To.Items+1)+1, len(c.chunks))

	var buf [2*chunkSpans + 1]Span
	kept := buf[:0]
	before := 0    // how many of kept come before s
	var known Mark // the part of s that was settled already
	for _, ch := range c.chunks[first:stop] {
		for old := range ch.spans {
			switch {
			case old.To.Items < s.From.Items:
				kept = append(kept, old)
				before++
			case old.From.Items > s.To.Items:
				kept = append(kept, old)
			default:
				known = known.Add(old.To.Sub(old.From))
				s = s.join(old)
			}
		}
	}
	added := s.To.Sub(s.From).Sub(known)
	if added.Items > 0 {
		c.chunks = slices.Replace(c.chunks, first, stop, newChunks(slices.Insert(kept, before, s))...)
		c.settled = c.settled.Add(added)
	}
	return added
}

// join returns the shortest span that holds both.
func (s Span) join(other Span) Span {
	if other.From.Items < s.From.Items {
		s.From = other.From
	}
	if other.To.Items > s.To.Items {
		s.To = other.To
	}
	return s
}

// newChunks divides spans evenly among as few chunks as hold them.
func newChunks(spans []Span) []*chunk {
	chunks := make([]*chunk, (len(spans)+chunkSpans-1)/chunkSpans)
	for i := range chunks {
		chunks[i] = newChunk(spans[i*len(spans)/len(chunks) : (i+1)*len(spans)/len(chunks)])
	}
	return chunks
}

// EncodedSize is about the length of what AppendBinary appends.
func (c *Cursor) EncodedSize() int {
	size := 1
	for _, ch := range c.chunks {
		size += len(ch.encoded)
	}
	return size
}

// AppendBinary appends the mode, then each span's two marks as distances from the mark before.
func (c *Cursor) AppendBinary(dst []byte) ([]byte, error) {
	dst = append(dst, byte(c.Mode))
	var last Mark
	for s := range c.Spans() {
		dst = appendSpan(dst, last, s)
		last = s.To
	}
	return dst, nil
}

// UnmarshalBinary reads what AppendBinary wrote.
func (c *Cursor) UnmarshalBinary(data []byte) error {
	in := Decoder{Rest: data}
	*c = Cursor{Mode: Mode(in.Byte())}
	var run []Span // for the next chunk
	var last Mark
	for len(in.Rest) > 0 {
		s := in.span(last)
		overflowed := s.From.Items < last.Items || s.From.Bytes < last.Bytes || s.To.Bytes < s.From.Bytes
		touches := c.settled.Items > 0 && s.From.Items == last.Items
		if overflowed || touches || s.To.Items <= s.From.Items {
			return ErrMalformed
		}
		if len(run) == chunkSpans {
			c.chunks = append(c.chunks, newChunk(run))
			run = run[:0]
		}
		run = append(run, s)
		c.settled = c.settled.Add(s.To.Sub(s.From))
		last = s.To
	}
	c.chunks = append(c.chunks, newChunks(run)...)
	return in.Err
}
