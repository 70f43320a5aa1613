package engine

import (
	"context"
	"fmt"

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
