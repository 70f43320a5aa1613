package store

import (
	"context"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Claim returns the first unclaimed records that a query selects, which no other
// claim gets until the lease ends. The claim is durable, so it holds across a
// restart and a change of holder. Its end is by the holder's wall clock.
func (s *Store) Claim(ctx context.Context, q Query, lease time.Duration) ([]Record, error) {
	q.Unclaimed = true
	for {
		candidates, err := s.Page(ctx, q)
		if len(candidates) == 0 {
			return nil, err
		}
		r, err := s.call(ctx, command{Op: opClaim, Range: Range{IDs: Numbers(candidates)}, Lease: lease})
		if err != nil {
			return nil, err
		}
		if len(r.Found) == 0 {
			continue // Other claims came first.
		}
		granted := idsOf(r.Found)
		claimed := slices.DeleteFunc(candidates, func(record Record) bool {
			_, found := slices.BinarySearch(granted, record.Number)
			return !found
		})
		for i := range claimed {
			claimed[i].ClaimedUntil = timeOf(r.Found[0].ClaimedUntil)
		}
		return claimed, nil
	}
}

// Renew makes a claim end after another lease from now, and returns that time.
// A lease of 0 ends it at once. The time at which the claim was to end proves
// whose it is, so one that has run out can be renewed until another is made.
func (s *Store) Renew(ctx context.Context, id uint64, claimedUntil time.Time, lease time.Duration) (time.Time, error) {
	c := command{Op: opRenew, Range: Range{IDs: []uint64{id}}, Lease: lease, ClaimedUntil: claimedUntil.UnixMilli()}
	r, err := s.call(ctx, c)
	if err != nil {
		return time.Time{}, err
	}
	return timeOf(r.Found[0].ClaimedUntil), nil
}

// timeOf returns the zero time for 0.
func timeOf(milliseconds int64) time.Time {
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}

// claim claims those of the records that are unclaimed.
func (h *holder) claim(c command) ([]location, error) {
	c.Range.Unclaimed = true
	return h.setClaims(c.Lease, func(x *index) ([]entry, error) { return slices.Collect(h.selected(x, c)), nil })
}

func (h *holder) renew(c command) ([]location, error) {
	id := c.Range.IDs[0]
	return h.setClaims(c.Lease, func(x *index) ([]entry, error) {
		e := x.waiting.get(id)
		if e == nil {
			return nil, ErrNoRecord(id, false)
		}
		if e.time == 0 || e.time != c.ClaimedUntil {
			return nil, fault.New(fault.Conflict,
				"record %d is not claimed until that time; another worker may have claimed it since", id)
		}
		return []entry{*e}, nil
	})
}

// setClaims claims the entries that choose returns, and waits until that is
// durable. The index has the claims at once, so that no other claim gets the records meanwhile.
func (h *holder) setClaims(lease time.Duration, choose func(*index) ([]entry, error)) ([]location, error) {
	h.changing.RLock()
	defer h.changing.RUnlock()
	var (
		claim   = change{kind: changeClaim}
		before  []entry
		granted []location
		refusal error
		commit  queue.Commit
	)
	err := h.withIndex(func(x *index) {
		before, refusal = choose(x)
		if len(before) == 0 {
			return
		}
		claim.time = time.Now().Add(lease).UnixMilli()
		for _, e := range before {
			claim.ids = append(claim.ids, e.id)
			granted = append(granted, location{ID: e.id, ClaimedUntil: claim.time})
		}
		h.unsaved.Items += x.apply(claim)
		commit = h.logChange(claim) // Under the index's lock, so that the log has claims in the same order.
	})
	if err != nil {
		return nil, err
	}
	if commit == nil {
		return nil, refusal
	}
	if _, err := commit.Wait(); err != nil {
		h.undoClaims(before, claim.time)
		return nil, err
	}
	return granted, nil
}

// undoClaims takes back claims that could not be stored.
func (h *holder) undoClaims(before []entry, until int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, old := range before {
		if e := h.index.waiting.get(old.id); e != nil && e.time == until {
			e.time = old.time
		}
	}
}
