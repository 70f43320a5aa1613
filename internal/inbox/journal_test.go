package inbox

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// storedIndex returns an index of n records, the first of which has moved, and its items.
func storedIndex(n uint64) (x *index, items [][]byte) {
	x = newIndex()
	for at := range n + 1 {
		x.end = queue.Mark{Items: at + 1}
		x.add(entry{at%n + 1, uint32(at%3 + 1), 90}, queue.Span{From: queue.Mark{Items: at}, To: x.end}, 10_000)
	}
	for item := range x.encode {
		items = append(items, bytes.Clone(item))
	}
	return x, items
}

func TestAnIndexCountsOnlyOnceItIsWhole(t *testing.T) {
	x, items := storedIndex(2*tablePage + 1)
	for written := range len(items) + 1 {
		var r recovery
		for _, item := range slices.Concat([][]byte{encodeDeletes([]uint64{7, 3})}, items[:written], [][]byte{encodeDeletes([]uint64{9})}) {
			if err := r.read(item); err != nil {
				t.Fatal(err)
			}
		}
		index, deleted := (*index)(nil), []uint64{7, 3, 9}
		if written == len(items) {
			index = x
		}
		if !reflect.DeepEqual(r.index, index) || !slices.Equal(r.deleted, deleted) {
			t.Errorf("with %d of %d items: the wrong index, or the deletes %v", written, len(items), r.deleted)
		}
	}
}

func FuzzJournal(f *testing.F) {
	_, items := storedIndex(2)
	f.Add(items[0], items[1])
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var r, again recovery
		if r.read(first) != nil || r.read(second) != nil || r.index == nil {
			return
		}
		for item := range r.index.encode {
			if err := again.read(item); err != nil {
				t.Fatal(err)
			}
		}
		if !reflect.DeepEqual(r.index, again.index) {
			t.Error("the index changes on the way")
		}
	})
}
