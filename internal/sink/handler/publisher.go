package handlersink

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/internal/sink/script"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// step handles one or more of the first items. Its error is no item's fault.
type step func(context.Context, []queue.Item) ([]outcome, error)

// outcome is what a handler made of one event.
type outcome struct {
	published []script.Event
	err       error
	retry     bool
}

// publisher is the Sender of a handler that publishes. What a whole batch
// publishes is one Publication, which is durable before the batch is settled.
type publisher struct {
	sub    *Subscription
	handle step
}

// Send implements batcher.Sender.
func (p *publisher) Send(ctx context.Context, items []queue.Item) batcher.Result {
	outcomes, err := p.handle(ctx, items)
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Reason: err.Error()}}
	}
	delivered := batcher.Outcome{Verdict: batcher.Delivered}
	result := batcher.Result{Outcome: delivered, Taken: len(outcomes)}
	b := brood{sub: p.sub, born: time.Now().UnixNano()}
	for i, o := range outcomes {
		if o.err == nil {
			o.err = b.add(&items[i], o.published)
		}
		if o.err == nil {
			continue
		}
		if result.Each == nil {
			result.Each = slices.Repeat([]batcher.Outcome{delivered}, len(outcomes))
		}
		if result.Outcome = (batcher.Outcome{Verdict: batcher.Rejected, Reason: o.err.Error()}); o.retry {
			result.Verdict = batcher.Retry
		}
		result.Each[i] = result.Outcome
	}
	if err := b.commit(); err != nil {
		result.Each, result.Outcome = nil, batcher.Outcome{Reason: "cannot publish: " + err.Error()}
		if fault.Is(err, fault.TooLarge) { // For a queue's whole max_size, so waiting would not help.
			result.Verdict = batcher.Invalid
		}
	}
	return result
}

// route is where the events with one type and one list of tags go.
type route struct {
	topic  schema.Topic
	queues []*engine.Queue
	// branches is how many events each counts for: one for each queue that may publish in its turn.
	branches int
}

// brood is what one batch publishes.
type brood struct {
	sub    *Subscription
	born   int64
	items  []queue.Item
	routes []*route // for each of items
	last   *route
	meta   *queue.Meta // the latest, which neighbours share
}

// add takes all of one event's children, or returns why none can be published.
func (b *brood) add(parent *queue.Item, children []script.Event) (err error) {
	if len(children) == 0 {
		return nil
	}
	first := len(b.items)
	defer func() {
		if err != nil {
			b.items, b.routes = b.items[:first], b.routes[:first]
		}
	}()
	// A retry gives the same ids, by which a destination can drop the duplicates.
	sum := sha256.Sum256(append(parent.ID.Append(make([]byte, 0, 128)), b.sub.ID...))
	branches, bytes := 0, 0
	for i, child := range children {
		it := queue.Item{ID: queue.DerivedID(sum[:]).Plus(i), Time: b.born, Kind: queue.JSON, Data: child.Data}
		to, err := b.routeFor(schema.Topic{Type: child.Type, Tags: child.Tags}, &it)
		if err != nil {
			return fmt.Errorf("cannot publish type %.60q: %w", child.Type, err)
		}
		b.items, b.routes = append(b.items, it), append(b.routes, to)
		branches, bytes = branches+to.branches, bytes+len(child.Data)
	}
	lineage, err := routing.LineageOf(parent.Meta).Next(branches, bytes)
	if err != nil {
		return err
	}
	for i, child := range children {
		if b.meta == nil || routing.LineageOf(b.meta) != lineage || !slices.Equal(b.meta.Tags, child.Tags) {
			b.meta = lineage.Meta(child.Tags)
		}
		b.items[first+i].Meta = b.meta
	}
	return nil
}

// routeFor fails for an item that one of its queues could never deliver.
func (b *brood) routeFor(t schema.Topic, it *queue.Item) (*route, error) {
	if b.last == nil || b.last.topic.Type != t.Type || !slices.Equal(b.last.topic.Tags, t.Tags) {
		if err := routing.CheckTopic(t); err != nil {
			return nil, err
		}
		b.last = &route{topic: t, queues: b.sub.Router.Match(t)}
		for _, q := range b.last.queues {
			if config := q.Config(); config != nil && config.URLs == nil {
				b.last.branches++
			}
		}
		b.last.branches = max(1, b.last.branches)
	}
	for _, q := range b.last.queues {
		if config := q.Config(); config != nil {
			if err := engine.Accepts(config, it); err != nil {
				return nil, err
			}
		}
	}
	return b.last, nil
}

// commit gives each queue its items in their order, encoded once for neighbours that get the same ones.
func (b *brood) commit() error {
	var queues []*engine.Queue
	shares := map[*engine.Queue][]int32{}
	for i, to := range b.routes {
		for _, q := range to.queues {
			if shares[q] == nil {
				queues = append(queues, q)
			}
			shares[q] = append(shares[q], int32(i))
		}
	}
	p := engine.Publication{SkipRetired: true}
	for items := make([]queue.Item, 0, len(b.items)); len(queues) > 0; items = items[:0] {
		share, n := shares[queues[0]], 1
		for n < len(queues) && slices.Equal(shares[queues[n]], share) {
			n++
		}
		for _, i := range share {
			items = append(items, b.items[i])
		}
		if err := p.Add(items, queues[:n]...); err != nil {
			return err
		}
		queues = queues[n:]
	}
	if err := p.Commit(); err != nil {
		return err
	}
	for _, to := range b.routes {
		if len(to.queues) == 0 {
			b.sub.Router.CountUnrouted(to.topic, 1)
		}
	}
	return nil
}
