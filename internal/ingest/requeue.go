package ingest

import (
	"time"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/queue"
)

// Requeue stores items that have been stored before in a queue, with their ids
// and arrival times. It is how operators' commands write, and may change items.
// A replay stores them as they are. Anything else applies the queue's remove, but not its where or set.
func (w *Writer) Requeue(queueID string, items []queue.Item, origin engine.Origin) error {
	now := time.Now().UnixNano()
	queue.EditMeta(items, func(m *queue.Meta) {
		m.Rejection = nil
		m.Deferral = nil
		m.Delivered = 0
		m.Attempts = 0
		if origin != engine.Moved {
			m.Queued = now // The item's age starts afresh.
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
