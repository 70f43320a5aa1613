package disk

import (
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/queue/queuetest"
)

func (r *rig) copyOut() {
	r.Helper()
	_, err := r.log.(*handle).copyOut(nil)
	check(r, err)
}

func TestAScanMissesNothingWhenTheSegmentAheadOfItIsDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.add("first")
	r.add(queuetest.Noise(1, hugeBlock+1)) // It is a segment by itself, and leaves a small one before it.
	r.copyOut()
	r.add("last")
	huge := r.peek(2)[1:]

	var read []uint64
	for block, err := range r.log.Scan(0) {
		check(t, err)
		if read == nil {
			r.settle(huge, true)
			r.copyOut()
		}
		read = append(read, block.At.Items)
	}
	if !slices.Equal(read, []uint64{0, 2}) {
		t.Fatalf("it read the blocks %v", read)
	}
}

func TestASegmentThatCannotBeDeletedCountsAsFreed(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	r := newRig(t, Options{FS: hookedFS{before: func(op, _ string) error {
		if op == "unlink" && broken.Load() {
			return syscall.EIO
		}
		return nil
	}}})
	events := r.fill(3)
	broken.Store(true)
	r.settle(r.peek(len(events)), true)
	if r.log.Size() != 0 || len(r.segments()) == 0 {
		t.Fatalf("%v count for %d bytes", r.segments(), r.log.Size())
	}
	broken.Store(false)
	r.wantSizeKnown()
	r.wantWorking(nil, 0)
}
