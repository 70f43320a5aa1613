// Package topology knows where events go. A Topology is the configuration file
// and the stored registrations, compiled together. It never changes: the
// Manager builds the next one whole, and swaps it in at once.
package topology

import (
	"strings"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/schema"
)

// Topology is every queue, endpoint and subscription at one moment. Its trees
// are copy-on-write, so the next Topology shares all that a registration leaves alone.
type Topology struct {
	// Config is the configuration file that it was built from.
	Config *schema.Config

	targets       *btree.Map[string, *Target]
	endpoints     *btree.Map[string, *Endpoint]
	subscriptions *btree.Map[string, *Subscription]
	routes        routeTable
	foldedIDs     *btree.Map[string, string] // the targets' ids, by their lower case
	fileQueues    map[string]bool            // the ids of the queues that Config calls for

	// users counts the writes that hold the Topology, plus one while it is the
	// current one, plus one while the Topology before it has users.
	users atomic.Int64
	// These two are set before it stops being the current one.
	next    *Topology
	retired []func() // unpins the queues that next lacks
}

// Target is a queue, as the write path sees it.
type Target struct {
	ID    string
	Queue *engine.Queue
	Input Input
	// Revision changes whenever any of the queue's settings does.
	Revision string
	// Republishes is set if the queue's handler publishes events in its turn.
	Republishes bool

	filter *schema.Filter // nil if the queue subscribes to nothing
}

func newTopology(config *schema.Config) *Topology {
	return &Topology{
		Config:        config,
		targets:       new(btree.Map[string, *Target]),
		endpoints:     new(btree.Map[string, *Endpoint]),
		subscriptions: new(btree.Map[string, *Subscription]),
		routes:        newRouteTable(),
		foldedIDs:     new(btree.Map[string, string]),
		fileQueues:    map[string]bool{},
	}
}

// clone returns a Topology to change before it is swapped in. It takes constant time.
func (t *Topology) clone() *Topology {
	return &Topology{
		Config:        t.Config,
		targets:       t.targets.Copy(),
		endpoints:     t.endpoints.Copy(),
		subscriptions: t.subscriptions.Copy(),
		routes:        t.routes.clone(),
		foldedIDs:     t.foldedIDs.Copy(),
		fileQueues:    t.fileQueues,
	}
}

// Target returns the queue with an id, or nil. An orphan is no Target.
func (t *Topology) Target(id string) *Target {
	target, _ := t.targets.Get(id)
	return target
}

// InFile reports whether the configuration file calls for a queue with an id.
func (t *Topology) InFile(id string) bool { return t.fileQueues[id] }

// HasOtherCase reports whether a queue's id differs from this one by case alone.
// Ids name folders, which macOS does not tell apart by case.
func (t *Topology) HasOtherCase(id string) bool {
	other, found := t.foldedIDs.Get(strings.ToLower(id))
	return found && other != id
}

// Endpoint returns the endpoint with an id, or nil.
func (t *Topology) Endpoint(id string) *Endpoint {
	endpoint, _ := t.endpoints.Get(id)
	return endpoint
}

// Subscription returns the subscription with an id, or nil.
func (t *Topology) Subscription(id string) *Subscription {
	subscription, _ := t.subscriptions.Get(id)
	return subscription
}

// Endpoints returns the endpoints, sorted by id.
func (t *Topology) Endpoints() []*Endpoint { return t.endpoints.Values() }

// Subscriptions returns the subscriptions, sorted by id.
func (t *Topology) Subscriptions() []*Subscription { return t.subscriptions.Values() }

// Match returns the queues that subscribe to an event with a type and tags, each once.
func (t *Topology) Match(topic schema.Topic) []*Target { return t.routes.match(topic) }

func (t *Topology) putTarget(target *Target) {
	t.deleteTarget(target.ID)
	t.targets.Set(target.ID, target)
	t.foldedIDs.Set(strings.ToLower(target.ID), target.ID)
	t.routes.add(target)
}

func (t *Topology) deleteTarget(id string) {
	if old, found := t.targets.Delete(id); found {
		t.foldedIDs.Delete(strings.ToLower(id))
		t.routes.remove(old)
	}
}

// replaceWith counts next's first two users: it is about to be the current Topology, and t still has users.
func (t *Topology) replaceWith(next *Topology) {
	t.next = next
	next.users.Store(2)
}

// tryAcquire fails if the Topology has been replaced, and its last user has left.
func (t *Topology) tryAcquire() bool {
	for {
		users := t.users.Load()
		if users == 0 {
			return false
		}
		if t.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
}

// Release ends a use that Manager.Acquire began. A queue that a change has
// retired is removed only once no write holds a Topology that still has it.
func (t *Topology) Release() {
	for t != nil && t.users.Add(-1) == 0 {
		for _, unpin := range t.retired {
			unpin()
		}
		t = t.next
	}
}
