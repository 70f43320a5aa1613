package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/cluster"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// orderUsers is how many users the events of a keyedCluster belong to.
const orderUsers = 12

// keySettings is the settings that decide which subqueue an event goes to.
type keySettings struct {
	concurrency int
	key         string
}

// keyedEvent names its user in two ways, which hash differently. N counts the user's events from 1.
type keyedEvent struct {
	User    int `json:"user"`
	Account int `json:"account"`
	N       int `json:"n"`
}

// keyedCluster is nodes with one queue, one publisher, and a destination that checks each user's order.
type keyedCluster struct {
	*testing.T
	cluster   *clustertest.Cluster
	nodes     []*keyedNode
	published int // events for each user
	down      atomic.Bool
	latency   atomic.Int64 // of the destination
	minItems  int          // from the next reload on

	mu        sync.Mutex
	delivered [orderUsers]int
}

// keyedNode is an engine and the back end under it.
type keyedNode struct {
	*cluster.Backend
	engine *engine.Engine
	// updatesLeft is how many more Updates reach NATS.
	updatesLeft atomic.Int64

	mu sync.Mutex
	// outOfTouch is how many more times Current fails. Until then the watchers are told nothing.
	outOfTouch int
	missed     []func()
}

func (n *keyedNode) WatchKeys(prefix string, see func(string, []byte)) (func(), error) {
	return n.Backend.WatchKeys(prefix, func(key string, value []byte) {
		n.mu.Lock()
		if n.outOfTouch > 0 {
			defer n.mu.Unlock()
			n.missed = append(n.missed, func() { see(key, value) })
			return
		}
		n.mu.Unlock()
		see(key, value)
	})
}

func (n *keyedNode) Current() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.outOfTouch > 0 {
		n.outOfTouch--
		return errors.New("out of touch")
	}
	for _, see := range n.missed {
		see()
	}
	n.missed = nil
	return n.Backend.Current()
}

func (n *keyedNode) Update(key string, change func([]byte) ([]byte, error)) error {
	if n.updatesLeft.Add(-1) < 0 {
		return errors.New("no quorum")
	}
	return n.Backend.Update(key, change)
}

func newKeyedCluster(t *testing.T, server clustertest.Server, nodes int, settings keySettings) *keyedCluster {
	c := &keyedCluster{T: t, cluster: server.NewCluster(), nodes: make([]*keyedNode, nodes)}
	t.Cleanup(func() {
		for node := range c.nodes {
			c.stop(node)
		}
	})
	for node := range c.nodes {
		c.start(node, settings)
	}
	return c
}

func (c *keyedCluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *keyedCluster) start(node int, settings keySettings) {
	n := &keyedNode{Backend: c.cluster.Open(c.T)}
	n.updatesLeft.Store(1 << 30)
	var err error
	n.engine, err = openEngine(n)
	c.must(err)
	c.nodes[node] = n
	c.reload(node, settings)
	n.engine.SweepOrphans()
}

func (c *keyedCluster) stop(node int) {
	if n := c.nodes[node]; n != nil {
		c.nodes[node] = nil
		c.must(errors.Join(n.engine.Close(), n.Close()))
	}
}

func (c *keyedCluster) restart(node int, settings keySettings) {
	c.stop(node)
	c.start(node, settings)
}

func (c *keyedCluster) reload(node int, settings keySettings) {
	config := schema.DefaultQueue("q", "http://127.0.0.1/")
	config.Concurrency, config.Key, config.MaxItems = settings.concurrency, settings.key, 1000
	config.MinItems = max(1, c.minItems)
	config.Retry.Min, config.Retry.Max = 5*time.Millisecond, 50*time.Millisecond
	spec := specOf(config, c)
	spec.Revision = fmt.Sprint(settings, c.minItems)
	c.must(apply(c.nodes[node].engine, engine.Change{Put: []engine.Spec{spec}}))
}

func (c *keyedCluster) queue(node int) *engine.Queue {
	q, err := c.nodes[node].engine.Queue("q")
	c.must(err)
	return q
}

func (c *keyedCluster) awaitWarning(node int, text string) {
	c.Helper()
	testkit.Eventually(c.T, "the warning "+text, func() bool {
		status, err := c.queue(node).Status(c.Context())
		return err == nil && strings.Contains(status.Warning, text)
	})
}

// Send implements batcher.Sender. An event may arrive again, but never before the one that it follows.
func (c *keyedCluster) Send(_ context.Context, items []queue.Item) batcher.Result {
	if c.down.Load() {
		return batcher.Result{}
	}
	time.Sleep(time.Duration(c.latency.Load()))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, it := range items {
		event := c.decode(it)
		if event.N > c.delivered[event.User]+1 {
			c.Errorf("%s arrived after number %d", it.Data, c.delivered[event.User])
		}
		c.delivered[event.User] = max(c.delivered[event.User], event.N)
	}
	return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Delivered}, Taken: len(items)}
}

func (c *keyedCluster) decode(it queue.Item) (event keyedEvent) {
	if err := json.Unmarshal(it.Data, &event); err != nil {
		c.Error(err)
	}
	return event
}

// nextEvents returns the next event of each user.
func (c *keyedCluster) nextEvents() []queue.Item {
	c.published++
	items := make([]queue.Item, orderUsers)
	for user := range items {
		data, err := json.Marshal(keyedEvent{User: user, Account: 1000 + 7*user, N: c.published})
		c.must(err)
		items[user] = queue.Item{Kind: queue.JSON, Data: data}
	}
	queue.Stamp(items, queue.NewIDs(len(items)))
	return items
}

func (c *keyedCluster) publish(nodes ...int) {
	c.Helper()
	for _, node := range nodes {
		c.must(store(c.queue(node), c.nextEvents(), engine.Published))
	}
}

// homes requires each user's waiting events to be in one subqueue, and returns its name by user.
func (c *keyedCluster) homes() (homes [orderUsers]string) {
	c.Helper()
	for node := range c.nodes {
		for _, sub := range c.queue(node).Subqueues() {
			for it, err := range sub.Items(c.Context()) {
				c.must(err)
				user := c.decode(it).User
				if homes[user] != "" && homes[user] != sub.Name() {
					c.Fatalf("the events of user %d are in both %s and %s", user, homes[user], sub.Name())
				}
				homes[user] = sub.Name()
			}
		}
	}
	return homes
}

func (c *keyedCluster) deliverAll() {
	c.Helper()
	c.down.Store(false)
	testkit.Eventually(c.T, "every event to be delivered", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, last := range c.delivered {
			if last < c.published {
				return false
			}
		}
		return true
	})
}

// inForce reports whether the cluster has stored that it divides keys by these settings.
func (c *keyedCluster) inForce(settings keySettings) bool {
	stored, err := c.nodes[0].Get("spread/q")
	c.must(err)
	return string(stored) == fmt.Sprintf(`{"subqueues":%d,"key":%q}`, settings.concurrency, settings.key)
}

func (c *keyedCluster) awaitInForce(settings keySettings) {
	c.Helper()
	testkit.Eventually(c.T, fmt.Sprint(settings, " to be in force"), func() bool { return c.inForce(settings) })
}

func TestKeyOrderAcrossNodes(t *testing.T) {
	t.Parallel()
	server := clustertest.Start(t)
	run := func(name string, nodes int, test func(*keyedCluster)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newKeyedCluster(t, server, nodes, firstSettings))
		})
	}
	changes := map[string]keySettings{"more": {5, "user"}, "fewer": {2, "user"}, "key": {3, "account"}}
	for name, next := range changes {
		run(name+" with an empty queue", 2, func(c *keyedCluster) { c.changeWhenEmpty(next) })
		run(name+" with a backlog", 2, func(c *keyedCluster) { c.changeWithBacklog(next) })
	}
	run("a write stalls", 2, (*keyedCluster).changeDuringAStalledWrite)
	run("a node is out of touch", 2, (*keyedCluster).changeWithoutANode)
	run("a node fails half way", 2, (*keyedCluster).failHalfWay)
	run("the queue is never empty", 2, (*keyedCluster).changeWhileBusy)
	run("a batch waits for min_items", 2, (*keyedCluster).changeWhileGathering)
	run("format 1 stored the layout", 2, (*keyedCluster).changeFromFormat1)
	run("the key is renamed", 1, (*keyedCluster).renameKey)
	for seed := range uint64(testkit.Size(1, 30)) {
		run(fmt.Sprint("seed", seed), 3, func(c *keyedCluster) { c.changeAtRandom(seed) })
	}
}

var firstSettings = keySettings{3, "user"}

func (c *keyedCluster) changeWhenEmpty(next keySettings) {
	c.down.Store(true)
	c.reload(0, next)
	c.awaitWarning(1, "other settings")
	c.reload(1, next)
	c.publish(1, 0, 1, 0)
	c.homes()
	c.deliverAll()
}

func (c *keyedCluster) changeWithBacklog(next keySettings) {
	c.down.Store(true)
	c.publish(0, 1)
	before := c.homes()
	c.restart(0, next)
	c.publish(0, 1)
	c.reload(1, next)
	c.publish(0, 1)
	c.homes()
	if next.key != firstSettings.key {
		c.awaitWarning(0, "still divided by the earlier key")
	}

	c.deliverAll()
	c.awaitInForce(next)
	c.down.Store(true)
	c.publish(0, 1)
	if c.homes() == before {
		c.Error("the new settings have no effect")
	}
}

// A write that was divided before a change, and is stored after it, must not be acknowledged.
func (c *keyedCluster) changeDuringAStalledWrite() {
	c.down.Store(true)
	next := keySettings{5, "user"}
	c.reload(0, next)
	c.awaitWarning(1, "other settings")
	var stalled engine.Transaction
	c.must(stalled.Add(c.nextEvents(), c.queue(0)))
	c.reload(1, next)

	err := stalled.Commit()
	if fault.Is(err, fault.Unavailable) {
		return
	}
	c.must(err)
	c.publish(1)
	c.homes()
}

func (c *keyedCluster) changeWithoutANode() {
	c.down.Store(true)
	next, away := keySettings{5, "user"}, c.nodes[0]
	away.updatesLeft.Store(0)
	c.reload(0, next)
	c.awaitWarning(1, "other settings")
	away.mu.Lock()
	away.outOfTouch = 3
	away.mu.Unlock()
	c.reload(1, next)
	c.awaitInForce(next)

	c.publish(1, 0)
	c.homes()
}

func (c *keyedCluster) failHalfWay() {
	next := keySettings{5, "user"}
	c.nodes[0].updatesLeft.Store(0)
	c.reload(0, next)
	c.awaitWarning(1, "other settings")
	c.nodes[1].updatesLeft.Store(1)
	c.reload(1, next)
	c.stop(1)
	c.nodes[0].updatesLeft.Store(1 << 30)

	c.publish(0)
	c.deliverAll()
	c.awaitInForce(next)
}

func (c *keyedCluster) changeWhileBusy() {
	next := keySettings{5, "account"}
	c.latency.Store(int64(60 * time.Millisecond))
	c.publish(0, 1)
	c.reload(0, next)
	c.reload(1, next)
	testkit.Eventually(c.T, "the change", func() bool {
		c.publish(0, 1)
		return c.inForce(next)
	})
	c.publish(0, 1)
	c.deliverAll()
}

// The pause cuts off the events that would complete the last batch, so it must not wait for that batch to fill.
func (c *keyedCluster) changeWhileGathering() {
	next := keySettings{5, "user"}
	c.minItems = 101
	c.reload(0, firstSettings)
	c.reload(1, firstSettings)
	c.publish(0)
	c.reload(0, next)
	c.reload(1, next)
	testkit.Eventually(c.T, "the change", func() bool {
		c.publish(0, 1)
		return c.inForce(next)
	})
	c.must(c.queue(0).Drain(c.Context()))
	c.deliverAll()
}

func (c *keyedCluster) changeFromFormat1() {
	next := keySettings{2, "user"}
	c.down.Store(true)
	c.publish(0, 1)
	c.stop(0)
	c.stop(1)
	backend := c.cluster.Open(c.T)
	c.must(errors.Join(queue.Put(backend, "spread/q", []byte("3")), backend.Close()))

	c.start(0, next)
	c.start(1, next)
	c.publish(0, 1)
	c.homes()
	c.deliverAll()
	c.awaitInForce(next)
}

// Events that lack the key in force, but have the new one, are divided by that.
func (c *keyedCluster) renameKey() {
	c.reload(0, keySettings{3, "name"})
	c.down.Store(true)
	earlier := []queue.Item{{Kind: queue.JSON, Data: []byte(`{"name":"a"}`)}}
	c.must(store(c.queue(0), earlier, engine.Published))
	c.reload(0, firstSettings)
	for range 3 {
		allButFirst := c.nextEvents()[1:] // Taking turns would put a user's events in three subqueues.
		c.must(store(c.queue(0), allButFirst, engine.Published))
	}
	c.homes()
}

func (c *keyedCluster) changeAtRandom(seed uint64) {
	random := rand.New(rand.NewPCG(seed, 1))
	for range testkit.Size(3, 8) {
		next := keySettings{2 + random.IntN(4), []string{"user", "account"}[random.IntN(2)]}
		for _, node := range random.Perm(len(c.nodes)) {
			c.down.Store(random.IntN(3) == 0)
			if random.IntN(2) == 0 {
				c.deliverAll()
			}
			if random.IntN(3) == 0 {
				c.restart(node, next)
			} else {
				c.reload(node, next)
			}
			for range random.IntN(6) {
				c.publish(random.IntN(len(c.nodes)))
			}
		}
		if random.IntN(2) == 0 {
			c.latency.Store(int64(random.IntN(3)) * int64(time.Millisecond))
			c.down.Store(false)
			testkit.Eventually(c.T, "the change", func() bool {
				c.publish(random.Perm(len(c.nodes))...)
				return c.inForce(next)
			})
		}
	}
	c.deliverAll()
}
