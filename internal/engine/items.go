package engine

import (
	"context"
	"iter"

	"github.com/bulkhub/bulkhub/queue"
)

// Items yields the waiting items, first to last.
func (s *Subqueue) Items(ctx context.Context) iter.Seq2[queue.Item, error] {
	return itemsOf(ctx, s.waitingLogs()...)
}

// Export yields the waiting items of each subqueue in turn.
func (q *Queue) Export(ctx context.Context) iter.Seq2[queue.Item, error] {
	var logs []queue.Log
	for _, sub := range q.Subqueues() {
		logs = append(logs, sub.waitingLogs()...)
	}
	return itemsOf(ctx, logs...)
}

func itemsOf(ctx context.Context, logs ...queue.Log) iter.Seq2[queue.Item, error] {
	return func(yield func(queue.Item, error) bool) {
		for _, log := range logs {
			for it, err := range queue.Items(log, 0) {
				if err == nil {
					err = ctx.Err()
				}
				if !yield(it, err) || err != nil {
					return
				}
			}
		}
	}
}
