package ingest

import (
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/queue"
)

// CheckRequeue returns the error with which a queue would refuse items that are moved, resent
// or imported. It stores nothing, and does not look at the queue's room.
func (w *Writer) CheckRequeue(queueID string, items []queue.Item) error {
	write := w.Begin(auth.Daemon)
	defer write.Close()
	write.tx.Origin = engine.Moved // All three are shaped and judged alike.
	return write.addToQueue(queueID, items)
}
