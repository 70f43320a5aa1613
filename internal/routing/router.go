// Package routing gives an event that has a type and tags to the queues that subscribe to it.
package routing

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/schema"
)

// Router knows which queue subscribes to what.
type Router struct {
	engine       *engine.Engine
	logger       *slog.Logger
	unrouted     atomic.Uint64
	warnUnrouted rate.Sometimes

	mu    sync.RWMutex
	paths map[string][]string // by queue id
	root  node
}

// node is a trie of subscriptions, by their type and then their sorted tags.
// A match visits only the subsets of an event's tags that someone asked for,
// however many other subscriptions there are.
type node struct {
	children map[string]*node
	queues   []string
}

// NewRouter returns a Router with no subscriptions.
func NewRouter(e *engine.Engine, logger *slog.Logger) *Router {
	return &Router{engine: e, logger: logger, paths: map[string][]string{}, warnUnrouted: rate.Sometimes{Interval: time.Minute}}
}

func pathOf(t schema.Topic) []string {
	path := append(append(make([]string, 0, 1+len(t.Tags)), t.Type), t.Tags...)
	slices.Sort(path[1:])
	return path[:1+len(slices.Compact(path[1:]))]
}

// Subscribe sets what a queue subscribes to, or with nil ends its subscription.
// The queue need not exist yet, or any more.
func (r *Router) Subscribe(queueID string, t *schema.Filter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old, ok := r.paths[queueID]; ok {
		r.root.remove(old, queueID)
		delete(r.paths, queueID)
	}
	if t == nil {
		return
	}
	r.paths[queueID] = pathOf(schema.Topic{Type: t.Types.First(), Tags: t.Tags})
	at := &r.root
	for _, name := range r.paths[queueID] {
		if at.children == nil {
			at.children = map[string]*node{}
		}
		if at.children[name] == nil {
			at.children[name] = new(node)
		}
		at = at.children[name]
	}
	at.queues = append(at.queues, queueID)
}

func (n *node) remove(path []string, queueID string) (empty bool) {
	if len(path) == 0 {
		n.queues = slices.DeleteFunc(n.queues, func(id string) bool { return id == queueID })
	} else if n.children[path[0]].remove(path[1:], queueID) {
		delete(n.children, path[0])
	}
	return len(n.queues) == 0 && len(n.children) == 0
}

// Match returns the running queues whose type is the topic's and whose tags are all among its tags.
func (r *Router) Match(t schema.Topic) []*engine.Queue {
	path := pathOf(t)
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.collect(nil, r.root.children[path[0]], path[1:])
}

func (r *Router) collect(found []*engine.Queue, n *node, tags []string) []*engine.Queue {
	if n == nil {
		return found
	}
	found = slices.Grow(found, len(n.queues))
	for _, id := range n.queues {
		if q, _, err := intake.Target(r.engine, id); err == nil {
			found = append(found, q)
		}
	}
	for i := 0; i < len(tags) && len(n.children) > 0; i++ {
		found = r.collect(found, n.children[tags[i]], tags[i+1:])
	}
	return found
}

// Publish stores events in every matching queue, or in none, and returns once
// they are durable. It reports whether any queue took them.
func (r *Router) Publish(t schema.Topic, events intake.Events) (taken bool, err error) {
	p := engine.Publication{SkipRetired: true}
	n, err := events.AddTo(&p, r.Match(t)...)
	if err != nil {
		return false, err
	}
	if p.Queues() == 0 {
		r.CountUnrouted(t, n)
		return false, nil
	}
	return true, p.Commit()
}

// CountUnrouted records events that no queue subscribes to.
func (r *Router) CountUnrouted(t schema.Topic, events int) {
	if events == 0 {
		return
	}
	total := r.unrouted.Add(uint64(events))
	r.warnUnrouted.Do(func() {
		r.logger.Warn("events match no subscription and are not stored", "type", t.Type, "tags", t.Tags, "unrouted", total)
	})
}

// Unrouted returns how many events have matched no queue.
func (r *Router) Unrouted() uint64 { return r.unrouted.Load() }
