package store

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

func TestTheIndexIsTheSameWhetherOrNotRecordsAreReadBack(t *testing.T) {
	f := newFixture(t, 1<<20)
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		record := queue.Item{
			Data: bytes.Repeat([]byte("x"), random.IntN(3000)), // The larger ones are compressed.
			Meta: &queue.Meta{Sender: string(rune('a' + random.IntN(3)))},
		}
		commit := func(log queue.Log, blocks []*queue.Block) error {
			_, err := log.Append(blocks).Wait()
			return err
		}
		switch random.IntN(10) {
		case 0: // As from another node.
			f.must(commit(f.records, []*queue.Block{blockOf(record)}))
		case 1:
			f.must(f.holder.withIndex(func(*index) {}))
		default:
			f.must(f.Add(t.Context(), record, commit))
		}
	}
	f.must(f.holder.withIndex(func(kept *index) {
		read, err := f.holder.load()
		f.must(err)
		sameEntries := slices.Equal(slices.Collect(kept.waiting.from(0)), slices.Collect(read.waiting.from(0)))
		if !sameEntries || !slices.Equal(kept.extents, read.extents) || kept.end != read.end {
			t.Errorf("kept %v up to %v, but the log gives %v up to %v", kept.extents, kept.end, read.extents, read.end)
		}
	}))
}
