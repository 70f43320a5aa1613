package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// page bounds the items that a command holds in memory at once.
var page = queue.Mark{Items: 8192, Bytes: 2 << 20}

// spansPerSettle is how many separate runs of items a removal gathers before it saves the cursor.
const spansPerSettle = 64 << 10

// scansAtOnce bounds a queue's jobs that read logs at once, and so their memory, however many subqueues it has.
const scansAtOnce = 4

// lender calls use with a backlog, which use may not keep.
type lender func(use func(*queue.Backlog) error) error

// runJob takes the selected items out of the worker's logs.
func (w *worker) runJob(ctx context.Context, j *job) (ctl.Result, error) {
	defer w.jobs.Delete(j.ID)
	var result ctl.Result
	err := w.exclusively(ctx, j.Area, func() error {
		release, err := w.takeScanSlot(ctx)
		if err != nil {
			return err
		}
		defer release()
		s, err := w.queue.selectIn(j.Area, j.Selection, []*Subqueue{w.sub})
		if err != nil {
			return err
		}
		s.progress.report = func(sofar ctl.Result) { w.jobs.Store(j.ID, sofar) }
		err = w.takeFromLogs(ctx, s, j.To)
		result = s.result()
		result.Examined = s.progress.Examined
		return err
	})
	if j.Area == waitingArea {
		w.queue.count.removed.Add(result.Count)
	}
	w.logger.Info("an operator took items out",
		"kind", j.Area.noun(), "items", result.Count, "to", j.To, "error", err)
	return result, err
}

// takeScanSlot waits for one of the queue's slots, which its first worker on this node keeps.
func (w *worker) takeScanSlot(ctx context.Context) (release func(), _ error) {
	keeper := w.firstOnNode()
	keeper.makeScanSlots.Do(func() { keeper.scanSlots = make(chan struct{}, scansAtOnce) })
	select {
	case keeper.scanSlots <- struct{}{}:
		return func() { <-keeper.scanSlots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// firstOnNode returns the first of the queue's workers that run on this node.
func (w *worker) firstOnNode() *worker {
	for _, sub := range w.queue.Subqueues() {
		if first := sub.worker.Load(); first != nil {
			return first
		}
	}
	return w
}

// jobProgress returns the zero Result for a job that is not running here.
func (w *worker) jobProgress(id string) ctl.Result {
	stored, _ := w.jobs.Load(id)
	result, _ := stored.(ctl.Result)
	return result
}

// exclusively runs do while no other command takes items out of an area. For
// waiting items it also holds delivery still, so that no item is both sent and taken.
func (w *worker) exclusively(ctx context.Context, a area, do func() error) error {
	w.areaMu[a].Lock()
	defer w.areaMu[a].Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if a != waitingArea {
		return do()
	}
	resume := w.pause()
	defer resume()
	return do()
}

// lenderOf returns the way to the backlog of one of an area's logs.
func (w *worker) lenderOf(a area, key logKey) lender {
	switch a {
	case deadArea:
		return w.withDead
	case retainedArea:
		return w.withRetained
	}
	return func(use func(*queue.Backlog) error) error {
		for place := range batcher.MainLog {
			if deferredSuffix(place) != key.deferred {
				continue
			}
			log, err := w.deferredLog(place)
			if err != nil {
				return err
			}
			return use(log.Backlog)
		}
		if key.deferred != "" {
			return fmt.Errorf("%s has a log, %s, that this release does not know", w.sub.name, key.deferred)
		}
		return use(w.Backlog)
	}
}

func (w *worker) takeFromLogs(ctx context.Context, s *Selected, to string) error {
	var copies *requeuer
	if to != "" {
		target, err := w.queue.engine.Queue(to)
		if err != nil {
			return err
		}
		copies = newRequeuer(target, originFrom(s.bound.Area))
	}
	for _, log := range s.logs {
		t := taker{selected: s, lend: w.lenderOf(s.bound.Area, log.key), copies: copies}
		if err := t.takeFrom(ctx, log); err != nil {
			return err
		}
	}
	return nil
}

func originFrom(a area) Origin {
	if a == deadArea {
		return Replayed
	}
	return Moved
}

// taker takes items out of one log, a page at a time. It settles a page only
// after its copies are durable, so a crash can repeat a page but never lose one.
type taker struct {
	selected *Selected
	lend     lender
	copies   *requeuer // nil if the items are only removed
	spans    []queue.Span
}

func (t *taker) takeFrom(ctx context.Context, log areaLog) error {
	s := t.selected
	everything := !s.which.Narrows()
	end := log.End()
	if everything && t.copies == nil && log.key.deferred == "" && end.Items == s.bound.end(log.key.subqueue) {
		t.spans = []queue.Span{{To: end}} // There is no need to read them.
		return t.flush(ctx)
	}
	var failure error
	_, err := s.scanLog(ctx, log, 0, func(it *queue.Item) bool {
		failure = t.add(ctx, it)
		return failure == nil
	})
	if err := cmp.Or(err, failure); err != nil {
		return err
	}
	if err := t.flush(ctx); err != nil || !everything {
		return err
	}
	// A scan passes over damaged items. A Peek counts and settles them, so that the log can be empty.
	return t.lend(func(b *queue.Backlog) error {
		_, err := b.Peek(nil, queue.Mark{}, queue.Mark{Items: 1})
		return err
	})
}

func (t *taker) add(ctx context.Context, it *queue.Item) error {
	if last := len(t.spans) - 1; last >= 0 && t.spans[last].To == it.At {
		t.spans[last].To = it.End()
	} else {
		t.spans = append(t.spans, queue.Span{From: it.At, To: it.End()})
	}
	full := len(t.spans) >= spansPerSettle
	if t.copies != nil {
		full = t.copies.add(it)
	}
	if full {
		return t.flush(ctx)
	}
	return nil
}

func (t *taker) flush(ctx context.Context) error {
	if len(t.spans) == 0 {
		return nil
	}
	if t.copies != nil {
		if _, err := t.copies.flush(ctx); err != nil {
			return err
		}
	}
	progress := &t.selected.progress
	defer progress.reportIfDue()
	return t.lend(func(b *queue.Backlog) error {
		settled, err := b.Settle(t.spans, true)
		progress.Count += settled.Items
		t.spans = t.spans[:0]
		return err
	})
}
