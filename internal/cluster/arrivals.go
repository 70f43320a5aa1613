package cluster

import (
	"iter"
	"math"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// arrivals is two running totals of a log's arrival times, in seconds. Two labels'
// totals bound the times of all items between them, in whatever order those were
// stored and whatever the clocks said. So a scan can pass over records unread.
type arrivals struct {
	// latest is the latest arrival so far, as a Unix time.
	latest int64
	// lag adds up, for each record, how far its earliest item lay before the latest of the records before it.
	lag int64
	// known is false for a message of format 1. Those come before all others.
	known bool
}

// with returns the totals after one more record, whose items arrived in a period.
func (a arrivals) with(p queue.Period) arrivals {
	return arrivals{
		latest: max(a.latest, secondOf(p.Latest)),
		lag:    a.lag + max(0, a.latest-secondOf(p.Earliest)),
		known:  true,
	}
}

// mayHold reports whether an item of a period may lie after the message with these totals, up to a later one.
func (a arrivals) mayHold(p queue.Period, later arrivals) bool {
	if !a.known || !later.known {
		return true
	}
	earliest := a.latest - (later.lag - a.lag)
	return earliest <= secondOf(p.Latest) && secondOf(p.Earliest) <= later.latest
}

func secondOf(unixNano int64) int64 { return time.Unix(0, unixNano).Unix() }

// periodOf returns the period in which the blocks' items arrived. It is empty if there are none.
func periodOf(blocks []*queue.Block) queue.Period {
	p := queue.Period{Earliest: math.MaxInt64, Latest: 0}
	for _, b := range blocks {
		if b.Period != (queue.Period{}) {
			p = p.Join(b.Period)
			continue
		}
		items, _ := queue.Stored{Block: b}.AppendItems(nil) // A block that cannot be decoded has no items.
		for i := range items {
			p = p.Join(queue.Period{Earliest: items[i].Time, Latest: items[i].Time})
		}
	}
	return p
}

// recordsIn is like records, but may leave out those that have no item of a period.
func (l *log) recordsIn(p queue.Period, from, to uint64) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		var before arrivals // the totals at from, once they are known
		for from < to {
			batch, err := l.recordsFrom(from)
			if err != nil {
				yield(record{}, err)
				return
			}
			for _, r := range batch {
				if r.at.Items >= to || r.hasItems() && !yield(r, nil) {
					return
				}
			}
			last := batch[len(batch)-1].labelled
			// A search costs several reads, so it is worth making only where the records are outside the period.
			if !before.mayHold(p, last.arrivals) {
				last, err = l.lastOutside(p, last)
			}
			if err != nil {
				yield(record{}, err)
				return
			}
			from, before = last.end.Items, last.arrivals
		}
	}
}

// lastOutside finds, by bisection, the last message up to which no item after start is of a period.
func (l *log) lastOutside(p queue.Period, start labelled) (labelled, error) {
	tail := l.currentTail()
	if !start.arrivals.mayHold(p, tail.arrivals) && tail.seq > start.seq {
		return tail, nil
	}
	found := start
	for first, last := start.seq+1, tail.seq; first <= last; {
		probe := first + (last-first)/2
		b, err := l.labelFrom(probe)
		switch {
		case err != nil:
			return found, err
		case start.arrivals.mayHold(p, b.arrivals):
			last = probe - 1
		case b.end.Items < found.end.Items: // It overlaps an earlier record, so its totals prove nothing.
			last = probe - 1
		default:
			found, first = b, b.seq+1
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.indexLocked(found.after())
	return found, nil
}
