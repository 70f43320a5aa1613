package store

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

const (
	recordsInExtent = 16
	extentsInFull   = 7 // They are under the half of max_size from which that calls for compaction.
)

// onAFullDisk deletes the records that doomed picks, one by one, from an inbox on a disk that is nearly full.
// It returns the size before and after, and the bytes that compaction copied.
func onAFullDisk(t *testing.T, doomed func(n int) bool) (before, after, copied int64) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2<<20)
		body := noise(rand.New(rand.NewPCG(1, 1)), int(f.extentSize())/recordsInExtent-10)
		for range recordsInExtent * extentsInFull {
			f.must(f.put("a", body))
		}
		f.restart()
		before = f.Size()
		end := f.records.End()
		f.diskLow.Store(true)
		for n, id := range f.ids() {
			if doomed(n) {
				f.must(f.delete(id))
				time.Sleep(60 * time.Millisecond)
			}
		}
		time.Sleep(10 * time.Second)
		after, copied = f.Size(), int64(f.records.End().Sub(end).Bytes)
	})
	return before, after, copied
}

func TestSlowDeletesOnAFullDiskFreeAllTheirSpace(t *testing.T) {
	t.Parallel()
	before, after, copied := onAFullDisk(t, func(n int) bool { return n%2 == 1 })
	if after > before*55/100 || copied > before*55/100 {
		t.Fatalf("of %d bytes, half were deleted; %d were copied and %d are left", before, copied, after)
	}
}

// The copies would use up the journal's last room, which deletes need.
func TestCompactionNeverTakesMoreOfAFullDiskThanItFrees(t *testing.T) {
	t.Parallel()
	before, after, _ := onAFullDisk(t, func(n int) bool { return n%2 == 1 && n/recordsInExtent%2 == 1 })
	if after > before {
		t.Fatalf("the inbox grew from %d bytes to %d", before, after)
	}
}
