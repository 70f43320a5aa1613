package disk

import (
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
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

func TestItemsThatAreMovingAreNotTakenForDamaged(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	events := slices.Concat(r.add("moves"), r.add("stays"), r.add("moves too"))
	items := r.peek(3)
	moving := []queue.Item{items[0], items[2]}
	dead := queue.Append{Log: r.openLog(queue.LogOptions{Name: "q/dead"}), Blocks: queue.Encode(moving)}
	write := queue.Write{Appends: []queue.Append{dead}, Source: r.log, Settled: queue.Spans(moving)}
	_, err := r.backend.Write(write).Wait()
	check(t, err)

	seen := r.peek(3) // as a request for the status does, before the mover has told the backlog
	settled, err := r.backlog.Settle(queue.Spans(moving), false)
	check(t, err)
	if len(seen) != 1 || settled.Items != 2 {
		t.Errorf("a reader saw %d items, and the mover counted %d", len(seen), settled.Items)
	}
	r.want(events[1:2], 0)
}
