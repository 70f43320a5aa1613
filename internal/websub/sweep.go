package websub

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

// sweep is what one look at the holder's memory found to store or delete.
type sweep struct {
	settled  []queue.Span
	progress []shardProgress
	ended    []endedLease
	unwanted []*topic
	// newest has the newest update of each topic that has none left to deliver.
	newest map[string]update
}

type shardProgress struct {
	shard int
	progress
}

type endedLease struct {
	*subscriber
	lease *subscription
}

// keepSweeping sweeps whenever there is cause, and once more at the end.
func (h *holder) keepSweeping(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	var unsaved []queue.Span
	for last := false; !last; {
		select {
		case <-tick.C:
		case <-ctx.Done():
			last = true
		}
		h.sweeping.Lock()
		s := h.planSweep(time.Now())
		if s != nil {
			h.keepLatest(s)
		}
		h.sweeping.Unlock()
		if s == nil {
			continue
		}
		s.settled = append(s.settled, unsaved...)
		unsaved = nil
		err := h.saveProgress(s)
		if err != nil {
			unsaved = s.settled[:min(1, len(s.settled))] // One span is enough to have the cursor saved again.
		}
		err = errors.Join(err, h.deleteUnwanted(ctx, s))
		if err != nil {
			h.repeatSweep(s, err)
		}
	}
}

// deleteUnwanted ends the lapsed leases and forgets the topics with no subscriber, unless the hub is stopping.
func (h *holder) deleteUnwanted(ctx context.Context, s *sweep) error {
	leasesErr := inParallel(s.ended, func(e endedLease) error {
		if ctx.Err() != nil {
			return nil
		}
		return h.endLease(e)
	})
	topicsErr := inParallel(s.unwanted, func(t *topic) error {
		if ctx.Err() != nil {
			return nil
		}
		return h.forget(t)
	})
	return errors.Join(leasesErr, topicsErr)
}

func (h *holder) endLease(e endedLease) error {
	if err := h.replace(e.subscriber, nil, e.lease); err != nil {
		return err
	}
	h.mu.Lock()
	renewed := e.subscription != nil
	h.mu.Unlock()
	if !renewed {
		h.logger.Info("a WebSub lease has lapsed, as its subscriber did not renew it",
			"subscriber", e.id, "topic", redact.URL(e.lease.Topic), "host", e.host)
	}
	return nil
}

// repeatSweep has what a failed sweep could not store found again by the next.
func (h *holder) repeatSweep(s *sweep, err error) {
	h.storeFailed(err)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range s.progress {
		h.unsaved[p.shard] = true
	}
	h.sweepSoon()
}

// planSweep returns nil if no sweep is due.
func (h *holder) planSweep(now time.Time) *sweep {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Before(h.sweepAt) {
		return nil
	}
	s := &sweep{newest: map[string]update{}}
	nextSweep := time.Hour
	if h.expireEarly(crowded, now) {
		nextSweep = keepFetched
	}
	h.sweepAt = now.Add(nextSweep)
	for _, t := range h.topics {
		h.findEndedLeases(s, t, now)
		s.takeDelivered(t)
		if len(t.subscribers) == 0 {
			s.unwanted = append(s.unwanted, t)
		}
	}
	for shard, unsaved := range h.unsaved {
		if unsaved {
			s.progress = append(s.progress, shardProgress{shard, h.progressOf(shard)})
			h.unsaved[shard] = false
		}
	}
	return s
}

// findEndedLeases also has the next sweep come when the next lease ends.
func (h *holder) findEndedLeases(s *sweep, t *topic, now time.Time) {
	for sub := range t.subscribers {
		switch lease := sub.subscription; {
		case lease == nil:
		case lease.endedBy(now):
			s.ended = append(s.ended, endedLease{sub, lease})
		case lease.endedBy(h.sweepAt):
			h.sweepAt = lease.Expires
		}
	}
}

// takeDelivered takes the updates that no subscriber needs any more out of a topic.
func (s *sweep) takeDelivered(t *topic) {
	needed := uint64(math.MaxUint64)
	for sub := range t.subscribers {
		needed = min(needed, sub.next)
	}
	kept := t.from(needed)
	for _, u := range t.updates[:len(t.updates)-len(kept)] {
		s.settled = append(s.settled, u.Span)
	}
	if len(kept) == 0 && len(t.updates) > 0 {
		if len(t.subscribers) > 0 {
			s.newest[t.name] = t.updates[len(t.updates)-1]
		}
		kept = nil // This frees the slice.
	}
	t.updates = kept
}

func (h *holder) progressOf(shard int) progress {
	p := progress{UpTo: h.indexed.Items, Behind: map[string]uint64{}}
	for id, sub := range h.subscribers[shard] {
		if len(sub.waiting()) > 0 {
			p.Behind[id] = sub.next
		}
	}
	return p
}

// expireEarly lets fetched updates expire while they, or the log, take more than
// limit: otherwise one dead subscriber would stop the hub for all. Each topic
// keeps an equal share and always its newest, so every subscriber still gets the
// present content. Pushed updates do not replace each other, and all stay.
// It reports whether the limit was passed.
func (h *holder) expireEarly(limit int64, now time.Time) bool {
	type load struct {
		*topic
		weight int64
	}
	var loads []load
	var total int64
	for _, t := range h.topics {
		if weight := t.fetchedWeight(); weight > 0 {
			loads = append(loads, load{t, weight})
			total += weight
		}
	}
	size := max(total, h.log.Size())
	if size <= limit {
		return false
	}
	limit = total * limit / size
	slices.SortFunc(loads, func(a, b load) int { return cmp.Compare(a.weight, b.weight) })
	for i, l := range loads {
		share := max(0, limit) / int64(len(loads)-i)
		var to uint64
		for _, u := range l.updates[:len(l.updates)-1] {
			if l.weight <= share || now.Sub(time.Unix(0, u.time)) < keepFetched {
				break
			}
			l.weight -= u.weight()
			to = u.number() + 1
		}
		limit -= l.weight
		for s := range l.subscribers {
			h.skip(s, to, "expired")
		}
	}
	return true
}

// fetchedWeight returns the weight of a topic's updates up to its first pushed one.
func (t *topic) fetchedWeight() (weight int64) {
	for _, u := range t.updates {
		if !u.fetched {
			break
		}
		weight += u.weight()
	}
	return weight
}

// saveProgress saves the cursor first, which fails on a node that has lost the
// lease: its progress would speak for subscribers that it does not know.
func (h *holder) saveProgress(s *sweep) error {
	if len(s.settled)+len(s.progress) == 0 {
		return nil
	}
	slices.SortFunc(s.settled, func(a, b queue.Span) int { return cmp.Compare(a.From.Items, b.From.Items) })
	if _, err := h.backlog.Settle(s.settled, false); err != nil {
		return err
	}
	return inParallel(s.progress, func(p shardProgress) error {
		return save(h, progressKey+strconv.Itoa(p.shard), &p.progress)
	})
}

// forget drops a topic, unless it has found a subscriber meanwhile.
func (h *holder) forget(t *topic) error {
	t.write.Lock()
	defer t.write.Unlock()
	h.mu.Lock()
	unwanted, stored := len(t.subscribers) == 0, t.state != fetchState{}
	h.mu.Unlock()
	if !unwanted {
		return nil
	}
	if stored {
		if err := save[fetchState](h, topicKey+idOf(t.name), nil); err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	t.state = fetchState{}
	t.cancelFetch()
	if len(t.subscribers)+len(t.updates) == 0 {
		delete(h.topics, t.name)
	}
	return nil
}
