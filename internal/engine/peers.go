package engine

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// followEvery is how often a node looks for what other nodes have stored, emptied or configured.
const followEvery = time.Second

// settings is what the other nodes are told of a setup, which may be nil.
func (s *setup) settings() string {
	if s == nil {
		return queue.StandIn
	}
	return s.fingerprint[:12]
}

// declare leaves a subqueue that this node's configuration lacks to the nodes that have it.
func (s *Subqueue) declare() {
	shared, setup := s.queue.engine.shared, s.queue.currentSetup()
	if shared == nil {
		return
	}
	if setup != nil && s.index >= setup.config.Concurrency {
		shared.Declare(s.name, draining)
	} else {
		shared.Declare(s.name, setup.settings())
	}
}

// draining is declared for a surplus subqueue: this node can deliver it, but has no use for it once it is empty.
const draining = "draining"

// runsElsewhere reports whether another node's configuration has the subqueue, which must then stay.
func (s *Subqueue) runsElsewhere() bool { return s.runsWithOtherThan(draining) }

func (s *Subqueue) runsWithOtherThan(settings string) bool {
	if shared := s.queue.engine.shared; shared != nil {
		for _, theirs := range shared.Peers(s.name) {
			if theirs != queue.StandIn && theirs != settings {
				return true
			}
		}
	}
	return false
}

func (q *Queue) runsElsewhere() bool { return q.Subqueues()[0].runsElsewhere() }

// orphaned reports whether no node's configuration has the queue.
func (q *Queue) orphaned() bool { return q.Config() == nil && !q.runsElsewhere() }

// contested reports whether another node runs the queue with other settings.
func (q *Queue) contested() bool {
	return q.Subqueues()[0].runsWithOtherThan(q.currentSetup().settings())
}

// dissent says which nodes disagree with this one on the queue, or is empty.
func (q *Queue) dissent() string {
	if q.engine.shared == nil {
		return ""
	}
	mine, peers := q.currentSetup().settings(), q.engine.shared.Peers(q.id)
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

func (e *Engine) followLater() {
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	if e.shared != nil && !e.closed {
		e.follower = time.AfterFunc(followEvery, e.follow)
	}
}

// follow opens the logs that other nodes have made, drops the orphans that they
// have emptied, and logs a disagreement that outlasts a reload of each node.
func (e *Engine) follow() {
	defer e.followLater()
	if e.Backend.Ready() != nil || e.adopt() != nil { // The next round tries again.
		return
	}
	for _, q := range e.Queues() {
		if config := q.Config(); config == nil || len(q.Subqueues()) > config.Concurrency {
			e.reshape(q)
		}
		dissent := q.dissent()
		if dissent == q.seenDissent && dissent != q.loggedDissent {
			if q.loggedDissent = dissent; dissent != "" {
				e.Logger.Warn("the nodes disagree", "queue", q.id, "how", dissent)
			}
		}
		q.seenDissent = dissent
	}
}
