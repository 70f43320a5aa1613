package store

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTableAgreesWithAMap(t *testing.T) {
	const ids = 8 * pageEntries
	var tab table
	model, random := map[uint64]bool{}, rand.New(rand.NewPCG(1, 1))
	for step := range 20 * ids {
		id := random.Uint64N(ids)
		// The table fills and empties in turn.
		if filling := step/(5*ids)%2 == 0; filling == (random.IntN(20) > 0) {
			tab.put(entry{id: id})
			model[id] = true
		} else if _, found := tab.remove(id); found == model[id] {
			delete(model, id)
		} else {
			t.Fatalf("removing %d found it: %v", id, found)
		}
		if step%500 != 0 {
			continue
		}
		var got []uint64
		for e := range tab.below(id) {
			got = append(got, e.id)
		}
		slices.Reverse(got)
		for e := range tab.from(id) {
			got = append(got, e.id)
		}
		if !slices.Equal(got, slices.Sorted(maps.Keys(model))) || tab.count != len(model) {
			t.Fatalf("step %d: the table has %d entries and counts %d, want %d", step, len(got), tab.count, len(model))
		}
	}
}
