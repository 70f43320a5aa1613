package queue_test

import (
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/bulkhub/bulkhub/queue"
)

// batchBytes is large enough for a Peek to read ahead.
const batchBytes = 300 << 10

// longBacklog returns a log of 20 blocks, each a third of a batch, and their items.
func longBacklog() (log *memoryLog, blocks [][]queue.Item) {
	log = new(memoryLog)
	for block := range 20 {
		items := make([]queue.Item, 10)
		for i := range items {
			items[i].Data = slices.Repeat([]byte{byte(10*block + i)}, batchBytes/30)
		}
		log.add(items)
		blocks = append(blocks, items)
	}
	return log, blocks
}

// watchedLog counts the blocks that are read.
type watchedLog struct {
	*memoryLog
	read int
}

func (l *watchedLog) Scan(from uint64) iter.Seq2[queue.Stored, error] {
	return func(yield func(queue.Stored, error) bool) {
		for block, err := range l.memoryLog.Scan(from) {
			l.read++
			if !yield(block, err) {
				return
			}
		}
	}
}

func TestTheNextBatchIsReadAheadAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory, blocks := longBacklog()
		log := &watchedLog{memoryLog: memory}
		b := openBacklog(t, log, new(queue.Mark))
		b.Cache(true)
		for batch := range slices.Chunk(slices.Concat(blocks...), 30) {
			wantItems(t, peek(t, b, queue.Mark{}, queue.Mark{Items: 30, Bytes: batchBytes}), batch)
			synctest.Wait()
			if want := min(int(batch[0].At.Items)/10+6, len(blocks)); log.read != want {
				t.Fatalf("%d blocks are read by the batch at item %d, want %d", log.read, batch[0].At.Items, want)
			}
			_, err := b.Settle(queue.Spans(batch), false)
			check(t, err)
		}
	})
}

func TestReadingAheadChangesNoResult(t *testing.T) {
	failure := errors.New("no disk")
	seeds(t, 20, func(t *testing.T, r *rand.Rand) {
		synctest.Test(t, func(t *testing.T) {
			log, blocks := longBacklog()
			var lost, want queue.Mark
			for _, i := range []int{12 + r.IntN(8), r.IntN(12)} {
				want, blocks[i] = want.Add(amountOf(blocks[i])), nil
				if r.IntN(2) == 0 {
					log.blocks = slices.Delete(log.blocks, i, i+1)
				} else {
					log.blocks[i].Payload = []byte{0xff}
				}
			}
			b := openBacklog(t, log, &lost)
			for waiting := slices.Concat(blocks...); b.Waiting().Items > 0; synctest.Wait() {
				b.Cache(r.IntN(8) > 0)
				log.scanErr = nil
				if r.IntN(4) == 0 {
					log.scanErr = failure
				}
				got, err := b.Peek(nil, queue.Mark{}, queue.Mark{Items: 1000, Bytes: batchBytes + r.Uint64N(batchBytes)})
				wantItems(t, got, waiting[:len(got)])
				if err != nil && !errors.Is(err, failure) {
					t.Fatal(err)
				}
				done := got[:r.IntN(len(got)+1)] // The rest is sent again.
				_, err = b.Settle(queue.Spans(done), false)
				check(t, err)
				waiting = waiting[len(done):]
			}
			if lost != want {
				t.Fatalf("%+v lost, want %+v", lost, want)
			}
		})
	})
}
