package store

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// pageBytes ends a page, which always has at least one record.
	pageBytes = 4 << 20
	// batchRecords is the most records that a search or Pages asks the holder for at a time.
	batchRecords = 4096
	// maxMisses ends the tries of a node that cannot read what the holder can.
	maxMisses = 100
	// maxSkipSenders bounds the senders that the holder is asked to leave out.
	maxSkipSenders = 64
)

// Query selects records.
type Query struct {
	Range
	// Limit is the most records in a page. 0 is the store's own limit.
	Limit int
	// Visible, if set, hides the senders for which it is false.
	Visible func(sender string) bool
	// KnownSenders says that no stranger can choose a sender's name, and so make it share a senderKey.
	// The records of hidden senders are then passed over unread.
	KnownSenders bool
	// Match, if set, leaves out the records for which it is false.
	Match func(*Record) bool
	// NumbersOnly says that only the records' numbers are wanted, so they are read only if the query needs that.
	NumbersOnly bool
}

// filters reports whether the query must look at the records themselves.
func (q *Query) filters() bool { return q.Sender != "" || q.Visible != nil || q.Match != nil }

// resumeAfter makes the query go on with the record that follows one in its order.
func (q *Query) resumeAfter(id uint64) {
	if q.Newest {
		q.Before = id
	} else {
		q.After = id
	}
}

// Numbers returns the records' numbers.
func Numbers(records []Record) []uint64 {
	ids := make([]uint64, len(records))
	for i := range records {
		ids[i] = records[i].Number
	}
	return ids
}

// Page returns the first records that a query selects. It ends after about
// pageBytes, so only an empty page says that there are no more. A record that
// is deleted, moved or found damaged meanwhile makes it ask again, so none is passed over.
func (s *Store) Page(ctx context.Context, q Query) ([]Record, error) {
	q.Limit = cmp.Or(q.Limit, batchRecords)
	search := search{Store: s, query: q, batch: q.Limit}
	for {
		done, err := search.step(ctx)
		if done || err != nil {
			return search.page, err
		}
	}
}

// Pages yields every page that a query selects, of the records that existed when it began.
func (s *Store) Pages(ctx context.Context, q Query) iter.Seq2[[]Record, error] {
	return func(yield func([]Record, error) bool) {
		end, err := s.NextID(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		q := q
		q.Before = min(cmp.Or(q.Before, end), end)
		for {
			page, err := s.Page(ctx, q)
			if len(page) == 0 && err == nil {
				return
			}
			if !yield(page, err) || err != nil {
				return
			}
			q.resumeAfter(page[len(page)-1].Number)
		}
	}
}

// Count returns how many records a query selects. Without Visible and Match it
// reads none, and may then include a sender whose name has the same 32-bit hash as Sender.
func (s *Store) Count(ctx context.Context, q Query) (n uint64, _ error) {
	if q.Visible == nil && q.Match == nil {
		r, err := s.call(ctx, command{Op: opCount, Range: q.Range})
		return r.Count, err
	}
	for page, err := range s.Pages(ctx, q) {
		if err != nil {
			return n, err
		}
		n += uint64(len(page))
	}
	return n, nil
}

// Require fails unless each of a query's IDs is a record that is Visible.
func (s *Store) Require(ctx context.Context, q Query) error {
	q = Query{Range: Range{IDs: q.IDs, Retained: q.Retained}, Visible: q.Visible, NumbersOnly: true}
	var found []uint64
	for page, err := range s.Pages(ctx, q) {
		if err != nil {
			return err
		}
		found = append(found, Numbers(page)...)
	}
	return requireAll(q.Range, found)
}

// search is a Page in progress.
type search struct {
	*Store
	query Query
	// batch is how many records to look at next. It grows while few match.
	batch       int
	skipSenders []uint32
	misses      int

	page []Record
	size int
}

// step looks at the next batch of records, and reports whether the page is complete.
func (s *search) step(ctx context.Context) (done bool, err error) {
	r, err := s.call(ctx, command{Op: opFind, Range: s.query.Range, Limit: s.batch, SkipSenders: s.skipSenders})
	if err != nil || len(r.Found) == 0 {
		return true, err
	}
	if s.query.NumbersOnly && !s.query.filters() {
		for _, at := range r.Found {
			s.page = append(s.page, Record{Number: at.ID})
		}
		return true, nil
	}
	missing, err := s.read(r.Found, s.take)
	switch {
	case err != nil:
		return true, err
	case len(missing) > 0:
		return false, s.reportMissing(ctx, missing)
	case s.full() || len(r.Found) < s.batch:
		return true, nil
	}
	s.batch = min(2*s.batch, batchRecords)
	return false, nil
}

func (s *search) full() bool { return len(s.page) >= s.query.Limit || s.size >= pageBytes }

// take adds a record to the page if it matches, and reports whether there is room for more.
func (s *search) take(r Record) bool {
	q := &s.query
	q.resumeAfter(r.Number)
	switch sender := r.Meta.Sender; {
	case q.Sender != "" && q.Sender != sender:
	case q.Visible != nil && !q.Visible(sender):
		s.skip(sender)
	case q.Match == nil || q.Match(&r):
		s.page = append(s.page, r)
		s.size += r.size()
	}
	return !s.full()
}

// skip has the holder leave out a hidden sender's further records, so that they need not be read.
func (s *search) skip(sender string) {
	key := senderKey(sender)
	if s.query.KnownSenders && len(s.skipSenders) < maxSkipSenders && !slices.Contains(s.skipSenders, key) {
		s.skipSenders = append(s.skipSenders, key)
	}
}

func (s *search) reportMissing(ctx context.Context, ids []uint64) error {
	s.misses++
	if s.misses > maxMisses {
		return fault.New(fault.Unavailable, "the inbox's records keep changing under the reader; try again")
	}
	_, err := s.call(ctx, command{Op: opCheck, Range: Range{IDs: ids, Retained: s.query.Retained}})
	return err
}
