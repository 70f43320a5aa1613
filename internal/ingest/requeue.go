package ingest

import (
	"time"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/queue"
)

// Requeue stores items that have been stored before in a queue, with their ids
// and arrival times. It is how operators' commands write, and may change items.
func (w *Writer) Requeue(queueID string, items []queue.Item, origin engine.Origin) error {
	now := time.Now().UnixNano()
	queue.EditMeta(items, func(m *queue.Meta) {
		m.Rejection, m.Delivered = nil, 0
		if origin != engine.Moved {
			m.Queued, m.Attempts = now, 0 // The item's age and its attempts start afresh.
		}
	})
	write := w.Begin(auth.Daemon)
	defer write.Close()
	write.tx.Origin = origin

	var err error
	if origin == engine.Replayed {
		err = write.addReplayed(queueID, items)
	} else {
		err = write.addToQueue(queueID, items)
	}
	if err != nil {
		return err
	}
	return write.Commit()
}

// addReplayed checks and changes nothing, since the queue has taken the items before. It may be an orphan by now.
func (w *Write) addReplayed(queueID string, items []queue.Item) error {
	q, err := w.writer.engine.Queue(queueID)
	if err != nil {
		return err
	}
	return w.tx.Add(items, q)
}

func (w *Write) addToQueue(queueID string, items []queue.Item) error {
	route, err := w.Queue(queueID)
	if err != nil {
		return err
	}
	return w.Add(route, items)
}
