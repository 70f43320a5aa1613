package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// modelEvent is one copy of an event, where the model says that it is.
type modelEvent struct {
	id    queue.ID
	queue string
	dead  bool
	// turn rises with each publication. It is 0 once a move, a replay or a duplicate has given up the event's order.
	turn int
	// key is set while the event's order among those with that key is promised.
	key string
	// subqueue and place are where it was last seen, if it has been.
	subqueue string
	place    uint64
}

func (e *modelEvent) precedes(later *modelEvent) bool {
	byKey := e.key != "" && e.key == later.key && e.turn < later.turn
	byPlace := e.subqueue != "" && e.subqueue == later.subqueue && e.place < later.place
	return e.queue == later.queue && !e.dead && (byKey || byPlace)
}

func (e *modelEvent) String() string {
	return fmt.Sprintf("%d in %s (dead: %v)", e.id.N, e.queue, e.dead)
}

// modelState is what the queues should hold. It is also their destination.
type modelState struct {
	t *testing.T

	mu       sync.Mutex
	random   *rand.Rand
	backend  *fusedBackend
	events   []*modelEvent
	bodies   map[queue.ID]string
	down     bool   // the destination fails every request
	flawless bool   // or none
	from, to string // of the move in progress
}

func (m *modelState) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *modelState) find(id queue.ID, in string, dead bool) *modelEvent {
	for _, e := range m.events {
		if e.id == id && e.queue == in && e.dead == dead {
			return e
		}
	}
	return nil
}

func (m *modelState) remove(e *modelEvent) {
	m.events = slices.DeleteFunc(m.events, func(other *modelEvent) bool { return other == e })
}

// relocate puts an event at the end of a queue. Copies cannot be told apart, so all lose their order.
func (m *modelState) relocate(e *modelEvent, to string) {
	e.queue, e.dead = to, false
	for _, twin := range m.events {
		if twin.id == e.id {
			twin.turn, twin.key, twin.subqueue = 0, "", ""
		}
	}
}

func (m *modelState) sender(id string) batcher.SenderFunc {
	return func(_ context.Context, items []queue.Item) batcher.Result {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.down || m.backend.blown() {
			return batcher.Result{}
		}
		if !m.offered(id, items) {
			return batcher.Result{}
		}
		result := m.reply(len(items))
		for i, it := range items {
			verdict := result.Verdict
			if result.Each != nil {
				verdict = result.Each[i].Verdict
			}
			switch e := m.find(it.ID, id, false); {
			case verdict == batcher.Retry || result.Taken > 0 && i >= result.Taken:
			case verdict == batcher.Delivered:
				m.remove(e)
			case verdict == batcher.Rejected || len(items) == 1:
				e.dead, e.turn, e.key, e.subqueue = true, 0, "", ""
			}
		}
		return result
	}
}

// offered checks that a batch holds waiting events, unchanged, and passes over none that is due before them.
func (m *modelState) offered(id string, items []queue.Item) bool {
	var batch []*modelEvent
	for _, it := range items {
		waitsIn := func(in string) int {
			return slices.IndexFunc(m.events, func(e *modelEvent) bool {
				return e.id == it.ID && e.queue == in && !e.dead && !slices.Contains(batch, e)
			})
		}
		i := waitsIn(id)
		if i < 0 && id == m.to {
			i = waitsIn(m.from)
			if i >= 0 {
				m.relocate(m.events[i], id)
			}
		}
		if i < 0 || string(it.Data) != m.bodies[it.ID] || it.Meta != nil && it.Meta.Rejection != nil {
			m.t.Errorf("%s sent %d, %.40q, which does not wait there", id, it.ID.N, it.Data)
			return false
		}
		for _, earlier := range m.events {
			if earlier.precedes(m.events[i]) && !slices.Contains(batch, earlier) {
				m.t.Errorf("%+v was sent before %+v", *m.events[i], *earlier)
				return false
			}
		}
		batch = append(batch, m.events[i])
	}
	return true
}

func (m *modelState) reply(n int) (r batcher.Result) {
	switch roll := m.random.IntN(12); {
	case m.flawless || roll < 3:
		r.Verdict = batcher.Delivered
	case roll == 3:
		r.Verdict, r.Taken = batcher.Delivered, 1+m.random.IntN(n)
	case roll == 4:
		r.Verdict = batcher.Invalid
	case roll == 5:
		r.Verdict = batcher.TooLarge
	case roll < 9:
		r.Each = make([]batcher.Outcome, n)
		verdicts := []batcher.Verdict{batcher.Retry, batcher.Delivered, batcher.Delivered, batcher.Rejected}
		for i := range r.Each {
			r.Each[i].Verdict = verdicts[m.random.IntN(len(verdicts))]
		}
	}
	return r
}
