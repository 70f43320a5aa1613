package engine

import (
	"context"
	"fmt"
	"iter"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/selection"
	"github.com/bulkhub/bulkhub/queue"
)

// Summary groups dead letters by cause.
func (s *Selected) Summary(ctx context.Context, report ctl.Progress) (ctl.Summary, error) {
	var causes selection.Causes
	result, err := s.count(ctx, report, func(letter *queue.Item) bool {
		causes.Add(letter)
		return true
	})
	if causes.Ungrouped > 0 {
		result.Warning = fmt.Sprintf("there are too many causes to list, so %d dead letters are in no group; "+
			"narrow the summary by text or time", causes.Ungrouped)
	}
	return ctl.Summary{Result: result, Causes: causes.List()}, err
}

// Replay puts dead letters back at the end of their queue, with their ids.
func (s *Selected) Replay(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
	return s.takeOut(ctx, s.queue.id, report)
}

// withDead lends the dead letters' backlog, whose cursor belongs to the worker of the first subqueue.
func (w *worker) withDead(use func(*queue.Backlog) error) error {
	w.deadMu.Lock()
	defer w.deadMu.Unlock()
	dead, err := queue.OpenBacklog(w.queue.deadLog(), queue.BacklogEvents{Damaged: func(lost queue.Mark) {
		w.queue.count.damaged.Add(lost.Items)
		w.logger.Error("dead letters were lost to damage on disk", "items", lost.Items)
	}})
	if err != nil {
		return err
	}
	defer dead.Close()
	return use(dead)
}

// DeadLetters are the items that a queue's destination has rejected.
type DeadLetters struct{ queue *Queue }

// Dead returns the queue's dead letters.
func (q *Queue) Dead() DeadLetters { return DeadLetters{q} }

// Items yields the dead letters, oldest first, each with its Meta.Rejection.
func (d DeadLetters) Items(ctx context.Context) iter.Seq2[queue.Item, error] {
	selected, err := d.queue.SelectDead(ctl.Selection{})
	return allItems(ctx, selected, err)
}

// Replay is Selected.Replay for a list of ids, where nil means all.
func (d DeadLetters) Replay(ctx context.Context, ids []queue.ID) (uint64, error) {
	return d.take(ctx, ids, (*Selected).Replay)
}

// Purge deletes dead letters, which it takes as Replay does.
func (d DeadLetters) Purge(ctx context.Context, ids []queue.ID) (uint64, error) {
	return d.take(ctx, ids, (*Selected).Remove)
}

func (d DeadLetters) take(
	ctx context.Context, ids []queue.ID, do func(*Selected, context.Context, ctl.Progress) (ctl.Result, error),
) (uint64, error) {
	var which ctl.Selection
	for _, id := range ids {
		which.IDs = append(which.IDs, id.String())
	}
	selected, err := d.queue.SelectDead(which)
	if err != nil {
		return 0, err
	}
	result, err := do(selected, ctx, nil)
	return result.Count, err
}

// MoveTo moves all the waiting items into another queue.
func (q *Queue) MoveTo(ctx context.Context, to *Queue) (uint64, error) {
	selected, err := q.Select(ctl.Selection{})
	if err != nil {
		return 0, err
	}
	result, err := selected.MoveTo(ctx, to, nil)
	return result.Count, err
}
