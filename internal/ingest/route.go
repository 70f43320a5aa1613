package ingest

import (
	"cmp"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/shape"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Route is a place that the caller of a Write may publish to, with the queues
// that it leads to. It is valid until the Write is closed.
type Route struct {
	// Targets is empty if nobody subscribes to the events.
	Targets []*topology.Target
	// Endpoint is set if the route starts at one.
	Endpoint *topology.Endpoint

	topic schema.Topic
	meta  *queue.Meta // what the events are stored with; nil on the route to one queue
}

// Queue returns the route to one queue.
func (w *Write) Queue(id string) (*Route, error) {
	if err := w.caller.Allow(auth.Publish, id); err != nil {
		return nil, err
	}
	if target := w.topology.Target(id); target != nil {
		if err := w.allowOwned(id); err != nil {
			return nil, err
		}
		return &Route{Targets: []*topology.Target{target}}, nil
	}
	if w.stale != nil {
		return nil, w.stale // A sender does not retry a 404.
	}
	if _, err := w.writer.engine.Queue(id); err != nil {
		return nil, err
	}
	return nil, fault.New(fault.NotFound, "the queue %q is no longer configured, and takes no events", id)
}

// allowOwned keeps other publishers out of the queue of a subscription that a token has registered.
// A token may take any free id, and would otherwise get the events that were meant for a queue of that name.
func (w *Write) allowOwned(id string) error {
	sub := w.topology.Subscription(id)
	if sub == nil || sub.Owner == "" || sub.Owner == w.caller.Name || w.caller.IsAdmin() {
		return nil
	}
	return fault.New(fault.Forbidden,
		"%q is a subscription that another token has registered; publish to a configured queue, or by type", id)
}

// Endpoint returns the route that starts at an endpoint. A secret id is its own credential.
func (w *Write) Endpoint(id string) (*Route, error) {
	if !topology.IsSecretID(id) {
		if err := w.caller.Allow(auth.Publish, id); err != nil {
			return nil, err
		}
	}
	endpoint := w.topology.Endpoint(id)
	if endpoint == nil || w.stale != nil {
		// The error does not repeat the id, which may be a secret with a slip in it.
		return nil, cmp.Or(w.stale, fault.New(fault.NotFound, "there is no endpoint with this id"))
	}
	route := w.routeByTopic(endpoint.Topic)
	route.Endpoint = endpoint
	return route, nil
}

// Topic returns the route of the events with a type and tags.
func (w *Write) Topic(topic schema.Topic) (*Route, error) {
	if err := topology.CheckTopic(topic); err != nil {
		return nil, err
	}
	if err := w.caller.Allow(auth.Publish, topic.Type); err != nil {
		return nil, err
	}
	if w.stale != nil {
		return nil, w.stale
	}
	return w.routeByTopic(topic), nil
}

func (w *Write) routeByTopic(topic schema.Topic) *Route {
	meta := &queue.Meta{Type: topic.Type, Tags: topic.Tags}
	return &Route{Targets: w.topology.Match(topic), topic: topic, meta: meta}
}

// Topic returns the type and the tags that the route gives to events.
func (r *Route) Topic() schema.Topic { return r.topic }

// byTopic tells a route to subscribers from the route to one queue.
func (r *Route) byTopic() bool { return r.meta != nil }

// shaper returns the endpoint's Shaper, or nil.
func (r *Route) shaper() *shape.Shaper {
	if r.Endpoint == nil {
		return nil
	}
	return r.Endpoint.Input.Shaper
}

// Input returns what the queue takes, on a route that Write.Queue returned.
func (r *Route) Input() *topology.Input { return &r.Targets[0].Input }

// ObjectsOnly reports whether one of the queues takes no JSON value but an
// object. A source that knows this can name the line of an event that Add would refuse.
func (r *Route) ObjectsOnly() bool {
	return slices.ContainsFunc(r.Targets, func(t *topology.Target) bool {
		return t.Input.Format == schema.Elasticsearch
	})
}

// Check returns why one of the route's queues could never deliver one of the items, or nil.
func (r *Route) Check(items []queue.Item) error {
	// Items of one class are all taken or all refused, so only the first of each is tried.
	var tried [2 * (queue.Action + 1)]bool
	for i := range items {
		class := 2 * items[i].Kind
		if data := items[i].Data; len(data) > 0 && data[0] == '{' {
			class++
		}
		if tried[class] || isInvalid(items[i]) && r.KeepsInvalid() {
			continue
		}
		tried[class] = true
		if err := r.checkItem(&items[i]); err != nil {
			return err
		}
	}
	return nil
}

func (r *Route) checkItem(item *queue.Item) error {
	if r.byTopic() && item.Kind == queue.Action {
		return nil // Each subscriber takes either the action or its document.
	}
	for _, target := range r.Targets {
		if err := target.Input.Check(item); err != nil {
			return err
		}
	}
	return nil
}
