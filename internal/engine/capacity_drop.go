package engine

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/queue"
)

// maxDropStep is the most that one step drops, in bytes.
const maxDropStep = 4 << 20

// dropSource is a subqueue's waiting items, or the queue's dead letters.
type dropSource struct {
	sub     *Subqueue // whose worker can drop them
	dead    bool
	oldest  int64 // the arrival time of the first
	dropped bool  // some were dropped since its cursor was last synced
}

// dropDownTo removes the oldest items, waiting or dead, until the queue is no larger than a size. It works in
// rounds of about a sixteenth of the limit. Each round ends in one shared sync, which gives the storage back,
// so that the publishers who follow find room, however many subqueues there are.
//
// Retained items give way before each round, since delivery goes on and adds to them.
func (q *Queue) dropDownTo(size, limit int64) error {
	if q.releaseDownTo(size) {
		return nil
	}
	subs := q.Subqueues()
	all := []*dropSource{{sub: subs[0], dead: true}}
	for _, sub := range subs {
		all = append(all, &dropSource{sub: sub})
	}
	var sources []*dropSource // those that hold items, the oldest first
	var err error
	for _, source := range all {
		sources, err = source.insertInto(sources)
		if err != nil {
			return err
		}
	}
	steps := (len(subs) + 1) / 2
	step := max(1, min(uint64(limit)/16/uint64(steps), maxDropStep))
	for err == nil && len(sources) > 0 && !q.releaseDownTo(size) {
		sources, err = dropOldest(sources, steps, step)
		err = cmp.Or(err, syncDrops(all))
	}
	return err
}

// insertInto adds the source to a sorted list, unless it holds no items.
func (s *dropSource) insertInto(sources []*dropSource) ([]*dropSource, error) {
	logs := s.sub.waitingLogs()
	if s.dead {
		logs = []queue.Log{s.sub.queue.deadLog()}
	}
	oldest, found, err := oldestArrival(logs)
	if !found || err != nil {
		return sources, err
	}
	s.oldest = oldest
	// It goes after those of the same age, so that the subqueues take turns within one large request.
	at, _ := slices.BinarySearchFunc(sources, oldest+1, func(other *dropSource, time int64) int {
		return cmp.Compare(other.oldest, time)
	})
	return slices.Insert(sources, at, s), nil
}

// oldestArrival returns the earliest arrival time among the logs' first items.
func oldestArrival(logs []queue.Log) (arrived int64, found bool, err error) {
	for _, log := range logs {
		for it, err := range queue.Items(log, 0) {
			if err != nil {
				return 0, false, err
			}
			if !found || it.Time < arrived {
				arrived, found = it.Time, true
			}
			break
		}
	}
	return arrived, found, nil
}

// dropOldest takes so many steps, each from the source whose first item is the oldest.
func dropOldest(sources []*dropSource, steps int, bytes uint64) (_ []*dropSource, err error) {
	for ; steps > 0 && len(sources) > 0 && err == nil; steps-- {
		s := sources[0]
		s.dropped = true
		_, err = s.sub.call(context.Background(), command{Op: opDrop, Dead: s.dead, Bytes: bytes})
		if err == nil {
			sources, err = s.insertInto(sources[1:])
		}
	}
	return sources, err
}

// syncDrops syncs the cursors that drops have moved, side by side.
func syncDrops(sources []*dropSource) error {
	var syncs errgroup.Group
	syncs.SetLimit(128)
	for _, s := range sources {
		if s.dropped {
			s.dropped = false
			syncs.Go(func() error {
				_, err := s.sub.call(context.Background(), command{Op: opDrop, Dead: s.dead})
				return err
			})
		}
	}
	return syncs.Wait()
}

// drop removes about so many stored bytes of the oldest waiting items, or of the first dead letters.
// With 0 bytes, it syncs what it has removed instead, and so gives the storage back.
func (w *worker) drop(dead bool, bytes uint64) error {
	if dead {
		return w.withDead(func(b *queue.Backlog) error {
			backlogs := []*queue.Backlog{b}
			return w.dropFrom(backlogs, true, dataIn(bytes, backlogs, w.queue.deadLog().Size()))
		})
	}
	backlogs, err := w.backlogs()
	if err != nil {
		return err
	}
	return w.dropFrom(backlogs, false, dataIn(bytes, backlogs, w.sub.size()))
}

// dataIn converts bytes on disk to about as many bytes of the backlogs' data, since tiny items take up many times
// their data. size is what the backlogs take up on disk. The result is never more than stored, and is 0 only for 0.
func dataIn(stored uint64, backlogs []*queue.Backlog, size int64) uint64 {
	var data uint64
	for _, b := range backlogs {
		data += b.Waiting().Bytes
	}
	if stored == 0 || data >= uint64(size) {
		return stored
	}
	return max(1, stored*data/uint64(size))
}

func (w *worker) dropFrom(backlogs []*queue.Backlog, dead bool, bytes uint64) (err error) {
	if bytes == 0 {
		for _, b := range backlogs {
			_, failure := b.Settle(nil, true)
			err = cmp.Or(err, failure)
		}
		return err
	}
	var from *queue.Backlog
	var items []queue.Item
	for _, b := range backlogs {
		first, err := b.Peek(nil, queue.Mark{}, queue.Mark{Items: page.Items, Bytes: bytes})
		if err != nil {
			return err
		}
		if len(first) > 0 && (from == nil || first[0].Time < items[0].Time) {
			from, items = b, first
		}
	}
	if from == nil {
		return nil
	}
	dropped, err := from.Settle(queue.Spans(items), false)
	if !dead { // A dead letter is already counted as rejected.
		w.queue.count.dropped.Add(dropped.Items)
	}
	w.warnDrop.Do(func() {
		w.logger.Warn("the queue is at its max_size and drops its oldest items",
			"dead_letters", dead, "dropped", w.queue.count.dropped.Load())
	})
	return err
}
