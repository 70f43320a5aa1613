package engine_test

import (
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// TestModel does random things to an engine on a real disk while it delivers. Between power
// cuts the queues must hold exactly what the model does; across one, at least that.
// The seed fixes the choices, but not how delivery interleaves with them.
func TestModel(t *testing.T) {
	for seed := range uint64(testkit.Size(6, 200)) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			m := &modelRun{dice: rand.New(rand.NewPCG(seed, 1)), dir: t.TempDir(), configs: map[string]schema.Queue{}}
			m.t, m.random, m.bodies = t, rand.New(rand.NewPCG(seed, 2)), map[queue.ID]string{}
			for _, id := range modelQueues {
				m.configs[id] = m.randomConfig(id)
			}
			m.open()
			defer m.close()
			steps := []func(){
				m.publish, m.publish, m.publish, m.publish, m.publish, m.outage, m.reload, m.reload,
				m.compare, m.pop, m.clear, m.takeDead, m.move, m.restart, m.lightFuse,
			}
			for i := 0; i < 150 && !t.Failed(); i++ {
				steps[m.dice.IntN(len(steps))]()
				if m.backend.blown() {
					m.restart()
				}
			}
			m.finish()
		})
	}
}

var modelQueues = []string{"a", "b"}

type modelRun struct {
	modelState
	dice    *rand.Rand
	dir     string
	engine  *engine.Engine
	configs map[string]schema.Queue  // of the queues that are not orphaned
	found   map[*engine.Queue]uint64 // waiting when the engine was opened
	turns   int
}

// ok reports whether there is no error. Only a power cut excuses one.
func (m *modelRun) ok(err error) bool {
	m.t.Helper()
	if err != nil && (m.backend == nil || !m.backend.blown()) {
		m.t.Fatal(err)
	}
	return err == nil
}

func (m *modelRun) randomConfig(id string) schema.Queue {
	c := schema.DefaultQueue(id, "http://127.0.0.1/")
	c.Concurrency, c.MaxItems = 1+m.dice.IntN(4), 1+m.dice.IntN(8)
	c.Retry.Min, c.Retry.Max = time.Millisecond, 2*time.Millisecond
	if m.dice.IntN(4) > 0 {
		c.Key = "k"
	}
	return c
}

func (m *modelRun) put(c schema.Queue) {
	m.t.Logf("%s has concurrency %d and key %q", c.ID, c.Concurrency, c.Key)
	m.configs[c.ID] = c
	m.ok(apply(m.engine, engine.Change{Put: []engine.Spec{specOf(c, m.sender(c.ID))}}))
}

// open requires what the last run left to be what the model has, or after a power cut to include it.
func (m *modelRun) open() {
	cut, logger := m.backend != nil && m.backend.blown(), slog.New(slog.DiscardHandler)
	m.backend = nil
	local, err := disk.Open(disk.Options{Dir: m.dir, NoSync: true, Logger: logger})
	m.ok(err)
	m.backend = &fusedBackend{Backend: local}
	m.backend.fuse.Store(math.MaxInt64)
	m.engine, err = openEngine(m.backend)
	m.ok(err)
	stored := m.stored()
	m.found = map[*engine.Queue]uint64{}
	for _, q := range m.engine.Queues() {
		m.found[q] = m.waiting(q)
	}
	if cut {
		m.recover(stored)
	}
	if difference := m.difference(stored); difference != "" {
		m.t.Fatalf("after a restart, %s", difference)
	}
	for _, id := range modelQueues {
		if c, ok := m.configs[id]; ok {
			m.put(c)
		}
	}
	m.engine.SweepOrphans()
}

// recover takes on the duplicates and the half-done changes that a power cut leaves.
func (m *modelRun) recover(stored []*modelEvent) {
	for _, e := range m.events {
		var copies []*modelEvent
		for _, s := range stored {
			if s.id == e.id && (s.queue == e.queue || e.queue == m.from && s.queue == m.to) {
				copies = append(copies, s)
			}
		}
		if len(copies) == 0 {
			m.t.Fatalf("the power cut lost %v", e)
		}
		if s := copies[0]; len(copies) == 1 && !s.dead && s.queue == e.queue {
			s.turn, s.key = e.turn, e.key
		}
	}
	m.events, m.from, m.to = nil, "", ""
	for _, s := range stored {
		m.events = append(m.events, &modelEvent{id: s.id, queue: s.queue, dead: s.dead, turn: s.turn, key: s.key})
	}
}

func (m *modelRun) close() {
	m.ok(errors.Join(m.engine.Close(), m.backend.Close()))
}

func (m *modelRun) restart() {
	m.t.Logf("restart; power cut: %v", m.backend.blown())
	m.close()
	m.open()
}

func (m *modelRun) lightFuse() {
	for left := m.backend.fuse.Load(); left > 100 && !m.backend.fuse.CompareAndSwap(left, 1+m.dice.Int64N(30)); {
		left = m.backend.fuse.Load()
	}
}

func (m *modelRun) outage() {
	down := m.dice.IntN(2) == 0
	m.locked(func() { m.down = down })
}

func (m *modelRun) list(items iter.Seq2[queue.Item, error]) (all []queue.Item) {
	for it, err := range items {
		if m.ok(err) && string(it.Data) != m.bodies[it.ID] {
			m.t.Fatalf("event %d is stored as %.40q", it.ID.N, it.Data)
		}
		all = append(all, it)
	}
	return all
}

func (m *modelRun) deadLetters(q *engine.Queue) []queue.Item {
	all, err := q.SelectDead(ctl.Selection{All: true})
	if !m.ok(err) {
		return nil
	}
	return m.list(all.Items(m.t.Context(), ""))
}

func (m *modelRun) stored() (events []*modelEvent) {
	for _, q := range m.engine.Queues() {
		for _, sub := range q.Subqueues() {
			for _, it := range m.list(sub.Items(m.t.Context())) {
				events = append(events, &modelEvent{id: it.ID, queue: q.ID(), subqueue: sub.Name(), place: it.At.Items})
			}
		}
		for _, it := range m.deadLetters(q) {
			events = append(events, &modelEvent{id: it.ID, queue: q.ID(), dead: true})
		}
	}
	return events
}

func (m *modelRun) waiting(q *engine.Queue) (n uint64) {
	status, err := q.Status(m.t.Context())
	m.ok(err)
	for _, sub := range status.Subqueues {
		n += sub.Items
	}
	return n
}

// difference says how the store or the counters differ from the model.
func (m *modelRun) difference(stored []*modelEvent) string {
	copies := map[string]int{}
	m.locked(func() {
		for _, e := range m.events {
			copies[e.String()]--
		}
	})
	for _, e := range stored {
		copies[e.String()]++
	}
	for e, n := range copies {
		if n != 0 {
			return fmt.Sprintf("the store has %+d of %s", n, e)
		}
	}
	for _, q := range m.engine.Queues() {
		c, waiting := q.Counters(), m.waiting(q)
		if m.found[q]+c.Published+c.Replayed != waiting+c.Delivered+c.Rejected+c.Removed || c.Damaged+c.Dropped > 0 {
			return fmt.Sprintf("%s began with %d and has %d, but counts %+v", q.ID(), m.found[q], waiting, c)
		}
	}
	return ""
}

// still runs f while the destination is down and the store agrees with the model.
func (m *modelRun) still(f func()) {
	var wasDown bool
	m.locked(func() { wasDown, m.down = m.down, true })
	defer m.locked(func() { m.down = wasDown })
	var stored []*modelEvent
	var difference string
	if !proc.Poll(proc.Patience, func() bool {
		stored = m.stored()
		difference = m.difference(stored)
		return difference == "" || m.backend.blown()
	}) {
		m.t.Fatal(difference)
	}
	if !m.backend.blown() {
		m.locked(func() { m.learnPlaces(stored) })
		f()
	}
}

func (m *modelRun) compare() { m.still(func() {}) }

// learnPlaces checks that each subqueue is in the order of publication, which delivery is then held to.
func (m *modelRun) learnPlaces(stored []*modelEvent) {
	turns := map[string]int{}
	for i, s := range stored {
		twin := func(e *modelEvent) bool { return e.id == s.id }
		if s.dead || slices.ContainsFunc(stored[:i], twin) || slices.ContainsFunc(stored[i+1:], twin) {
			continue
		}
		e := m.find(s.id, s.queue, false)
		e.subqueue, e.place = s.subqueue, s.place
		if e.turn != 0 && e.turn < turns[s.subqueue] {
			m.t.Errorf("%s holds %v after a later event", s.subqueue, e)
		}
		turns[s.subqueue] = max(turns[s.subqueue], e.turn)
	}
}

// pick returns a queue, which may be an orphan, or nil.
func (m *modelRun) pick() *engine.Queue {
	q, _ := m.engine.Queue(modelQueues[m.dice.IntN(len(modelQueues))])
	return q
}

func (m *modelRun) publish() {
	q, items := m.pick(), make([]queue.Item, 1+m.dice.IntN(12))
	if q == nil || !q.Configured() {
		return
	}
	queue.Stamp(items, queue.NewIDs(len(items)))
	m.t.Logf("publish %d from %d to %s", len(items), items[0].ID.N, q.ID())
	m.locked(func() {
		for i := range items {
			m.turns++
			it, key := &items[i], fmt.Sprint(m.dice.IntN(5))
			it.Kind, it.Data = queue.JSON, fmt.Appendf(nil, `{"k":%s,"n":%*d}`, key, m.dice.IntN(400), m.turns)
			if m.configs[q.ID()].Key == "" {
				key = ""
			}
			m.bodies[it.ID] = string(it.Data)
			m.events = append(m.events, &modelEvent{id: it.ID, queue: q.ID(), turn: m.turns, key: key})
		}
	})
	if !m.ok(store(q, items, engine.Published)) {
		m.forget(q.ID(), false, items...)
	}
}

// forget drops events that the queue need no longer have.
func (m *modelRun) forget(id string, dead bool, items ...queue.Item) {
	m.locked(func() {
		for _, it := range items {
			e := m.find(it.ID, id, dead)
			if e == nil && !m.backend.blown() {
				m.t.Errorf("%s gave up %d, which it should not have held", id, it.ID.N)
			}
			m.remove(e)
		}
	})
}

func (m *modelRun) reload() {
	id := modelQueues[m.dice.IntN(len(modelQueues))]
	if m.dice.IntN(5) == 0 {
		m.t.Logf("%s is orphaned", id)
		delete(m.configs, id)
		m.ok(apply(m.engine, engine.Change{Retire: []string{id}}))
		return
	}
	c := m.randomConfig(id)
	m.locked(func() {
		for _, e := range m.events {
			if e.queue == id && c.Key == "" {
				e.key = ""
			}
		}
	})
	m.put(c)
}

// halted runs f on a subqueue that is stopped and holds items, if the one that it picks does.
func (m *modelRun) halted(f func(*engine.Subqueue, []queue.Item)) {
	q := m.pick()
	if q == nil {
		return
	}
	subs := q.Subqueues()
	sub := subs[m.dice.IntN(len(subs))]
	// One that is surplus or orphaned may go at any moment while it is empty.
	vanished := func(err error) bool { return fault.Is(err, fault.Unavailable) || !m.ok(err) }
	if vanished(sub.Stop(m.t.Context())) {
		return
	}
	if items := m.list(sub.Items(m.t.Context())); len(items) > 0 && !m.backend.blown() {
		f(sub, items)
	}
	if q.Configured() && m.dice.IntN(4) > 0 {
		vanished(sub.Start(m.t.Context()))
	}
}

func (m *modelRun) pop() {
	m.halted(func(sub *engine.Subqueue, items []queue.Item) {
		m.t.Logf("pop %d from %s", items[0].ID.N, sub.Name())
		if it, err := sub.Pop(m.t.Context()); m.ok(err) && it.ID != items[0].ID {
			m.t.Errorf("popped %d", it.ID.N)
		}
		m.forget(sub.Queue().ID(), false, items[0])
	})
}

func (m *modelRun) clear() {
	m.still(func() {
		m.halted(func(sub *engine.Subqueue, items []queue.Item) {
			m.t.Logf("clear %s", sub.Name())
			q := sub.Queue()
			m.forget(q.ID(), false, items...)
			if n, err := sub.Clear(m.t.Context()); m.ok(err) && n != uint64(len(items)) {
				m.t.Errorf("cleared %d of %d", n, len(items))
			}
		})
	})
}

// takeDead replays or purges one dead letter, or all.
func (m *modelRun) takeDead() {
	q, one, replay := m.pick(), m.dice.IntN(2) == 0, m.dice.IntN(3) > 0
	m.still(func() {
		if q == nil {
			return
		}
		dead := m.deadLetters(q)
		if len(dead) == 0 {
			return
		}
		which := ctl.Selection{All: true}
		if one {
			id := dead[len(dead)/2].ID
			which = ctl.Selection{IDs: []string{id.String()}}
			dead = slices.DeleteFunc(dead, func(it queue.Item) bool { return it.ID != id })
		}
		selected, err := q.SelectDead(which)
		if !m.ok(err) {
			return
		}
		m.t.Logf("take %d dead letters from %s; replay: %v", len(dead), q.ID(), replay)
		take := selected.Remove
		if replay {
			take = selected.Replay
			m.locked(func() {
				for _, it := range dead {
					m.relocate(m.find(it.ID, q.ID(), true), q.ID())
				}
			})
		} else {
			m.forget(q.ID(), true, dead...)
		}
		if took, err := take(m.t.Context(), nil); m.ok(err) && took.Count != uint64(len(dead)) {
			m.t.Errorf("took %d", took.Count)
		}
	})
}

func (m *modelRun) move() {
	from, to := m.pick(), m.pick()
	if from == nil || to == nil || from == to || !to.Configured() {
		return
	}
	m.t.Logf("move %s to %s", from.ID(), to.ID())
	m.locked(func() {
		m.from, m.to = from.ID(), to.ID()
		for _, e := range m.events { // A copy may be about to join one that is there.
			if e.queue == m.from &&
				slices.ContainsFunc(m.events, func(twin *modelEvent) bool { return twin != e && twin.id == e.id }) {
				dead := e.dead
				m.relocate(e, m.from)
				e.dead = dead
			}
		}
	})
	err := m.moveAll(from, to)
	for fault.Is(err, fault.Unavailable) && !m.backend.blown() { // An empty subqueue, or the orphan, went meanwhile.
		err = nil
		if slices.Contains(m.engine.Queues(), from) {
			err = m.moveAll(from, to)
		}
	}
	if m.ok(err) {
		m.locked(func() {
			for _, e := range m.events {
				if e.queue == m.from && !e.dead {
					m.relocate(e, m.to)
				}
			}
			m.from, m.to = "", ""
		})
	}
}

func (m *modelRun) moveAll(from, to *engine.Queue) error {
	all, err := from.Select(ctl.Selection{All: true})
	if err == nil {
		_, err = all.MoveTo(m.t.Context(), to, nil)
	}
	return err
}

// finish requires everything that waits to be delivered once the destination works.
func (m *modelRun) finish() {
	if m.t.Failed() {
		return
	}
	m.backend.fuse.Store(0)
	for _, id := range modelQueues {
		if _, ok := m.configs[id]; !ok {
			m.configs[id] = m.randomConfig(id)
		}
	}
	m.locked(func() {
		m.down, m.flawless = false, true
		for _, e := range m.events {
			if m.configs[e.queue].Key == "" {
				e.key = ""
			}
		}
	})
	m.restart()
	for _, q := range m.engine.Queues() {
		for _, sub := range q.Subqueues() {
			if err := sub.Start(m.t.Context()); !fault.Is(err, fault.Unavailable) {
				m.ok(err)
			}
		}
	}
	testkit.Eventually(m.t, "every event to be delivered", func() (done bool) {
		m.locked(func() { done = !slices.ContainsFunc(m.events, func(e *modelEvent) bool { return !e.dead }) })
		return done || m.t.Failed()
	})
	m.compare()
}
