package queue

import (
	"iter"
	"math"
)

// Period is a range of arrival times in Unix nanoseconds, with both ends included.
type Period struct{ Earliest, Latest int64 }

// AllTime is the Period that holds every arrival time.
var AllTime = Period{math.MinInt64, math.MaxInt64}

// Overlaps reports whether some time lies in both periods.
func (p Period) Overlaps(other Period) bool {
	return p.Earliest <= other.Latest && other.Earliest <= p.Latest
}

// Join returns the shortest Period that holds both.
func (p Period) Join(other Period) Period {
	return Period{min(p.Earliest, other.Earliest), max(p.Latest, other.Latest)}
}

// PeriodScanner is a Log that knows when the items in each part of it arrived.
type PeriodScanner interface {
	// ScanPeriod is like Scan, but may leave out blocks that have no item of the period.
	ScanPeriod(from uint64, p Period) iter.Seq2[Stored, error]
}

// Waiting returns the amount of a log that is not settled, on any node.
func Waiting(log Log) (Mark, error) {
	c, err := log.Cursor()
	if err != nil {
		return Mark{}, err
	}
	return log.End().Sub(c.Settled()), nil
}

// Items yields the items that were waiting in a log when it was called, from
// item number from on, on any node. It leaves damage to the log's Backlog to count.
func Items(log Log, from uint64) iter.Seq2[Item, error] { return ItemsIn(log, from, AllTime) }

// ItemsIn is like Items, but yields only the items that arrived in a period.
// Where the log is a PeriodScanner, it reads little else.
func ItemsIn(log Log, from uint64, p Period) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		cursor, err := log.Cursor()
		w := walk{log: log, cursor: cursor, period: p, next: from, end: log.End().Items, yield: yield}
		for more := true; more && err == nil; {
			more, err = w.scan()
		}
		if err != nil {
			yield(Item{}, err)
		}
	}
}

// walk is one call of ItemsIn in progress.
type walk struct {
	log       Log
	cursor    *Cursor
	period    Period
	next, end uint64
	yield     func(Item, error) bool
	items     []Item
}

// scan yields items up to a block that is wholly settled. It then reports that
// there is more, so that the next scan can seek past all that is settled there.
func (w *walk) scan() (more bool, err error) {
	for block, err := range w.blocks(w.cursor.Skip(Mark{Items: w.next}).Items) {
		if err != nil || block.At.Items >= w.end {
			return false, err
		}
		if w.cursor.Covers(block.At.Items, block.End().Items) {
			w.next = block.End().Items
			return true, nil
		}
		if !w.yieldWaiting(block) {
			break
		}
	}
	return false, nil
}

func (w *walk) blocks(from uint64) iter.Seq2[Stored, error] {
	if scanner, ok := w.log.(PeriodScanner); ok {
		return scanner.ScanPeriod(from, w.period)
	}
	return w.log.Scan(from)
}

// yieldWaiting reports whether the caller wants more.
func (w *walk) yieldWaiting(block Stored) bool {
	w.items, _ = block.AppendItems(w.items[:0]) // A block that cannot be decoded has no items.
	var from, until uint64                      // a run of items that are not settled
	for _, it := range w.items {
		if it.At.Items >= until {
			from, until = w.cursor.unsettled(it.At)
		}
		wanted := it.At.Items >= max(from, w.next) && w.period.Overlaps(Period{it.Time, it.Time})
		if wanted && !w.yield(it, nil) {
			return false
		}
	}
	return true
}
