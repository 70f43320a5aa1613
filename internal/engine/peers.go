package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/queue"
)

// followEvery is how often a node looks for what other nodes have stored, emptied or configured.
const followEvery = time.Second

// draining is declared for a surplus subqueue: this node can deliver it, but has no use for it once it is empty.
const draining = "draining"

// declaration is what the other nodes are told of this node's settings for the queue.
func (q *Queue) declaration() string {
	_, d := q.settings()
	if d == nil {
		return queue.StandIn
	}
	return d.revision[:min(len(d.revision), 12)]
}

// declare leaves a subqueue that this node's configuration lacks to the nodes that have it.
func (s *Subqueue) declare() {
	shared := s.queue.engine.shared
	if shared == nil {
		return
	}
	if storage, d := s.queue.settings(); d != nil && s.index >= storage.Concurrency {
		shared.Declare(s.name, draining)
		return
	}
	shared.Declare(s.name, s.queue.declaration())
}

// runsElsewhere reports whether another node's configuration has the subqueue, which must then stay.
func (s *Subqueue) runsElsewhere() bool { return s.declaredOtherThan(draining) }

// declaredOtherThan reports whether another node runs the subqueue, with another declaration than this one.
func (s *Subqueue) declaredOtherThan(declaration string) bool {
	shared := s.queue.engine.shared
	if shared == nil {
		return false
	}
	for _, theirs := range shared.Peers(s.name) {
		if theirs != queue.StandIn && theirs != declaration {
			return true
		}
	}
	return false
}

// orphaned reports whether no node's configuration has the queue.
func (q *Queue) orphaned() bool { return !q.Configured() && !q.Subqueues()[0].runsElsewhere() }

// differsElsewhere reports whether another node runs the queue with other settings.
func (q *Queue) differsElsewhere() bool { return q.Subqueues()[0].declaredOtherThan(q.declaration()) }

// describeMismatch says where the cluster departs from this node's settings for the queue. It may be empty.
func (q *Queue) describeMismatch() string { return cmp.Or(q.describePeers(), q.describeEarlierKey()) }

// describePeers says which nodes' settings for the queue differ from this node's. It is empty if none do.
func (q *Queue) describePeers() string {
	if q.engine.shared == nil {
		return ""
	}
	mine, peers := q.declaration(), q.engine.shared.Peers(q.id)
	var found []string
	for _, node := range slices.Sorted(maps.Keys(peers)) {
		switch theirs := peers[node]; {
		case theirs == mine:
		case theirs == queue.StandIn:
			found = append(found, "node "+node+" does not have this queue")
		case mine == queue.StandIn:
			found = append(found, "node "+node+" has this queue, but this node does not")
		default:
			found = append(found, "node "+node+" has other settings for this queue")
		}
	}
	if found == nil {
		return ""
	}
	return strings.Join(found, "; ") + "; give every node the same configuration"
}

// mismatchLog decides when a mismatch is logged: once, and only when it is
// seen twice in a row, since nodes are reloaded one after another.
type mismatchLog struct{ seen, logged string }

func (m *mismatchLog) isNews(mismatch string) bool {
	lasting := mismatch == m.seen
	m.seen = mismatch
	if !lasting || mismatch == m.logged {
		return false
	}
	m.logged = mismatch
	return mismatch != ""
}

// shareRateLimit gives this node the part of rate_limit that goes with the subqueues it holds.
func (q *Queue) shareRateLimit() {
	_, d := q.settings()
	if d == nil || d.policy.Limiter == nil {
		return
	}
	subs, held := q.Subqueues(), 0
	for _, sub := range subs {
		if sub.worker.Load() != nil {
			held++
		}
	}
	if held > 0 {
		d.policy.Limiter.SetLimit(rate.Limit(d.rateLimit * float64(held) / float64(len(subs))))
	}
}

func (e *Engine) followLater() {
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	if e.shared != nil && !e.closed {
		e.followTimer = time.AfterFunc(followEvery, e.follow)
	}
}

// follow opens the logs that other nodes have made, removes the orphans that
// they have emptied, and logs where their settings differ.
func (e *Engine) follow() {
	defer e.followLater()
	if e.Backend.Ready() != nil || e.openStoredLogs() != nil {
		return // The next round tries again.
	}
	for _, q := range e.Queues() {
		storage, d := q.settings()
		if d == nil || len(q.Subqueues()) > storage.Concurrency || q.keyLayout() != storage.keyLayout() {
			e.resize(q)
		}
		if mismatch := q.describePeers(); q.mismatch.isNews(mismatch) {
			e.Logger.Warn("the nodes disagree", "queue", q.id, "how", mismatch)
		}
	}
}
