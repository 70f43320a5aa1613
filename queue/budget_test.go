package queue_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// The budget belongs to the process, so these tests do not run in parallel.

// read takes a batch, unless it would have to wait for room, and holds it until the test ends.
func read(t *testing.T, b *queue.Backlog) ([]queue.Item, error) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	items, release, err := b.Read(ended, nil, queue.Mark{}, everything)
	t.Cleanup(release)
	t.Cleanup(release) // A second call does nothing.
	return items, err
}

// backlogOf returns a backlog whose items are read from its log.
func backlogOf(t *testing.T, items ...queue.Item) *queue.Backlog {
	log := new(memoryLog)
	log.add(items)
	return openBacklog(t, log, new(queue.Mark))
}

func TestBatchesThatHangLeaveRoomForOthers(t *testing.T) {
	log := new(memoryLog)
	log.add(slices.Repeat([]queue.Item{{Data: make([]byte, 10<<10)}}, 500))
	var held uint64
	for range 200 {
		items, err := read(t, openBacklog(t, log, new(queue.Mark)))
		if err != nil || len(items) < 10 {
			t.Fatalf("with %d bytes held, a batch has %d items: %v", held, len(items), err)
		}
		held += amountOf(items).Bytes
	}
	if held > 128<<20 {
		t.Fatalf("200 batches hold %d bytes", held)
	}
}

func TestALargeItemIsHeldOnce(t *testing.T) {
	item := queue.Item{ID: queue.NewIDs(1), Data: bytes.Repeat([]byte("large"), 5<<20)}
	first, err := read(t, backlogOf(t, item))
	check(t, err)
	second, err := read(t, backlogOf(t, item))
	if err != nil || &first[0].Data[0] != &second[0].Data[0] {
		t.Fatalf("the second backlog has a copy of its own, or %v", err)
	}

	// An item with the same id need not be the same. Failing queues now wait, but others do not.
	item.Data = bytes.Repeat([]byte("other"), 3<<20)
	b := backlogOf(t, item)
	if items, err := read(t, b); !errors.Is(err, context.Canceled) || len(items) > 0 {
		t.Fatalf("a failing queue got %d items and %v", len(items), err)
	}
	b.Cache(true)
	if items, err := read(t, b); err != nil || !bytes.Equal(items[0].Data, item.Data) {
		t.Fatalf("a queue that keeps up got other bytes, or %v", err)
	}
}

func TestBacklogsThatShareABlockEachGetTheirOwnPlaces(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	shared := randomItems(r, 5, 50)
	block := queue.Encode(shared)[0]
	var backlogs []*queue.Backlog
	var starts []queue.Mark
	for n := range 3 {
		log := new(memoryLog)
		log.add(randomItems(r, n+1, 50))
		b := openBacklog(t, log, new(queue.Mark))
		b.Cache(true)
		backlogs, starts = append(backlogs, b), append(starts, log.end)
		log.end = log.end.Add(block.Amount)
		log.watcher([]queue.Stored{{At: starts[n], Block: block}})
	}
	for n, b := range backlogs {
		place(shared, starts[n])
		wantItems(t, peek(t, b, starts[n], everything), shared)
	}
}
