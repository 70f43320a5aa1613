package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Resend stores retained items in a queue again, each id once, with their ids
// and arrival times. They stay retained. It returns what it stored also after an error.
func (s *Selected) Resend(ctx context.Context, to *Queue, report ctl.Progress) (ctl.Result, error) {
	if !to.Configured() {
		return ctl.Result{}, to.errOrphaned()
	}
	if storage, _ := s.queue.settings(); storage.Retain == 0 && s.progress.Total == 0 {
		return ctl.Result{}, fault.New(fault.Conflict,
			"%s keeps nothing that it has delivered; give it a `retain`, such as 48h, for the next time", s.queue.id)
	}
	if err := s.checkIDs(ctx); err != nil {
		return ctl.Result{}, err
	}
	warning, err := s.reachWarning()
	if err != nil {
		return ctl.Result{}, err
	}
	var result ctl.Result
	if s.which.DryRun {
		seen := idSet{}
		result, err = s.foretell(ctx, to, report, func(it *queue.Item) bool { return seen.add(it.ID) })
	} else {
		result, err = s.resend(ctx, to, report)
		s.queue.engine.Logger.Info("an operator resent items",
			"queue", s.queue.id, "items", result.Count, "to", to.id, "error", err)
	}
	result.Warning = cmp.Or(result.Warning, warning)
	return result, err
}

func (s *Selected) resend(ctx context.Context, to *Queue, report ctl.Progress) (ctl.Result, error) {
	s.progress.report = report
	copies := newRequeuer(to, Resent)
	seen := idSet{}
	var failure error
	overtaken := false
	store := func() {
		var stored uint64
		stored, failure = copies.flush(ctx)
		s.progress.Count += stored
		s.progress.reportIfDue()
	}
	err := s.scan(ctx, listStart, func(it *queue.Item) bool {
		if seen.add(it.ID) && copies.add(it) {
			store()
			overtaken = overtaken || s.releasedBeyond(it)
		}
		return failure == nil
	})
	if err == nil && failure == nil {
		store()
	}
	result := s.result()
	if overtaken {
		result.Warning = "retained items expired or gave way during the resend, so some may not have been resent"
	}
	return result, cmp.Or(err, failure)
}

// releasedBeyond reports whether the log has lost everything up to and including the item after this one.
func (s *Selected) releasedBeyond(it *queue.Item) bool {
	cursor, err := s.logs[0].Cursor()
	next := it.At.Items + 1
	return err == nil && next < s.bound.end(0) && cursor.Covers(0, next+1)
}

// reachWarning says so if items that arrived after the selection's `since` may no longer be retained.
func (s *Selected) reachWarning() (string, error) {
	if s.which.Since == "" {
		return "", nil
	}
	since, _ := s.selector.Period()
	reach := s.bound.Time
	for oldest, err := range queue.Items(s.logs[0].Log, 0) {
		if err != nil {
			return "", err
		}
		reach = deliveredAt(&oldest)
		break
	}
	storage, _ := s.queue.settings()
	withinRetain := since >= s.bound.Time-int64(storage.Retain)
	if reach <= since || withinRetain && s.retainsAllEverDelivered() {
		return "", nil
	}
	return fmt.Sprintf("retention does not reach back to %s: what %s delivered before %s is not kept",
		s.which.Since, s.queue.id, time.Unix(0, reach).UTC().Format(time.RFC3339)), nil
}

// retainsAllEverDelivered reports whether every item that has left the queue is
// retained or became a dead letter, as in a young queue that has always had `retain`.
func (s *Selected) retainsAllEverDelivered() bool {
	retained, err := queue.Waiting(s.logs[0])
	return err == nil && s.queue.settledItems() <= retained.Items+s.queue.deadLog().End().Items
}

// idSet is a set of ids. Most ids share their prefix with millions of others, and then cost about a bit each.
type idSet map[[len(queue.ID{}.Prefix)]byte]idNumbers

// idNumbers are the numbers that have been seen with one prefix. An id that was
// derived from a request often has a prefix of its own, and gets no bitmap.
type idNumbers struct {
	first  uint64
	others *roaring64.Bitmap
}

// add reports whether the id is new.
func (set idSet) add(id queue.ID) bool {
	numbers, known := set[id.Prefix]
	switch {
	case !known:
		set[id.Prefix] = idNumbers{first: id.N}
		return true
	case id.N == numbers.first:
		return false
	case numbers.others == nil:
		numbers.others = roaring64.New()
		set[id.Prefix] = numbers
	}
	return numbers.others.CheckedAdd(id.N)
}
