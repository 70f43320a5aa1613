package ingest

import (
	"fmt"
	"net/http"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// One published event has at most maxHops generations of descendants, and each
// generation at most maxFanout events and maxBytes. No count is kept anywhere:
// an event shares its allowance equally among its children, who carry their
// share with them, so the bound holds across queues, restarts and nodes.
const (
	maxHops   = 8
	maxFanout = 10_000
	maxBytes  = 1 << 30
)

// LineageHeader carries a Lineage through a callback that leads to an endpoint.
const LineageHeader = "X-Bulkhub-Lineage"

// Lineage is how far an event is from the one that a publisher sent.
type Lineage struct {
	// Hops counts the handlers that it has passed.
	Hops int
	// Fanout is the product of how many events each of them made of one.
	Fanout int
}

// LineageOf returns a stored event's Lineage. m may be nil.
func LineageOf(m *queue.Meta) Lineage {
	if m == nil {
		return Lineage{Fanout: 1}
	}
	return Lineage{m.Hops, max(1, m.Fanout)}
}

// Inherit makes the events of a request that came from a handler's callback the
// children of that handler's event. It refuses them if that event has gone round
// too often, which makes a dead letter of it where it came from.
func (r *Route) Inherit(header http.Header, bytes int) error {
	parent, sent := parseLineage(header[LineageHeader])
	if !sent {
		return nil
	}
	next, err := parent.Next(len(r.Targets), bytes) // Any subscriber may call back again.
	if err != nil {
		return err
	}
	r.meta = r.Meta(next)
	return nil
}

// Meta returns what an event on this route is stored with, if it has that Lineage.
func (r *Route) Meta(l Lineage) *queue.Meta {
	return &queue.Meta{Type: r.topic.Type, Tags: r.topic.Tags, Hops: l.Hops, Fanout: l.Fanout}
}

// Branches is how many children an event on this route counts for: one for each queue that may publish it again.
func (r *Route) Branches() int {
	n := 0
	for _, target := range r.Targets {
		if target.Republishes {
			n++
		}
	}
	return max(1, n)
}

func parseLineage(values []string) (Lineage, bool) {
	if len(values) == 0 {
		return Lineage{}, false
	}
	var hops, fanout int
	_, err := fmt.Sscanf(values[0], "%d;%d", &hops, &fanout)
	return Lineage{min(hops, maxHops), min(fanout, maxFanout)}, err == nil && hops >= 0 && fanout > 0
}

// String returns the value of LineageHeader.
func (l Lineage) String() string { return fmt.Sprintf("%d;%d", l.Hops, l.Fanout) }

// Next returns the Lineage of an event's children, or why it may not have so many, or any.
func (l Lineage) Next(children, bytes int) (Lineage, error) {
	next := Lineage{l.Hops + 1, l.Fanout * max(1, children)}
	var problem string
	switch {
	case next.Hops > maxHops:
		problem = fmt.Sprintf("the event loops: it has passed through %d handlers already", maxHops)
	case next.Fanout > maxFanout:
		problem = fmt.Sprintf("the event multiplies: one event may become %d, and this step would make it %d",
			maxFanout, next.Fanout)
	case bytes > maxBytes/l.Fanout:
		problem = fmt.Sprintf("the event multiplies: one event may become %s, and this step would make it %s",
			humanize.IBytes(maxBytes), humanize.IBytes(uint64(l.Fanout)*uint64(bytes)))
	default:
		return next, nil
	}
	return l, fault.New(fault.Invalid,
		"%s; look for a subscription that receives what it publishes, directly or through others", problem)
}
