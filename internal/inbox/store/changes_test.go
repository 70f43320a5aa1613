package store

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// storedIndex returns an index of n records, and its snapshot. The first has moved, and the second is retained.
func storedIndex(n uint64) (x *index, items [][]byte) {
	x = newIndex()
	for at := range n + 1 {
		x.end = queue.Mark{Items: at + 1}
		e := entry{id: at%n + 1, sender: uint32(at%3 + 1), size: 90}
		x.add(e, queue.Span{From: queue.Mark{Items: at}, To: x.end}, 10_000, math.MaxUint64)
	}
	x.apply(change{changeClaim, 1234, []uint64{1}})
	x.apply(change{changeRetain, 5678, []uint64{2}})
	for item := range x.snapshot() {
		items = append(items, bytes.Clone(item))
	}
	return x, items
}

// contents is what an index holds, whatever its pages are.
func contents(x *index) []any {
	if x == nil {
		return nil
	}
	return []any{slices.Collect(x.waiting.from(0)), slices.Collect(x.retained.from(0)), x.moved, x.extents, x.end}
}

func TestASnapshotCountsOnlyOnceItIsWhole(t *testing.T) {
	x, items := storedIndex(2*entriesPerItem + 2)
	changes := []change{{changeRemove, 0, []uint64{7, 3}}, {changeClaim, 99, []uint64{9}}}
	for written := range len(items) + 1 {
		var h history
		for _, item := range slices.Concat([][]byte{changes[0].encode()}, items[:written], [][]byte{changes[1].encode()}) {
			if err := h.read(item); err != nil {
				t.Fatal(err)
			}
		}
		var want *index
		if written == len(items) {
			want = x
		}
		if !reflect.DeepEqual(contents(h.index), contents(want)) || !reflect.DeepEqual(h.changes, changes) {
			t.Errorf("with %d of %d items: the wrong index, or the changes %v", written, len(items), h.changes)
		}
	}
}

func TestASnapshotOfFormat1IsRead(t *testing.T) {
	var h history
	for _, item := range [][]byte{{2, 2, 5, 50, 1, 0, 0, 5, 50, 99, 40, 1, 4}, {3, 1, 7, 20, 2, 1, 20}, {1, 3}} {
		if err := h.read(item); err != nil {
			t.Fatal(err)
		}
	}
	want := []entry{{id: 1, sender: 7, size: 20}, {id: 3, sender: 6, size: 20}}
	if got := slices.Collect(h.index.waiting.from(0)); !slices.Equal(got, want) || h.index.position(1) != 4 {
		t.Errorf("got %+v, with the first at %d", got, h.index.position(1))
	}
	if n := h.index.apply(h.changes[0]); n != 1 || h.index.get(3) != nil {
		t.Errorf("the deletion took %d records", n)
	}
}

func FuzzHistory(f *testing.F) {
	_, items := storedIndex(2)
	f.Add(items[0], items[1], items[2])
	f.Fuzz(func(t *testing.T, first, second, third []byte) {
		var h, again history
		if h.read(first) != nil || h.read(second) != nil || h.read(third) != nil || h.index == nil {
			return
		}
		for item := range h.index.snapshot() {
			if err := again.read(item); err != nil {
				t.Fatal(err)
			}
		}
		if !reflect.DeepEqual(contents(h.index), contents(again.index)) {
			t.Error("the index changes on the way")
		}
	})
}
