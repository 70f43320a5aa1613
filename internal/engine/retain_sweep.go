package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// sweepEvery is how often retained items are checked for their age, and storage for its room.
	sweepEvery = 500 * time.Millisecond
	// Retained items give way while less than an eighth of a disk is free, or less than this on a large one.
	mostHeadroom = 1 << 30
	// retainPrefix starts the store's keys for each queue's last `retain`, by which an orphan's items expire.
	retainPrefix = "retain/"
)

// sweeper deletes the retained items that are too old or in the way. Each node
// sweeps the queues whose first subqueue it holds.
type sweeper struct {
	engine *Engine
	states map[*worker]*sweepState
}

// sweepState spares a sweep from reading a log in which nothing is due.
type sweepState struct {
	// retain is the setting as the store has it, or 0 if that is not known.
	retain time.Duration
	// oldest is at most the delivery time of the oldest item, or 0 if there was none when the log ended at end.
	oldest int64
	end    queue.Mark
}

// startSweeper returns the function that stops it.
func (e *Engine) startSweeper() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		s := sweeper{engine: e}
		tick := time.NewTicker(sweepEvery)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				s.sweep(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// retainingQueues returns the queues that have a log of retained items.
func (e *Engine) retainingQueues() []*Queue {
	e.mu.RLock()
	queues := slices.AppendSeq(make([]*Queue, 0, len(e.queues)), maps.Values(e.queues))
	e.mu.RUnlock()
	return slices.DeleteFunc(queues, func(q *Queue) bool { return q.openRetainedLog() == nil })
}

func (s *sweeper) sweep(ctx context.Context) {
	states := map[*worker]*sweepState{}
	var held []*Queue
	for _, q := range s.engine.retainingQueues() {
		w := q.Subqueues()[0].worker.Load()
		if w == nil {
			continue
		}
		held = append(held, q)
		states[w] = cmp.Or(s.states[w], new(sweepState))
		states[w].expire(ctx, w)
		if storage, _ := q.settings(); storage.MaxSize > 0 && q.size() > storage.MaxSize {
			q.ReleaseRetained(ctx, q.size()-storage.MaxSize)
		}
	}
	s.states = states
	s.engine.keepHeadroom(ctx, held)
}

func (s *sweepState) expire(ctx context.Context, w *worker) {
	q := w.queue
	log := q.openRetainedLog()
	if log == nil || s.oldest == 0 && log.End() == s.end {
		return
	}
	retain, known := s.retainOf(q)
	before := time.Now().Add(-retain).UnixNano()
	// A long expiry goes on at the next sweep, so that it holds up no other queue.
	for began := time.Now(); known && s.oldest < before && ctx.Err() == nil && time.Since(began) < sweepEvery; {
		end := log.End()
		oldest, err := w.expireRetained(before)
		if err != nil { // The next sweep tries again, and the queue's status shows storage that fails.
			return
		}
		s.oldest, s.end = oldest, end
		if oldest == 0 {
			s.emptied(q)
			return
		}
	}
}

// retainOf returns a queue's `retain`, or for an orphan its last.
func (s *sweepState) retainOf(q *Queue) (retain time.Duration, known bool) {
	store, key := q.engine.Backend, retainPrefix+q.id
	storage, d := q.settings()
	if d != nil || storage.Retain > 0 { // An orphan has its last settings until a restart.
		if s.retain != storage.Retain && queue.Put(store, key, []byte(storage.Retain.String())) == nil {
			s.retain = storage.Retain
		}
		return storage.Retain, d != nil || !q.Subqueues()[0].runsElsewhere()
	}
	if s.retain == 0 {
		stored, _ := store.Get(key) // Without it, the items stay until an operator removes them.
		s.retain, _ = time.ParseDuration(string(stored))
	}
	return s.retain, s.retain > 0 && !q.Subqueues()[0].runsElsewhere()
}

// emptied lets an orphan go that only its retained items have kept.
func (s *sweepState) emptied(q *Queue) {
	if q.Configured() {
		return
	}
	s.retain = 0
	q.warn(cannotRemove, queue.Put(q.engine.Backend, retainPrefix+q.id, nil))
	q.engine.resize(q)
}

// ReleaseRetained deletes retained items wherever storage is nearly full, and
// reports whether it deleted any. A write that found no room may then be tried again.
func (e *Engine) ReleaseRetained(ctx context.Context) bool {
	return e.keepHeadroom(ctx, e.retainingQueues())
}

// keepHeadroom takes from the queues that retain the most first.
func (e *Engine) keepHeadroom(ctx context.Context, queues []*Queue) (released bool) {
	if len(queues) == 0 {
		return false
	}
	slices.SortFunc(queues, func(a, b *Queue) int { return cmp.Compare(b.retainedSize(), a.retainedSize()) })
	spaces := queue.Spaces(e.Backend)
	freed := map[string]int64{} // by space
	for _, q := range queues {
		space := q.spaceAmong(spaces)
		if space == nil {
			continue
		}
		lacking := shortfall(space) - freed[space.Name]
		before := q.retainedSize()
		if lacking > 0 && q.ReleaseRetained(ctx, lacking) {
			freed[space.Name] += max(0, before-q.retainedSize())
			released = true
		}
	}
	return released
}

// shortfall is how many bytes should be freed in a place, or 0 or less for none.
func shortfall(space *queue.Space) int64 {
	headroom := min(space.Total/8, mostHeadroom)
	if space.Low { // Free can look ample, while writes that are under way need the room.
		return max(headroom-space.Free, headroom/2)
	}
	return headroom - space.Free
}

func (q *Queue) retainedSize() int64 {
	if log := q.openRetainedLog(); log != nil {
		return log.Size()
	}
	return 0
}

// spaceAmong returns the place where the queue is stored, or nil if the back end does not tell.
func (q *Queue) spaceAmong(spaces []queue.Space) *queue.Space {
	if len(spaces) == 0 {
		return nil
	}
	path := q.Subqueues()[0].path
	i := slices.IndexFunc(spaces, func(s queue.Space) bool { return s.Name == path })
	return &spaces[max(i, 0)]
}
