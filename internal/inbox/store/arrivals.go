package store

import (
	"math"
	"sync"

	"github.com/bulkhub/bulkhub/queue"
)

// mostArrivals bounds the records that wait to be indexed, which grow only while the index cannot be loaded.
const mostArrivals = 1 << 16

// arrivals tells the holder of the records that its own node has stored, so that it can index them without
// reading them back. It is only a shortcut: a record that it lacks is read from the log.
type arrivals struct {
	mu sync.Mutex
	// expected has the sender's key for each new record that is being appended.
	expected map[*queue.Block]uint32
	stored   []arrival // in the log's order, perhaps with gaps
}

// arrival is what the index needs of a new record.
type arrival struct {
	at           queue.Span
	sender, size uint32
}

// expect is called before a block with one new record is appended, and forget once that has ended.
func (a *arrivals) expect(block *queue.Block, sender string) {
	key := senderKey(sender)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.expected == nil {
		a.expected = map[*queue.Block]uint32{}
	}
	a.expected[block] = key
}

func (a *arrivals) forget(block *queue.Block) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.expected, block)
}

// note is told of the blocks that have become durable.
func (a *arrivals) note(added []queue.Stored) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, block := range added {
		sender, isExpected := a.expected[block.Block]
		if isExpected && len(a.stored) < mostArrivals {
			size := uint32(min(diskSize(block.Block), math.MaxUint32))
			a.stored = append(a.stored, arrival{queue.Span{From: block.At, To: block.End()}, sender, size})
		}
	}
}

// take returns the records that were stored since the last call.
func (a *arrivals) take() []arrival {
	a.mu.Lock()
	defer a.mu.Unlock()
	stored := a.stored
	a.stored = nil
	return stored
}

// indexArrivals indexes the new records that follow the index's end with no gap.
func (h *holder) indexArrivals(x *index) {
	for _, a := range h.arrivals.take() {
		if a.at.From != x.end {
			continue
		}
		x.end = a.at.To
		x.add(entry{id: a.at.From.Items + 1, sender: a.sender, size: a.size}, a.at, h.extentSize(), math.MaxUint64)
		h.unsaved = h.unsaved.Add(a.at.To.Sub(a.at.From))
	}
}
