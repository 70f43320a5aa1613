package engine

import (
	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// unfinishedItems is how far from a log's start or end recoverDeferred looks for unfinished moves.
const unfinishedItems = 1 << 15

// identity tells an item from all others, even from a replay or an import of the same event.
type identity struct {
	id     queue.ID
	queued int64
}

func identityOf(item *queue.Item) identity { return identity{item.ID, batcher.QueuedAt(item)} }

// recoverDeferred opens the deferred logs when a node of a cluster gains the lease.
//
// There, deferring is an append and then a save of the cursor, and the last
// holder may have died between the two. Whatever is still in the main log was not
// deferred, so its copy is discarded. A copy that is missed costs a duplicate, but
// each key still ends with its last item, as the main log is sent after the copies.
func (w *worker) recoverDeferred() error {
	if w.queue.engine.shared == nil {
		return nil
	}
	var first map[identity]bool
	for place := range batcher.MainLog {
		deferred, err := w.deferredLog(place)
		if err != nil {
			return err
		}
		if deferred.Waiting().Items == 0 || w.Waiting().Items == 0 {
			continue
		}
		if first == nil {
			first, err = firstIdentities(w.sub.log)
		}
		if err == nil {
			err = discardCopies(deferred.Backlog, deferred.log, first)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func firstIdentities(log queue.Log) (map[identity]bool, error) {
	found := map[identity]bool{}
	for item, err := range queue.Items(log, 0) {
		if err != nil || len(found) == unfinishedItems {
			return found, err
		}
		found[identityOf(&item)] = true
	}
	return found, nil
}

func discardCopies(backlog *queue.Backlog, log queue.Log, originals map[identity]bool) error {
	end := log.End().Items
	var copies []queue.Span
	for item, err := range queue.Items(log, end-min(end, unfinishedItems)) {
		if err != nil {
			return err
		}
		if originals[identityOf(&item)] {
			copies = append(copies, queue.Span{From: item.At, To: item.End()})
		}
	}
	if copies == nil {
		return nil
	}
	_, err := backlog.Settle(copies, true)
	return err
}
