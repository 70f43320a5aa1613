// Package intake turns the body of a request into events in queues.
package intake

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// chunk is how many items are parsed and encoded at a time, so that a body of
// tiny ones needs no more memory than any other.
const chunk = 8192

var chunks = sync.Pool{New: func() any { return new([]queue.Item) }}

// IDs hands out the ids of one request's events. The zero value draws new ones.
type IDs struct {
	derived bool
	next    queue.ID
}

// IDsFor derives the ids from the route, the Idempotency-Key and the body if
// the request has such a key, so that a publisher's retry gets the same ones.
func IDsFor(r *http.Request, body []byte) IDs {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return IDs{}
	}
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q ", r.URL.RequestURI(), key)
	sum.Write(body)
	return IDs{true, queue.DerivedID(sum.Sum(nil))}
}

// Stamp gives items the next ids and the present time.
func (ids *IDs) Stamp(items []queue.Item) {
	if !ids.derived {
		ids.next = queue.NewIDs(len(items))
	}
	queue.Stamp(items, ids.next)
	ids.next = ids.next.Plus(len(items))
}

// Events is a body to publish.
type Events struct {
	// Body may be rewritten, and is not kept.
	Body []byte
	Mode split.Mode
	IDs  IDs
	Meta *queue.Meta
}

// AddTo checks every event against every queue and adds it to a Publication.
// It returns the number of events. After an error the Publication is aborted.
func (e Events) AddTo(p *engine.Publication, queues ...*engine.Queue) (n int, err error) {
	scanner := split.NewScanner(e.Mode, e.Body)
	var strictest *schema.Queue
	for _, q := range queues {
		if config := q.Config(); config != nil && config.Format == schema.Elasticsearch && (strictest == nil || !config.NamesIndex()) {
			strictest, scanner.ObjectsOnly = config, true
		}
	}
	pooled := chunks.Get().(*[]queue.Item)
	defer chunks.Put(pooled)
	for more := true; more && err == nil; {
		var items []queue.Item
		if items, err = scanner.Next((*pooled)[:0], chunk); len(items) > 0 && err == nil && n == 0 && strictest != nil {
			err = engine.Accepts(strictest, &items[0])
		}
		if len(items) > 0 && err == nil {
			e.IDs.Stamp(items)
			for i := 0; e.Meta != nil && i < len(items); i++ {
				items[i].Meta = e.Meta
			}
			err = p.Add(items, queues...)
		}
		n, more = n+len(items), len(items) > 0
		clear(items)
		*pooled = items
	}
	if err != nil {
		p.Abort()
		return 0, err
	}
	return n, nil
}

// Publish stores all the events in a queue, or none, and returns their number once they are durable.
func (e Events) Publish(q *engine.Queue) (int, error) {
	var p engine.Publication
	n, err := e.AddTo(&p, q)
	if err != nil {
		return 0, err
	}
	return n, p.Commit()
}
