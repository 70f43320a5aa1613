package engine_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/split"
	elasticsink "github.com/bulkhub/bulkhub/internal/sink/elastic"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/clustertest"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// TestDeliveryModel sends updates of a few documents to a bulk API whose items, indices and nodes
// fail at random, for a while or for ever, while the daemon crashes at random writes. Every item
// that can be delivered must be, each document's updates must arrive in order, and the counters
// must add up. The seed fixes the choices, but not how delivery interleaves with them.
func TestDeliveryModel(t *testing.T) {
	t.Parallel()
	server := clustertest.Start(t)
	backends := map[string]func(*testing.T) func() queue.Backend{
		"disk": func(t *testing.T) func() queue.Backend {
			options := disk.Options{Dir: t.TempDir(), NoSync: true, Logger: slog.New(slog.DiscardHandler)}
			return func() queue.Backend {
				backend, err := disk.Open(options)
				if err != nil {
					t.Fatal(err)
				}
				return backend
			}
		},
		"cluster": func(t *testing.T) func() queue.Backend {
			c := server.NewCluster()
			return func() queue.Backend { return c.Open(t) }
		},
	}
	for name, newStorage := range backends {
		for seed := range uint64(testkit.Size(3, 40)) {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				t.Parallel()
				m := newDeliveryModel(t, seed, newStorage(t))
				m.start()
				defer m.stop()
				steps := []func(){m.publish, m.publish, m.publish, m.search.disturb, m.search.disturb, m.armCrash}
				for range 80 {
					steps[m.random.IntN(len(steps))]()
					if m.backend.crashed() {
						m.stop()
						m.start()
					}
				}
				m.finish()
			})
		}
	}
}

type deliveryModel struct {
	t           *testing.T
	random      *rand.Rand
	openBackend func() queue.Backend
	config      schema.Queue
	search      *modelSearch
	// acknowledged has every update that was published, by number, and whether that succeeded.
	acknowledged []bool

	backend *crashingBackend
	engine  *engine.Engine
	queue   *engine.Queue
	// found is how many items waited at the last start, and deadFound how many were dead.
	found, deadFound uint64
}

func newDeliveryModel(t *testing.T, seed uint64, openBackend func() queue.Backend) *deliveryModel {
	m := &deliveryModel{t: t, random: rand.New(rand.NewPCG(seed, 1)), openBackend: openBackend}
	m.search = newModelSearch(t, rand.New(rand.NewPCG(seed, 2)))
	m.config = schema.DefaultQueue("q", "")
	c := &m.config
	c.URLs, c.Format, c.Index = m.search.urls, schema.Elasticsearch, "unused"
	c.Concurrency, c.MaxItems = 1+m.random.IntN(3), 1+m.random.IntN(16)
	c.Retry.Min, c.Retry.Max = time.Millisecond, 8*time.Millisecond
	return m
}

func (m *deliveryModel) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *deliveryModel) start() {
	var err error
	var backend queue.Backend
	m.backend, backend = withCrashes(m.openBackend())
	m.engine, err = engine.Open(engine.Options{Backend: backend, Logger: slog.New(slog.DiscardHandler)})
	m.must(err)
	m.found, m.deadFound = 0, 0
	if orphan, err := m.engine.Queue("q"); err == nil {
		status := m.awaitStatus(orphan, func(*ctl.Queue) bool { return true })
		m.found, m.deadFound = waitingItems(&status), status.Dead
	}

	sender, err := elasticsink.New(m.config)
	m.must(err)
	m.t.Cleanup(func() { _ = sender.Close() })
	crashing := m.backend
	spec := specOf(m.config, batcher.SenderFunc(func(ctx context.Context, items []queue.Item) batcher.Result {
		if crashing.crashed() {
			return batcher.Result{}
		}
		return sender.Send(ctx, items)
	}))
	spec.Storage.Key = func(item *queue.Item) ([]byte, bool) {
		action, _ := split.ParseAction(item.Data)
		return action.ID, true
	}
	m.must(apply(m.engine, engine.Change{Put: []engine.Spec{spec}}))
	m.queue, err = m.engine.Queue("q")
	m.must(err)
}

func (m *deliveryModel) stop() {
	_ = m.engine.Close() // After a crash it cannot save anything.
	m.must(m.backend.Close())
}

func (m *deliveryModel) armCrash() {
	m.backend.crashAfter(m.random.IntN(30))
}

func (m *deliveryModel) publish() {
	items := make([]queue.Item, 1+m.random.IntN(12))
	for i := range items {
		items[i] = queue.Item{Kind: queue.Action, Data: m.search.newUpdate()}
	}
	queue.Stamp(items, queue.NewIDs(len(items)))
	err := store(m.queue, items, engine.Published)
	if !m.backend.crashed() {
		m.must(err)
	}
	m.acknowledged = append(m.acknowledged, slices.Repeat([]bool{err == nil}, len(items))...)
	// Delivery gets the chance to keep up, which it cannot always take.
	before := m.search.requestCount()
	proc.Poll(20*time.Millisecond, func() bool { return m.search.requestCount() > before+1 })
}

func waitingItems(status *ctl.Queue) (items uint64) {
	for _, sub := range status.Subqueues {
		items += sub.Items
	}
	return items
}

// awaitStatus returns a status that every subqueue's worker has answered, once it meets a condition.
func (m *deliveryModel) awaitStatus(q *engine.Queue, done func(*ctl.Queue) bool) (status ctl.Queue) {
	m.t.Helper()
	met := proc.Poll(proc.Patience, func() bool {
		for _, sub := range q.Subqueues() {
			if _, err := sub.Status(m.t.Context()); err != nil {
				return false
			}
		}
		var err error
		status, err = q.Status(m.t.Context())
		return err == nil && done(&status)
	})
	if !met {
		m.t.Fatalf("%s; the status is %+v", m.search.firstMissing(m.acknowledged, m.deadUpdates(), false), status)
	}
	return status
}

func (m *deliveryModel) deadUpdates() map[int]bool {
	dead := map[int]bool{}
	log, err := m.backend.openedLog("q/dead")
	if err != nil { // It is opened for the first dead letter.
		return dead
	}
	for item, err := range queue.Items(log, 0) {
		m.must(err)
		dead[updateNumber(string(item.Data))] = true
	}
	return dead
}

// finish mends all but one index, and then that one too.
func (m *deliveryModel) finish() {
	if !m.backend.disarm() {
		m.stop()
		m.start()
	}
	for _, everything := range []bool{false, true} {
		m.search.mend(everything)
		m.awaitStatus(m.queue, func(status *ctl.Queue) bool {
			c, waiting := status.Counters, waitingItems(status)
			addsUp := m.found+c.Published == waiting+c.Delivered+c.Rejected && status.Dead == m.deadFound+c.Rejected
			missing := m.search.firstMissing(m.acknowledged, m.deadUpdates(), everything)
			return addsUp && missing == "" && (!everything || waiting == 0)
		})
	}
	m.search.checkOutcome(m.deadUpdates())
}
