// Package store keeps the inbox's records.
//
// Records are the items of one log, which any node appends to and reads. Which
// of them still exist, and which are claimed, is known to the holder of the
// inbox's lease alone. It keeps an index in memory, writes each change to a
// second log, and gives back the storage of deleted records.
package store

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/singleflight"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// recordsName names the log of records, and the inbox's lease.
	recordsName = ".inbox"
	changesName = recordsName + "/journal"

	// stepLimit keeps a log's files small whatever max_size is, since a read by id walks one from its start.
	stepLimit = 4 << 20
	// blockFraming is about what a log adds to a block's payload.
	blockFraming = 44
	// roomWait is how long a request waits while room is being made. GitHub hangs up after 10 s.
	roomWait = 8 * time.Second
)

// Store is the records as any node sees them. It is safe for concurrent use.
type Store struct {
	backend          queue.Backend
	records, changes queue.Log
	logger           *slog.Logger
	resign           func()

	maxSize atomic.Int64
	retain  atomic.Int64 // a time.Duration
	// reserved is the room that is promised to appends in progress.
	reserved   atomic.Int64
	reclaiming singleflight.Group
	damaged    atomic.Uint64
	arrivals   arrivals
}

// Open opens the store. It lets no retained record expire before Configure is called.
func Open(backend queue.Backend, maxSize int64, logger *slog.Logger) (_ *Store, err error) {
	s := &Store{backend: backend, logger: logger}
	s.records, err = backend.OpenLog(queue.LogOptions{Name: recordsName})
	if err != nil {
		return nil, err
	}
	s.changes, err = backend.OpenLog(queue.LogOptions{Name: changesName})
	if err != nil {
		return nil, errors.Join(err, s.records.Close())
	}
	s.Configure(maxSize, math.MaxInt64)
	s.resign, err = backend.Compete(recordsName, s.hold)
	if err != nil {
		return nil, errors.Join(err, s.changes.Close(), s.records.Close())
	}
	return s, nil
}

// Close closes the store.
func (s *Store) Close() error {
	s.resign()
	return errors.Join(s.changes.Close(), s.records.Close())
}

// Configure sets the cap on the records' storage, and how long deleted records are retained.
func (s *Store) Configure(maxSize int64, retain time.Duration) {
	s.maxSize.Store(maxSize)
	s.retain.Store(int64(retain))
	s.records.Limit(min(maxSize/2+1, stepLimit))
	s.changes.Limit(min(maxSize/2+1, stepLimit))
}

// Size returns the storage that the records take up, retained ones included.
func (s *Store) Size() int64 { return s.records.Size() }

// MaxSize returns the cap on Size.
func (s *Store) MaxSize() int64 { return s.maxSize.Load() }

// Retention returns how long deleted records are retained.
func (s *Store) Retention() time.Duration { return time.Duration(s.retain.Load()) }

// Damaged returns how many records this node has found lost to damage.
func (s *Store) Damaged() uint64 { return s.damaged.Load() }

// extentSize is about the size of the log's files.
func (s *Store) extentSize() uint64 { return uint64(min(s.MaxSize()/2, stepLimit) / 8) }

func diskSize(b *queue.Block) int64 { return int64(len(b.Payload)) + blockFraming }

// blockOf compresses an item at once, so that it has the same size in the index and under max_size as on disk.
func blockOf(it queue.Item) *queue.Block {
	plain := queue.Encode([]queue.Item{it})[0]
	compressed := plain.Compressed()
	if compressed == plain {
		return plain
	}
	// No reader waits for a record, so the block need not keep its plain form.
	return &queue.Block{Amount: compressed.Amount, Payload: compressed.Payload, Period: compressed.Period}
}

func (s *Store) call(ctx context.Context, c command) (reply, error) {
	c.Seen = s.records.End().Items
	return lease.Call[reply](ctx, s.backend, recordsName, c)
}

// Add stores a request as a new record, once there is room for it. commit makes the
// append, so that the caller can store other things atomically with it.
func (s *Store) Add(ctx context.Context, request queue.Item, commit func(queue.Log, []*queue.Block) error) error {
	block := blockOf(request)
	size := diskSize(block)
	if err := s.reserve(ctx, size); err != nil {
		return err
	}
	defer s.reserved.Add(-size)
	s.arrivals.expect(block, request.Meta.Sender)
	defer s.arrivals.forget(block)
	return commit(s.records, []*queue.Block{block})
}

// reserve waits for all the room that can be made, because a refused webhook may never come again.
func (s *Store) reserve(ctx context.Context, size int64) error {
	if s.tryReserve(size) {
		return nil
	}
	deadline := time.Now().Add(roomWait)
	for more := size <= s.MaxSize(); more && time.Now().Before(deadline); {
		more = s.reclaimNow(ctx, size)
		if s.tryReserve(size) {
			return nil
		}
	}
	return fault.New(fault.QueueFull,
		"the inbox has no room for %s within its max_size (%s); delete records, or raise inbox.max_size",
		humanize.IBytes(uint64(size)), humanize.IBytes(uint64(s.MaxSize())))
}

func (s *Store) tryReserve(size int64) bool {
	if s.reserved.Add(size)+s.Size() <= s.MaxSize() {
		return true
	}
	s.reserved.Add(-size)
	return false
}

// reclaimNow has the holder give storage back at once, so that size more bytes
// fit. It reports whether another call may give back more.
func (s *Store) reclaimNow(ctx context.Context, size int64) (more bool) {
	// Other requests share the call, so a sender that hangs up must not cancel it.
	ctx = context.WithoutCancel(ctx)
	type outcome struct {
		size int64
		more bool
	}
	shared, _, _ := s.reclaiming.Do("", func() (any, error) {
		// The holder's own rounds log what fails.
		r, _ := s.call(ctx, command{Op: opReclaim, Room: size + s.reserved.Load()})
		return outcome{size, r.More}, nil
	})
	last := shared.(outcome)
	return last.more || last.size < size
}

// NextID returns an id above that of every record so far.
func (s *Store) NextID(ctx context.Context) (uint64, error) {
	r, err := s.call(ctx, command{Op: opEnd})
	return r.Count + 1, err
}

// Reclaim gives back the storage of deleted records now, rather than in a moment.
func (s *Store) Reclaim(ctx context.Context) { s.reclaimNow(ctx, 0) }

// Deletion names records to delete.
type Deletion struct {
	IDs []uint64
	// Retained says that they are retained records, which are then gone for good.
	Retained bool
	// Strict makes an unknown id an error, and nothing is deleted. Otherwise it is passed over.
	Strict bool
}

// Delete returns how many records it deleted, once that is durable. After an error they are all still listed.
func (s *Store) Delete(ctx context.Context, d Deletion) (uint64, error) {
	if len(d.IDs) == 0 {
		return 0, nil
	}
	r, err := s.call(ctx, command{Op: opDelete, Range: Range{IDs: d.IDs, Retained: d.Retained}, Strict: d.Strict})
	return r.Count, err
}

// ErrNoRecord returns the error for an id that no record has.
func ErrNoRecord(id uint64, retained bool) error {
	if retained {
		return fault.New(fault.NotFound, "the inbox retains no record %d; `hubctl inbox list --delivered` lists them", id)
	}
	return fault.New(fault.NotFound, "the inbox has no record %d; `hubctl inbox list` lists them", id)
}
