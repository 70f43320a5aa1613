package store

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// This file picks the extents to compact on a disk that is nearly full. There each
// copy takes some of the journal's last room, without which no record can be deleted.

// stillFor is how long no record must have left an extent. One that is compacted in the midst
// of a run of deletes is copied twice, or leaves copies that are too full to be compacted again.
const stillFor = time.Second

// activity has, for each sparse extent by its first item, when its live bytes were last seen to change.
type activity map[uint64]lastChange

type lastChange struct {
	live uint64
	at   time.Time
}

// still returns those of the spans, which are extents in order, that have not changed for stillFor.
func (a activity) still(x *index, spans []queue.Span) (still []queue.Span) {
	now := time.Now()
	seen := make(activity, len(spans))
	for _, e := range x.extents {
		if len(seen) == len(spans) || spans[len(seen)] != e.Span {
			continue
		}
		last, known := a[e.From.Items]
		if !known || last.live != e.live {
			last = lastChange{e.live, now}
		}
		seen[e.From.Items] = last
		if now.Sub(last.at) >= stillFor {
			still = append(still, e.Span)
		}
	}
	clear(a)
	maps.Copy(a, seen)
	return still
}

// freeingFiles returns those of the spans, which are extents in order, whose compaction frees as much as it takes.
// A file is about as large as an extent but starts elsewhere, so a run of extents may free one file too few. It
// must make up for that with its deleted records, unless it borders on storage that has been given back.
func (x *index) freeingFiles(spans []queue.Span, extentSize uint64) (worthwhile []queue.Span) {
	for len(spans) > 0 {
		n := 1
		for n < len(spans) && spans[n].From == spans[n-1].To {
			n++
		}
		first, _ := slices.BinarySearchFunc(x.extents, spans[0].From.Items, func(e extent, item uint64) int {
			return cmp.Compare(e.From.Items, item)
		})
		if x.bordersOnHole(first, first+n) || wasted(x.extents[first:first+n]) >= extentSize {
			worthwhile = append(worthwhile, spans[:n]...)
		}
		spans = spans[n:]
	}
	return worthwhile
}

// bordersOnHole reports whether no extent ends where a run of extents starts, or one is missing after the run.
func (x *index) bordersOnHole(first, stop int) bool {
	holeBefore := first == 0 || x.extents[first-1].To != x.extents[first].From
	holeAfter := stop < len(x.extents) && x.extents[stop].From != x.extents[stop-1].To
	return holeBefore || holeAfter
}

func wasted(extents []extent) (bytes uint64) {
	for _, e := range extents {
		bytes += e.size - e.live
	}
	return bytes
}
