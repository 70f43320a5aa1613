package inbox

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/queue"
)

// The operations of a keeper.
const (
	opPage   = "page"
	opLocate = "locate"
	opCount  = "count"
	opDelete = "delete"
	opCheck  = "check"
	opTidy   = "tidy"
)

// command is a request to the keeper, from any node.
type command struct {
	Op string
	// Seen is the log's end on the caller's node, which the answer covers.
	Seen  uint64
	Query query
	IDs   []uint64 `json:",omitempty"`
	// Lenient passes over the IDs that are no record's, which are otherwise an error.
	Lenient bool
}

type answer struct {
	Found []location `json:",omitempty"`
	Count uint64
	More  bool `json:",omitempty"`
}

// keeper has the index and makes all deletes, on the node that holds the inbox's lease.
type keeper struct {
	*store
	backlog *queue.Backlog
	wake    chan struct{}
	stop    context.CancelFunc
	done    chan struct{}

	// A delete shares gate from its journal entry until the index has it. What
	// stores the index or moves records holds gate alone, and so misses no delete.
	gate   sync.RWMutex
	tidyMu sync.Mutex // taken before gate

	mu    sync.Mutex // taken after gate
	index *index     // nil until it is first needed
	// unsaved is what a start would have to read beside the stored index.
	unsaved queue.Mark
}

func (s *store) keep() (queue.Holder, error) {
	k := &keeper{store: s, wake: make(chan struct{}, 1), done: make(chan struct{})}
	var err error
	if k.backlog, err = queue.OpenBacklog(s.log, queue.BacklogEvents{Appended: k.nudge}); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	k.stop = stop
	go k.run(ctx)
	return k, nil
}

// Close implements queue.Holder.
func (k *keeper) Close() {
	k.stop()
	<-k.done
	k.backlog.Close()
}

// Serve implements queue.Holder.
func (k *keeper) Serve(ctx context.Context, request []byte) ([]byte, error) {
	return lease.Serve(ctx, request, k.do)
}

func (k *keeper) do(ctx context.Context, c command) (a answer, err error) {
	if err := k.await(ctx, c.Seen); err != nil {
		return a, err
	}
	switch c.Op {
	case opPage:
		err = k.with(func(x *index) { a.Found = x.page(c.Query) })
	case opLocate:
		a.Found, err = k.locate(c.IDs, c.Lenient)
	case opCount:
		err = k.with(func(x *index) {
			if c.Query.Sender == "" {
				a.Count = uint64(x.count())
				return
			}
			x.each(c.Query, func(uint64) bool { a.Count++; return true })
		})
	case opDelete:
		a.Count, err = k.deleteIDs(c.IDs, c.Lenient)
	case opCheck:
		err = k.check(c.IDs)
	case opTidy:
		a.More, err = k.tidy(ctx)
	default:
		err = fault.New(fault.Invalid, "the node that holds the inbox does not know the command %q; run the same release on every node", c.Op)
	}
	return a, err
}

// await gives this node a moment to hear of what another has just appended.
func (k *keeper) await(ctx context.Context, end uint64) error {
	for tries := 0; k.log.End().Items < end && tries < 1000 && ctx.Err() == nil; tries++ {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}

// with lends the index, once it has every durable record.
func (k *keeper) with(use func(*index)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	var err error
	if k.index == nil {
		k.index, err = k.load()
	} else {
		err = k.catchUp(k.index, new(queue.Cursor))
	}
	if err == nil {
		use(k.index)
	}
	return err
}

func (k *keeper) load() (*index, error) {
	x, deleted, err := readJournal(k.journal)
	if err != nil {
		return nil, err
	}
	if x.end.Items > k.log.End().Items {
		k.logger.Error("the inbox's log is shorter than its index says; the index is made anew, and deleted records may come back")
		x, deleted, k.unsaved.Items = newIndex(), nil, math.MaxUint32
	}
	cursor, err := k.log.Cursor()
	if err == nil {
		err = k.catchUp(x, cursor)
	}
	if err != nil {
		return nil, err
	}
	k.unsaved.Items += uint64(len(deleted))
	x.remove(deleted)
	x.removeSettled(cursor)
	return x, nil
}

// catchUp indexes the rest of the log. A gap that the cursor does not explain is damage.
func (k *keeper) catchUp(x *index, cursor *queue.Cursor) error {
	end := k.log.End()
	if x.end.Items >= end.Items {
		return nil
	}
	var items []queue.Item
	for block, err := range k.log.Scan(cursor.Skip(x.end).Items) {
		if err != nil {
			return err
		}
		if items, err = block.AppendItems(items[:0]); err != nil {
			continue
		}
		k.skipTo(x, cursor, block.At)
		size := min(diskSize(block.Block)/int64(max(1, len(items))), math.MaxUint32)
		for _, it := range items {
			if r := (record{it}); it.At == x.end {
				if !cursor.Covers(it.At.Items, it.At.Items+1) {
					x.add(entry{r.number(), senderKey(r.sender()), uint32(size)}, queue.Span{From: it.At, To: it.End()}, k.extentSize())
				}
				x.end = it.End()
			}
		}
		k.unsaved = k.unsaved.Add(block.Amount)
	}
	k.skipTo(x, cursor, end)
	return nil
}

// skipTo passes over a part of the log that cannot be read.
func (k *keeper) skipTo(x *index, cursor *queue.Cursor, to queue.Mark) {
	if to.Items <= x.end.Items {
		return
	}
	gap := queue.Span{From: x.end, To: to}
	if lost := cursor.Settle(gap); lost.Items > 0 {
		k.countDamage(lost.Items)
		x.extents = append(x.extents, extent{Span: gap, size: math.MaxUint32}) // Full, so that it stays empty.
	}
	x.end = to
}

func (k *keeper) countDamage(records uint64) {
	k.damaged.Add(records)
	k.logger.Error("records of the inbox were lost to damage on disk", "records", records)
}

func (k *keeper) locate(ids []uint64, lenient bool) (found []location, _ error) {
	var unknown error
	err := k.with(func(x *index) {
		for _, id := range ids {
			if at, ok := x.locate(id); ok {
				found = append(found, at)
			} else if !lenient {
				unknown = fault.New(fault.NotFound, "the inbox has no record %d; `hubctl inbox list` lists them", id)
				return
			}
		}
	})
	return found, cmp.Or(err, unknown)
}

// deleteIDs returns once the deletes are durable. Those that wait together share a sync.
func (k *keeper) deleteIDs(ids []uint64, lenient bool) (uint64, error) {
	k.gate.RLock()
	defer k.gate.RUnlock()
	found, err := k.locate(ids, lenient)
	if err != nil {
		return 0, err
	}
	if err = journalDelete(k.journal, ids); err == nil {
		return k.forget(ids), nil
	}
	// The cursor is written in place, so it takes the deletes that free a full disk.
	var spans []queue.Span
	if _, failure := k.read(found, func(r record) bool {
		spans = append(spans, queue.Span{From: r.At, To: r.End()})
		return true
	}); failure != nil {
		return 0, err
	}
	_, err = k.backlog.Settle(spans, true) // Even if it fails, their storage may be given back.
	return k.forget(ids), err
}

func (k *keeper) forget(ids []uint64) uint64 {
	defer k.nudge()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unsaved.Items += uint64(len(ids))
	return k.index.remove(ids)
}

// check looks at records that a reader did not find, and forgets those that are damaged.
func (k *keeper) check(ids []uint64) error {
	k.gate.Lock()
	defer k.gate.Unlock()
	found, err := k.locate(ids, true)
	if err != nil {
		return err
	}
	lost, err := k.read(found, func(record) bool { return true })
	if len(lost) > 0 {
		_ = journalDelete(k.journal, lost) // Without it, a restart counts them again.
		k.countDamage(k.forget(lost))
	}
	return err
}
