package ingest

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestNoFamilyOutgrowsItsBounds(t *testing.T) {
	rnd := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		most := 1 << rnd.IntN(11)
		generation := []Lineage{LineageOf(nil)}
		for depth := 0; len(generation) > 0; depth++ {
			if depth > maxHops || len(generation) > maxFanout {
				t.Fatalf("generation %d has %d events", depth, len(generation))
			}
			var next []Lineage
			total := 0
			for _, parent := range generation {
				children, size := 1+rnd.IntN(most), rnd.IntN(1<<20)
				if l, err := parent.Next(children, size); err == nil {
					stored := LineageOf(new(Route).Meta(l))
					next = append(next, slices.Repeat([]Lineage{stored}, children)...)
					total += size
				}
			}
			if total > maxBytes {
				t.Fatalf("generation %d has %d bytes", depth, total)
			}
			generation = next
		}
	}
}

func TestAForgedLineageGainsNothing(t *testing.T) {
	for _, header := range []string{"", "x", "-5;1", "1;0", "1;-1", "99999999999999999999;1"} {
		if l, ok := parseLineage([]string{header}); ok {
			t.Errorf("%q gave %v", header, l)
		}
	}
	for _, header := range []string{"9223372036854775807;1", "1;9223372036854775807"} {
		l, _ := parseLineage([]string{header})
		if _, err := l.Next(2, 1); err == nil {
			t.Errorf("%q may have children", header)
		}
	}
}
