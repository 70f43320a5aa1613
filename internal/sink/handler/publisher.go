package handlersink

import (
	"context"
	"fmt"
	"slices"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/sink/script"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// handleFunc handles one or more of the first items. Its error is no item's fault.
type handleFunc func(context.Context, []queue.Item) ([]handled, error)

// handled is what a handler made of one event.
type handled struct {
	published []script.Event
	err       error
	retry     bool
}

// publisher is the Sender of a handler that publishes. What a whole batch
// publishes is one Write, which is durable before the batch is settled.
type publisher struct {
	sub      *subscription
	revision string
	handle   handleFunc
}

// Send implements batcher.Sender.
func (p *publisher) Send(ctx context.Context, items []queue.Item) batcher.Result {
	// A handler publishes only into a topology that it is part of. A reload may
	// change a handler together with the subscribers of what it publishes.
	write := p.sub.writer.Begin(auth.Daemon)
	defer write.Close()
	if self := write.Topology().Target(p.sub.ID); self == nil || self.Revision != p.revision {
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.NotTried}}
	}
	if err := write.Stale(); err != nil {
		return cannotPublish(err, 0)
	}
	results, err := p.handle(ctx, items)
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Reason: err.Error()}}
	}
	children := childEvents{write: write, subscriptionID: p.sub.ID}
	for i := range results {
		if results[i].err == nil {
			results[i].err = children.add(&items[i], results[i].published)
		}
	}
	if err := children.commit(); err != nil {
		return cannotPublish(err, len(results))
	}
	return resultOf(results)
}

func cannotPublish(err error, taken int) batcher.Result {
	outcome := batcher.Outcome{Verdict: batcher.Retry, Reason: "cannot publish: " + err.Error()}
	if fault.Is(err, fault.TooLarge) || fault.Is(err, fault.Invalid) { // Waiting would not help.
		outcome.Verdict = batcher.Invalid
	}
	return batcher.Result{Outcome: outcome, Taken: taken}
}

func resultOf(results []handled) batcher.Result {
	delivered := batcher.Outcome{Verdict: batcher.Delivered}
	result := batcher.Result{Outcome: delivered, Taken: len(results)}
	for i, r := range results {
		if r.err == nil {
			continue
		}
		outcome := batcher.Outcome{Verdict: batcher.Rejected, Reason: r.err.Error()}
		if r.retry {
			outcome.Verdict = batcher.Retry
		}
		if result.Each == nil {
			result.Outcome, result.Each = outcome, slices.Repeat([]batcher.Outcome{delivered}, len(results))
		}
		result.Each[i] = outcome
	}
	return result
}

// childEvents collects the events that one batch publishes.
type childEvents struct {
	write          *ingest.Write
	subscriptionID string

	items  []queue.Item
	routes []*ingest.Route // for each of items

	// Neighbours mostly have the same route and Meta, and then share them.
	lastRoute *ingest.Route
	lastMeta  *queue.Meta
}

// add takes all of one event's children, or returns why none can be published.
func (c *childEvents) add(parent *queue.Item, events []script.Event) error {
	if len(events) == 0 {
		return nil
	}
	first := len(c.items)
	lineage, err := c.route(parent, events)
	if err != nil {
		c.items, c.routes = c.items[:first], c.routes[:first]
		return err
	}
	// A retry gives the same ids, by which a destination can drop the duplicates.
	c.write.IDs = ingest.DerivedIDs(parent.ID.Append(make([]byte, 0, 32)), []byte(c.subscriptionID))
	c.write.Stamp(c.items[first:])
	for i := first; i < len(c.items); i++ {
		if i == 0 || c.routes[i] != c.routes[i-1] || ingest.LineageOf(c.lastMeta) != lineage {
			c.lastMeta = c.routes[i].Meta(lineage)
		}
		c.items[i].Meta = c.lastMeta
	}
	return nil
}

// route appends the children and their routes, and returns their Lineage.
func (c *childEvents) route(parent *queue.Item, events []script.Event) (ingest.Lineage, error) {
	branches, bytes := 0, 0
	for _, e := range events {
		c.items = append(c.items, queue.Item{Kind: queue.JSON, Data: e.Data})
		route, err := c.routeOf(schema.Topic{Type: e.Type, Tags: e.Tags})
		if err == nil {
			err = route.Check(c.items[len(c.items)-1:])
		}
		if err != nil {
			return ingest.Lineage{}, fmt.Errorf("cannot publish type %.60q: %w", e.Type, err)
		}
		c.routes = append(c.routes, route)
		branches += route.Branches()
		bytes += len(e.Data)
	}
	return ingest.LineageOf(parent.Meta).Next(branches, bytes)
}

func (c *childEvents) routeOf(topic schema.Topic) (*ingest.Route, error) {
	if last := c.lastRoute; last != nil && last.Topic().Type == topic.Type && slices.Equal(last.Topic().Tags, topic.Tags) {
		return last, nil
	}
	var err error
	c.lastRoute, err = c.write.Topic(topic)
	return c.lastRoute, err
}

func (c *childEvents) commit() error {
	if err := c.write.AddEach(c.routes, c.items); err != nil {
		return err
	}
	return c.write.Commit()
}
