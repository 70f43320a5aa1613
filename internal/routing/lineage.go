package routing

import (
	"fmt"
	"net/http"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// One published event has at most maxHops generations of descendants, and each
// generation at most maxSpread events and maxBytes. No count is kept anywhere:
// an event shares its allowance equally among its children, who carry their
// share with them, so the bound holds across queues, restarts and nodes.
const (
	maxHops   = 8
	maxSpread = 10_000
	maxBytes  = 1 << 30
)

// LineageHeader carries a Lineage through a callback that leads to an endpoint.
const LineageHeader = "X-Bulkhub-Lineage"

// Lineage is how far an event is from the one that a publisher sent.
type Lineage struct {
	// Hops counts the handlers that it has passed.
	Hops int
	// Spread is the product of how many events each of them made of one.
	Spread int
}

// LineageOf returns a stored event's Lineage. m may be nil.
func LineageOf(m *queue.Meta) Lineage {
	if m == nil {
		return Lineage{Spread: 1}
	}
	return Lineage{m.Hops, max(1, m.Fanout)}
}

// MetaFor returns what a request's events are stored with, which may be nil. It
// refuses a request from a handler whose event has gone round too often, which
// makes a dead letter of that event where it came from.
func (r *Router) MetaFor(t schema.Topic, h http.Header, bytes int) (*queue.Meta, error) {
	if parent, sent := parseLineage(h[LineageHeader]); sent {
		next, err := parent.Next(len(r.Match(t)), bytes) // Any subscriber may call back again.
		if err != nil {
			return nil, err
		}
		return next.Meta(t.Tags), nil
	}
	if len(t.Tags) == 0 {
		return nil, nil
	}
	return &queue.Meta{Tags: t.Tags}, nil
}

func parseLineage(values []string) (Lineage, bool) {
	if len(values) == 0 {
		return Lineage{}, false
	}
	var hops, spread int
	_, err := fmt.Sscanf(values[0], "%d;%d", &hops, &spread)
	return Lineage{min(hops, maxHops), min(spread, maxSpread)}, err == nil && hops >= 0 && spread > 0
}

// String returns the value of LineageHeader.
func (l Lineage) String() string { return fmt.Sprintf("%d;%d", l.Hops, l.Spread) }

// Next returns the Lineage of an event's children, or why it may not have so many, or any.
func (l Lineage) Next(children, bytes int) (Lineage, error) {
	const advice = "look for a subscription that receives what it publishes, directly or through others"
	next := Lineage{l.Hops + 1, l.Spread * max(1, children)}
	switch {
	case next.Hops > maxHops:
		return l, fault.New(fault.Invalid, "the event loops: it has passed through %d handlers already; %s", maxHops, advice)
	case next.Spread > maxSpread:
		return l, fault.New(fault.Invalid, "the event multiplies: one event may become %d, and this step would make it %d; %s", maxSpread, next.Spread, advice)
	case bytes > maxBytes/l.Spread:
		return l, fault.New(fault.Invalid, "the event multiplies: one event may become %s, and this step would make it %s; %s",
			humanize.IBytes(maxBytes), humanize.IBytes(uint64(l.Spread)*uint64(bytes)), advice)
	}
	return next, nil
}

// Meta returns what an event of this Lineage is stored with.
func (l Lineage) Meta(tags []string) *queue.Meta {
	return &queue.Meta{Tags: tags, Hops: l.Hops, Fanout: l.Spread}
}
