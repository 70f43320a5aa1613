package store

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
)

// The operations of a holder.
const (
	opEnd     = "end"
	opFind    = "find"
	opCount   = "count"
	opDelete  = "delete"
	opClaim   = "claim"
	opRenew   = "renew"
	opCheck   = "check"
	opReclaim = "reclaim"
)

// Range is the part of a Query that the index can answer.
type Range struct {
	// IDs, if set, are the only records to consider. They are sorted, and none is repeated.
	IDs []uint64 `json:",omitempty"`
	// After and Before bound the ids, and are not included. A Before of 0 is no bound.
	After, Before uint64
	// Sender is one sender's name, or "" for all.
	Sender string
	Newest bool
	// Retained selects the records that were deleted and are retained, in place of the waiting ones.
	Retained  bool
	Unclaimed bool
}

// command is a request to the holder, from any node.
type command struct {
	Op string
	// Seen is the log's end on the caller's node, which the reply must cover.
	Seen  uint64
	Range Range

	// Limit and SkipSenders, which has senderKeys, are for opFind.
	Limit       int      `json:",omitempty"`
	SkipSenders []uint32 `json:",omitempty"`
	// Strict is for opDelete.
	Strict bool `json:",omitempty"`
	// Lease is for opClaim and opRenew. The latter also has the end of the claim so far.
	Lease        time.Duration `json:",omitempty"`
	ClaimedUntil int64         `json:",omitempty"`
	// Room is the bytes that opReclaim should make room for.
	Room int64 `json:",omitempty"`
}

type reply struct {
	Found []location `json:",omitempty"`
	Count uint64
	More  bool `json:",omitempty"`
}

// location is where a record lies now, with what the index knows of it.
type location struct {
	ID, Position uint64
	Size         uint32
	// These are in Unix milliseconds, or 0.
	ClaimedUntil, Deleted int64 `json:",omitempty"`
}

// Serve implements queue.Holder.
func (h *holder) Serve(ctx context.Context, request []byte) ([]byte, error) {
	return lease.Serve(ctx, request, h.do)
}

func (h *holder) do(ctx context.Context, c command) (r reply, err error) {
	if err := h.awaitEnd(ctx, c.Seen); err != nil {
		return r, err
	}
	switch c.Op {
	case opEnd:
		r.Count = h.records.End().Items
	case opFind:
		r.Found, err = h.find(c)
	case opCount:
		r.Count, err = h.count(c)
	case opDelete:
		r.Count, err = h.delete(c)
	case opClaim:
		r.Found, err = h.claim(c)
	case opRenew:
		r.Found, err = h.renew(c)
	case opCheck:
		err = h.check(c.Range)
	case opReclaim:
		r.More, err = h.reclaim(ctx, c.Room)
	default:
		err = fault.New(fault.Invalid,
			"the node that holds the inbox does not know the command %q; run the same release on every node", c.Op)
	}
	return r, err
}

// awaitEnd gives this node up to a second to hear of what another has just appended.
func (h *holder) awaitEnd(ctx context.Context, end uint64) error {
	for tries := 0; h.records.End().Items < end && tries < 1000 && ctx.Err() == nil; tries++ {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}

// selected yields the entries that a command's Range and SkipSenders select.
func (h *holder) selected(x *index, c command) iter.Seq[entry] {
	r, key, now := c.Range, senderKey(c.Range.Sender), time.Now().UnixMilli()
	expiredUpTo := now - h.Retention().Milliseconds()
	return func(yield func(entry) bool) {
		for e := range x.within(r) {
			switch {
			case r.Sender != "" && e.sender != key, slices.Contains(c.SkipSenders, e.sender):
			case r.Retained && e.time <= expiredUpTo, r.Unclaimed && e.time > now:
			case !yield(e):
				return
			}
		}
	}
}

// find returns up to Limit locations, or with 0 all.
func (h *holder) find(c command) (found []location, _ error) {
	err := h.withIndex(func(x *index) {
		now := time.Now().UnixMilli()
		for e := range h.selected(x, c) {
			at := location{ID: e.id, Position: x.position(e.id), Size: e.size}
			if c.Range.Retained {
				at.Deleted = e.time
			} else if e.time > now {
				at.ClaimedUntil = e.time
			}
			found = append(found, at)
			if len(found) == c.Limit {
				break
			}
		}
	})
	return found, err
}

func (h *holder) count(c command) (n uint64, _ error) {
	err := h.withIndex(func(x *index) {
		for range h.selected(x, c) {
			n++
		}
	})
	return n, err
}

func idsOf(found []location) []uint64 {
	ids := make([]uint64, len(found))
	for i, at := range found {
		ids[i] = at.ID
	}
	return ids
}

// delete returns once the deletion is durable. Deletions that wait together share a sync.
func (h *holder) delete(c command) (uint64, error) {
	h.changing.RLock()
	defer h.changing.RUnlock()
	found, err := h.find(c)
	if err != nil {
		return 0, err
	}
	deletion := change{kind: changeRemove, ids: idsOf(found)}
	if c.Strict {
		if err := requireAll(c.Range, deletion.ids); err != nil {
			return 0, err
		}
	}
	if len(found) == 0 {
		return 0, nil
	}
	if !c.Range.Retained && h.Retention() > 0 {
		deletion.kind, deletion.time = changeRetain, time.Now().UnixMilli()
	}
	if _, err := h.logChange(deletion).Wait(); err != nil {
		return 0, err
	}
	return h.applyChange(deletion), nil
}

// requireAll fails unless found, which is sorted, has all of a range's IDs.
func requireAll(r Range, found []uint64) error {
	for i, id := range r.IDs {
		if i == len(found) || found[i] != id {
			return ErrNoRecord(id, r.Retained)
		}
	}
	return nil
}

// check looks for records that a reader did not find, and forgets those that are damaged.
func (h *holder) check(r Range) error {
	h.maintenance.Lock() // No record moves meanwhile.
	defer h.maintenance.Unlock()
	found, err := h.find(command{Range: r})
	if err != nil {
		return err
	}
	lost, err := h.read(found, func(Record) bool { return true })
	h.forgetDamaged(lost)
	return err
}

func (h *holder) forgetDamaged(ids []uint64) {
	if len(ids) == 0 {
		return
	}
	h.changing.RLock()
	defer h.changing.RUnlock()
	removal := change{kind: changeRemove, ids: ids}
	_, _ = h.logChange(removal).Wait() // If this fails, a restart counts them again.
	if n := h.applyChange(removal); n > 0 {
		h.countDamage(n)
	}
}
