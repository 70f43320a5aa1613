package engine

import (
	"context"

	"github.com/bulkhub/bulkhub/queue"
)

// mostSeenPrefixes bounds a scan's memory. Beyond it, an item that is deferred meanwhile may be found twice.
const mostSeenPrefixes = 1 << 18

// seenItems is the ids that a scan has found in one subqueue.
type seenItems idSet

// add reports whether the id may be new.
func (seen seenItems) add(id queue.ID) bool {
	if len(seen) >= mostSeenPrefixes {
		if _, known := seen[id.Prefix]; !known {
			return true
		}
	}
	return idSet(seen).add(id)
}

// scanSubqueue is scan for one subqueue's waiting items. It reports whether use wants more.
//
// Delivery goes on meanwhile, and may defer an item from a place that the scan has yet to reach to a
// log that it has passed. So it finishes with what has been added to the deferred logs, until nothing has.
func (s *Selected) scanSubqueue(
	ctx context.Context, sub *Subqueue, from position, use func(*queue.Item) bool,
) (bool, error) {
	logs := sub.areaLogs()
	ends := map[logKey]uint64{}
	for _, log := range logs[:len(logs)-1] {
		ends[log.key] = log.End().Items
	}
	seen := seenItems{}
	more, err := s.scanLogs(ctx, logs, from, func(key logKey, it *queue.Item) bool {
		isNew := seen.add(it.ID)
		moved := key.deferred != "" && it.At.Items >= ends[key]
		return moved && !isNew || use(it)
	})
	if err != nil || !more {
		return false, err
	}
	return s.scanAdded(ctx, sub, ends, func(it *queue.Item) bool {
		if !seen.add(it.ID) {
			return true
		}
		s.after = position{logKey{subqueue: sub.index}, s.bound.end(sub.index)} // A list never goes back.
		return use(it)
	})
}

// scanAdded scans a subqueue's deferred logs beyond their ends, until none has grown.
func (s *Selected) scanAdded(
	ctx context.Context, sub *Subqueue, ends map[logKey]uint64, use func(*queue.Item) bool,
) (bool, error) {
	for grown := true; grown; {
		grown = false
		logs := sub.areaLogs()
		for _, log := range logs[:len(logs)-1] {
			if _, err := log.Cursor(); err != nil { // In a cluster, this brings End up to date.
				return false, err
			}
			first, end := ends[log.key], log.End().Items
			if end == first {
				continue
			}
			ends[log.key], grown = end, true
			more, err := s.scanLog(ctx, log, first, use)
			if err != nil || !more {
				return false, err
			}
		}
	}
	return true, nil
}
