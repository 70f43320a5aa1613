// Package jsonsource decodes plain bodies into events: JSON values, and for a
// queue that takes them, _bulk actions, lines or raw bytes. It serves POST
// /queues/{id} and its _batch, and other sources use it for the JSON that they hold.
package jsonsource

import (
	"sync"

	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/queue"
)

// chunk is how many items are parsed and encoded at a time, so that a body of
// tiny ones needs no more memory than any other.
const chunk = 8192

var chunks = sync.Pool{New: func() any { return new([]queue.Item) }}

func newScanner(route *ingest.Route, mode split.Mode, body []byte) split.Scanner {
	scanner := split.NewScanner(mode, body)
	scanner.ObjectsOnly = route.ObjectsOnly()
	scanner.KeepInvalid = route.KeepsInvalid()
	return scanner
}

// Add splits a body into events and adds them to a Write. It returns their
// number. The body may be rewritten, and is not kept.
func Add(write *ingest.Write, route *ingest.Route, mode split.Mode, body []byte) (int, error) {
	scanner := newScanner(route, mode, body)
	pooled := chunks.Get().(*[]queue.Item)
	defer chunks.Put(pooled)
	for total := 0; ; {
		items, err := scanner.Next((*pooled)[:0], chunk)
		if err == nil {
			err = write.Add(route, items)
		}
		clear(items)
		*pooled = items
		if err != nil {
			return 0, err
		}
		if len(items) == 0 {
			return total, nil
		}
		total += len(items)
	}
}
