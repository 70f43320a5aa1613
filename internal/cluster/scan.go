package cluster

import (
	"fmt"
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
	return func(yield func(queue.Stored, error) bool) {
		next, end := from, l.End().Items
		// To a holder that has been replaced, what its successor gave back would look like damage.
		skip := func(to uint64) bool {
			if to > next {
				if fence, safe := l.logs.leases.fence(l.lease); fence != 0 && !safe {
					yield(queue.Stored{}, queue.ErrLeaseLost)
					return false
				}
			}
			return true
		}
		for r, err := range l.records(from, end) {
			if err != nil {
				yield(queue.Stored{}, err)
				return
			}
			for _, b := range r.blocks {
				if b.End().Items <= next {
					continue
				}
				if !skip(b.At.Items) || !yield(b, nil) {
					return
				}
				next = b.End().Items
			}
		}
		skip(end)
	}
}

// records yields the records that hold items from one number up to another, which is at most the log's end.
func (l *log) records(from, to uint64) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for from < to {
			batch, err := l.recall(from), error(nil)
			if batch == nil {
				batch, err = l.fetch(from)
			}
			if err != nil {
				yield(record{}, err)
				return
			}
			for _, r := range batch {
				if r.at.Items >= to || r.end.Items > r.at.Items && !yield(r, nil) {
					return
				}
				from = r.end.Items
			}
		}
	}
}

// fetch reads one or more records, from the first that ends after an item.
func (l *log) fetch(item uint64) (found []record, err error) {
	start, _ := l.bracket(item)
	var (
		r                  record
		data               []byte
		sought, fromLeader bool
	)
	for seq := start.seq; len(found) == 0; {
		batch, err := l.read(seq, 256, fromLeader)
		if err != nil {
			return nil, err
		}
		for _, m := range batch {
			if r.labelled, err = labelOf(m); err != nil {
				return nil, err
			}
			if r.part == 1 {
				r.seqs, data = nil, m.data
			} else {
				data = append(data, m.data...)
			}
			r.seqs, seq = append(r.seqs, m.seq), m.seq+1
			if r.part < r.parts || r.end.Items <= item {
				continue
			}
			if r.blocks = nil; uint64(len(r.seqs)) == r.parts {
				r.blocks = decodeBlocks(data, r.at)
			}
			whole := len(r.blocks) > 0 || r.at == r.end
			if len(found) > 0 && (r.at != found[len(found)-1].end || !whole) {
				break
			}
			// Items that are missing are given up as damage, so only the leader's word will do.
			if len(found) == 0 && !fromLeader && (r.at.Items > item || !whole) {
				seq, fromLeader = start.seq, true
				break
			}
			found, r.seqs, data = append(found, r), nil, nil
		}
		if len(found) == 0 && !sought && r.end.Items < item {
			if start, err = l.seek(item); err != nil {
				return nil, err
			}
			seq, sought = start.seq, true
		}
	}
	l.remember(found)
	return found, nil
}

// read returns some of the log's messages from a number on, and expects there to be one.
func (l *log) read(seq uint64, n int, fromLeader bool) ([]message, error) {
	s := l.logs.data
	batch, err := s.read(s.subject(l.name), seq, n, fromLeader)
	if err == nil && len(batch) == 0 {
		err = fmt.Errorf("the end of %s is missing from the stream %s; if that was purged or restored, restart every node", l.name, s.config.Name)
	}
	return batch, err
}

// bracket returns the nearest known place at or before an item, and a message after which the item is not.
func (l *log) bracket(item uint64) (before place, last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, last := l.searchLocked(item), l.tail.seq
	if i > 0 {
		before = l.index[i-1]
	}
	if i < len(l.index) {
		last = min(last, l.index[i].seq)
	}
	return before, last
}

// seek returns where the record that holds an item starts, or would.
func (l *log) seek(item uint64) (place, error) {
	found, last := l.bracket(item)
	// The first probe is at the start, since that is where a cursor usually is.
	for first, probe := max(found.seq, 1), max(found.seq, 1); found.item != item && first <= last; probe = first + (last-first)/2 {
		batch, err := l.read(probe, 1, false)
		if err != nil {
			return found, err
		}
		switch b, err := labelOf(batch[0]); {
		case err != nil:
			return found, err
		case b.at.Items > item:
			last = probe - 1
		case b.end.Items > item:
			found, first = b.start(), last+1
		default:
			found, first = b.after(), b.seq+1
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteLocked(found)
	return found, nil
}

func (l *log) recall(item uint64) []record {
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

func (l *log) remember(records []record) {
	first, last := records[0], records[len(records)-1]
	size := int64(last.storedEnd - first.storedAt)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteLocked(first.start())
	l.noteLocked(last.after())
	if l.forgetLocked(); l.logs.cached.Load()+size > aheadBudget {
		return
	}
	l.logs.cached.Add(size)
	l.ahead = readAhead{records, size, time.AfterFunc(aheadFor, l.forget)}
}

func (l *log) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forgetLocked()
}

func (l *log) forgetLocked() {
	if l.ahead.expiry != nil {
		l.ahead.expiry.Stop()
	}
	l.logs.cached.Add(-l.ahead.size)
	l.ahead = readAhead{}
}
