package queue_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func seeds(t *testing.T, n uint64, test func(*testing.T, *rand.Rand)) {
	for seed := range n {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 1))) })
	}
}

func noise(r *rand.Rand, n int) []byte {
	var seed [32]byte
	seed[0], seed[1] = byte(r.Uint32()), byte(r.Uint32())
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(seed).Read(data)
	return data
}

// randomItems varies every field that a block stores, in runs as publishers make them.
func randomItems(r *rand.Rand, n, maxSize int) []queue.Item {
	metas := []*queue.Meta{
		nil,
		{Tags: []string{"a", "", "b,c"}, Hops: 3, Fanout: 70},
		{Method: "PUT", Header: map[string][]string{"X-Raw": {"\xff\x00", ""}, "Accept": {"*/*"}}},
		{Rejection: &queue.Rejection{Time: time.Unix(1700000000, 5).UTC(), Status: 400, Reason: "no"}},
	}
	items := make([]queue.Item, n)
	var it queue.Item
	for i := range items {
		it.ID.N++
		switch r.IntN(12) {
		case 0:
			it.ID = queue.DerivedID(noise(r, 16))
		case 1:
			it.ID.N = r.Uint64()
		case 2:
			it.Time = int64(r.Uint64())
		case 3:
			it.Kind = queue.Kind(r.IntN(3))
		case 4:
			it.Meta = metas[r.IntN(len(metas))]
		}
		if size := r.IntN(1 + r.IntN(maxSize)); r.IntN(4) == 0 {
			it.Data = noise(r, size)
		} else {
			it.Data = []byte(strings.Repeat("x", size))
		}
		items[i] = it
	}
	return items
}

// place gives items their places from a mark on, and returns the mark after them.
func place(items []queue.Item, at queue.Mark) queue.Mark {
	for i := range items {
		items[i].At = at
		at = items[i].End()
	}
	return at
}

func wantItems(t testing.TB, got, want []queue.Item) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d items, want %d", len(got), len(want))
	}
	for i, g := range got {
		w := want[i]
		if g.ID != w.ID || g.Time != w.Time || g.At != w.At || g.Kind != w.Kind ||
			string(g.Data) != string(w.Data) || !reflect.DeepEqual(g.Meta, w.Meta) {
			t.Fatalf("item %d is %.300s, want %.300s", i, fmt.Sprint(g), fmt.Sprint(w))
		}
	}
}

func TestIDs(t *testing.T) {
	first, next := queue.NewIDs(3), queue.NewIDs(1)
	if next.Prefix != first.Prefix || next.N < first.N+3 || first.Prefix == [12]byte{} {
		t.Fatalf("3 ids from %v were followed by %v", first, next)
	}
	for _, id := range []queue.ID{{}, first.Plus(2), queue.DerivedID([]byte(strings.Repeat("\xff", 16))).Plus(1<<31 - 1)} {
		if got, err := queue.ParseID(id.String()); got != id || err != nil || len(id.String()) != 32 {
			t.Errorf("%s reads back as %s, %v", id, got, err)
		}
	}
	for _, bad := range []string{"", "abc", strings.Repeat("z", 32), strings.Repeat("A", 32), strings.Repeat("0", 40)} {
		if _, err := queue.ParseID(bad); err == nil {
			t.Errorf("%q passed for an id", bad)
		}
	}
}
