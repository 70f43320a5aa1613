package cluster

import (
	"iter"
	"sort"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// aheadBudget bounds what all logs together keep of their last read, each for aheadFor.
	aheadBudget = 32 << 20
	aheadFor    = time.Second
)

// readAhead is a log's last read. A delivery loop scans anew for each batch, which may be a small part of that.
type readAhead struct {
	records []record
	size    int64
	expiry  *time.Timer
}

// Scan implements queue.Log.
func (l *log) Scan(from uint64) iter.Seq2[queue.Stored, error] {
	return l.ScanPeriod(from, queue.AllTime)
}

var _ queue.PeriodScanner = (*log)(nil)

// ScanPeriod implements queue.PeriodScanner.
func (l *log) ScanPeriod(from uint64, p queue.Period) iter.Seq2[queue.Stored, error] {
	return func(yield func(queue.Stored, error) bool) {
		if err := l.scan(from, p, func(b queue.Stored) bool { return yield(b, nil) }); err != nil {
			yield(queue.Stored{}, err)
		}
	}
}

func (l *log) scan(next uint64, p queue.Period, visit func(queue.Stored) bool) error {
	end := l.End().Items
	for r, err := range l.recordsIn(p, next, end) {
		if err != nil {
			return err
		}
		for _, b := range r.blocks {
			if b.End().Items <= next {
				continue
			}
			if err := l.checkGap(next, b.At.Items); err != nil {
				return err
			}
			if !visit(b) {
				return nil
			}
			next = b.End().Items
		}
	}
	return l.checkGap(next, end)
}

// checkGap stops a holder that has been replaced at a gap. It would take what its successor has trimmed for damage.
func (l *log) checkGap(from, to uint64) error {
	if to <= from {
		return nil
	}
	if fence, safe := l.logs.leases.fence(l.lease); fence != 0 && !safe {
		return queue.ErrLeaseLost
	}
	return nil
}

// records yields the records that hold items from one number up to another, which is at most the log's end.
func (l *log) records(from, to uint64) iter.Seq2[record, error] {
	return l.recordsIn(queue.AllTime, from, to)
}

func (l *log) recordsFrom(item uint64) ([]record, error) {
	if records := l.readAheadFrom(item); records != nil {
		return records, nil
	}
	return l.fetch(item)
}

func (l *log) readAheadFrom(item uint64) []record {
	l.mu.Lock()
	defer l.mu.Unlock()
	records := l.ahead.records
	i := sort.Search(len(records), func(i int) bool { return records[i].end.Items > item })
	if i == len(records) || records[i].at.Items > item {
		return nil
	}
	l.ahead.expiry.Reset(aheadFor)
	return records[i:]
}

func (l *log) keepReadAhead(records []record) {
	first, last := records[0], records[len(records)-1]
	size := int64(last.storedEnd - first.storedAt)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.indexLocked(first.start())
	l.indexLocked(last.after())
	l.dropReadAheadLocked()
	if l.logs.cached.Load()+size > aheadBudget {
		return
	}
	l.logs.cached.Add(size)
	l.ahead = readAhead{records, size, time.AfterFunc(aheadFor, l.dropReadAhead)}
}

func (l *log) dropReadAhead() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropReadAheadLocked()
}

func (l *log) dropReadAheadLocked() {
	if l.ahead.expiry != nil {
		l.ahead.expiry.Stop()
	}
	l.logs.cached.Add(-l.ahead.size)
	l.ahead = readAhead{}
}
