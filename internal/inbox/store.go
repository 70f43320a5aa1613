package inbox

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/singleflight"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	logName     = ".inbox"
	journalName = logName + "/journal"

	// stepLimit keeps a log's files small, whatever max_size is: a read by id walks one from its start.
	stepLimit = 4 << 20
	// blockFraming is about what a log adds to a block's payload.
	blockFraming = 44
	// pageBytes ends a page, which always has at least one record.
	pageBytes = 4 << 20
	// readAhead is how many unwanted records are cheaper to read through than to seek past.
	readAhead = 8
	// maxMisses ends the tries of a node that cannot read what the keeper can.
	maxMisses = 100
	// deleteStep bounds the ids in one message between nodes.
	deleteStep = 8192
	// roomWait is how long a request waits while room is being made. GitHub hangs up after 10 s.
	roomWait = 8 * time.Second
)

// store is the records, as any node sees them. It appends and reads for itself,
// and asks the keeper what exists and where.
type store struct {
	leases       queue.Leases
	log, journal queue.Log
	logger       *slog.Logger
	resign       func()

	maxSize, reserved atomic.Int64
	tidying           singleflight.Group
	damaged           atomic.Uint64
}

func openStore(backend queue.Backend, maxSize int64, logger *slog.Logger) (_ *store, err error) {
	s := &store{leases: backend, logger: logger}
	if s.log, err = backend.OpenLog(queue.LogOptions{Name: logName}); err != nil {
		return nil, err
	}
	if s.journal, err = backend.OpenLog(queue.LogOptions{Name: journalName}); err != nil {
		return nil, errors.Join(err, s.log.Close())
	}
	s.setMaxSize(maxSize)
	if s.resign, err = backend.Compete(logName, s.keep); err != nil {
		return nil, errors.Join(err, s.journal.Close(), s.log.Close())
	}
	return s, nil
}

func (s *store) close() error {
	s.resign()
	return errors.Join(s.journal.Close(), s.log.Close())
}

func (s *store) setMaxSize(bytes int64) {
	s.maxSize.Store(bytes)
	s.log.Limit(min(bytes/2+1, stepLimit))
	s.journal.Limit(min(bytes/2+1, stepLimit))
}

// extentSize is about the size of the log's files.
func (s *store) extentSize() uint64 { return uint64(min(s.maxSize.Load()/2, stepLimit) / 8) }

func diskSize(b *queue.Block) int64 { return int64(len(b.Payload)) + blockFraming }

func (s *store) call(ctx context.Context, c command) (answer, error) {
	c.Seen = s.log.End().Items
	return lease.Call[answer](ctx, s.leases, logName, c)
}

// add stores a record durably. first runs once there is room for it, and if that fails nothing is stored.
func (s *store) add(ctx context.Context, r record, first func() error) error {
	block := blockOf(r.Item)
	need := diskSize(block)
	// Storage that deletes have freed may not be given back yet, and a refused webhook may never come again.
	for more, began := true, time.Now(); !s.reserve(need); more = s.tidyNow(ctx) {
		if !more || time.Since(began) > roomWait {
			return fault.New(fault.QueueFull, "the inbox has no room for %s within its max_size (%s); delete records, or raise inbox.max_size",
				humanize.IBytes(uint64(need)), humanize.IBytes(uint64(s.maxSize.Load())))
		}
	}
	if err := first(); err != nil {
		s.reserved.Add(-need)
		return err
	}
	commit := s.log.Append([]*queue.Block{block})
	s.reserved.Add(-need)
	_, err := commit.Wait()
	return err
}

// tidyNow does not wait for the keeper's own round, which logs what fails. It reports whether there is more to do.
func (s *store) tidyNow(ctx context.Context) (more bool) {
	a, _, _ := s.tidying.Do("", func() (any, error) { return s.call(ctx, command{Op: opTidy}) })
	return a.(answer).More
}

func (s *store) reserve(need int64) bool {
	if s.reserved.Add(need)+s.log.Size() <= s.maxSize.Load() {
		return true
	}
	s.reserved.Add(-need)
	return false
}

// read gives use the records at the locations, in their order, until it returns
// false. It returns the ids of those that were not there.
func (s *store) read(want []location, use func(record) bool) (missing []uint64, err error) {
	var items []queue.Item
	for len(want) > 0 {
		left := len(want)
		for block, err := range s.log.Scan(want[0].Place) {
			if err != nil {
				return nil, err
			}
			items, _ = block.AppendItems(items[:0]) // What cannot be decoded is missing.
			for _, it := range items {
				if r := (record{it}); len(want) > 0 && it.At.Items == want[0].Place && it.Meta != nil && r.number() == want[0].ID {
					if want = want[1:]; !use(r) {
						return missing, nil
					}
				}
			}
			if next := block.End().Items; len(want) == 0 || want[0].Place < next || want[0].Place > next+readAhead {
				break
			}
		}
		if len(want) == left {
			missing, want = append(missing, want[0].ID), want[1:]
		}
	}
	return missing, nil
}

// fetch reads about pageBytes of the records that a command finds. One that has
// been deleted, moved or damaged meanwhile makes it ask again, so none is passed over.
func (s *store) fetch(ctx context.Context, c command) ([]record, error) {
	for misses := 0; misses < maxMisses; {
		a, err := s.call(ctx, c)
		if err != nil {
			return nil, err
		}
		var records []record
		size := 0
		missing, err := s.read(a.Found, func(r record) bool {
			if c.Query.Sender == "" || c.Query.Sender == r.sender() {
				records, size = append(records, r), size+r.size()
			}
			return size < pageBytes
		})
		switch {
		case err != nil:
			return nil, err
		case len(missing) > 0:
			misses++
			if _, err := s.call(ctx, command{Op: opCheck, IDs: missing}); err != nil {
				return nil, err
			}
		case len(records) > 0 || len(a.Found) == 0:
			return records, nil
		case c.Query.Newest: // All that were found belong to another name with the same key.
			c.Query.Before = a.Found[len(a.Found)-1].ID
		default:
			c.Query.After = a.Found[len(a.Found)-1].ID
		}
	}
	return nil, fault.New(fault.Unavailable, "the inbox's records keep changing under the reader; try again")
}

func (s *store) page(ctx context.Context, q query) ([]record, error) {
	return s.fetch(ctx, command{Op: opPage, Query: q})
}

// get returns at least the first of the records, and fails unless they all exist.
func (s *store) get(ctx context.Context, ids ...uint64) ([]record, error) {
	return s.fetch(ctx, command{Op: opLocate, IDs: ids})
}

func (s *store) count(ctx context.Context, sender string) (uint64, error) {
	a, err := s.call(ctx, command{Op: opCount, Query: query{Sender: sender}})
	return a.Count, err
}

// delete returns once the records are gone durably. With an unknown id it changes nothing.
func (s *store) delete(ctx context.Context, ids ...uint64) (uint64, error) {
	a, err := s.call(ctx, command{Op: opDelete, IDs: ids})
	return a.Count, err
}

// deleteAny is delete for records that a worker may get to first.
func (s *store) deleteAny(ctx context.Context, ids []uint64) (uint64, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	a, err := s.call(ctx, command{Op: opDelete, IDs: ids, Lenient: true})
	return a.Count, err
}

// deleteAll deletes a sender's records, or with "" all, except those that arrive meanwhile.
func (s *store) deleteAll(ctx context.Context, sender string) (n uint64, _ error) {
	for q := (query{Sender: sender, Before: s.log.End().Items + 1, Limit: deleteStep}); ; {
		ids, err := s.idsOf(ctx, q)
		if err != nil {
			return n, err
		}
		if len(ids) == 0 {
			s.tidyNow(ctx)
			return n, nil
		}
		deleted, err := s.deleteAny(ctx, ids)
		if n, q.After = n+deleted, ids[len(ids)-1]; err != nil {
			return n, err
		}
	}
}

// idsOf reads the records only if it must tell their senders apart.
func (s *store) idsOf(ctx context.Context, q query) (ids []uint64, _ error) {
	if q.Sender != "" {
		records, err := s.page(ctx, q)
		for _, r := range records {
			ids = append(ids, r.number())
		}
		return ids, err
	}
	a, err := s.call(ctx, command{Op: opPage, Query: q})
	for _, at := range a.Found {
		ids = append(ids, at.ID)
	}
	return ids, err
}
