package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"regexp"
	"strings"
	"time"
)

// A node is a member for as long as its heartbeat is in the state stream, and one
// heartbeat renews all its leases. A node stops its jobs when its own heartbeats
// have failed for termHeartbeats intervals. It evicts another once it has itself
// stored evictionHeartbeats since that one's last, so an outage of NATS evicts nobody.
const (
	heartbeatEvery     = 500 * time.Millisecond
	termHeartbeats     = 6
	evictionHeartbeats = 9
)

// heartbeatValue is the format of the node that writes it.
const heartbeatValue = 2

// isMember reports whether a heartbeat is present and of this format. A node of format 1 gets no job.
func isMember(heartbeat entry) bool {
	return len(heartbeat.value) > 0 && heartbeat.value[0] >= heartbeatValue
}

// member is a node as this one has seen it.
type member struct {
	seq    uint64 // of its last heartbeat
	at     int64  // when NATS stored that
	missed int
}

var notInNames = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// newNodeName is new at each start, so that nothing of a node's has to be kept.
func newNodeName() string {
	host, _ := os.Hostname() // Without it the random part is the name.
	host, _, _ = strings.Cut(host, ".")
	return strings.TrimPrefix(notInNames.ReplaceAllString(host, "")+"-"+strings.ToLower(rand.Text()[:6]), "-")
}

// Node implements queue.Leases.
func (l *leases) Node() string { return l.node }

func (l *leases) join() error {
	if err := l.heartbeat(); err != nil {
		return err
	}
	s := l.state.stream
	s.probeRegularly(func() { _ = l.heartbeat() }) // Ready reports a failure.
	s.workers.Go(l.run)
	return nil
}

func (l *leases) heartbeat() error {
	l.heartbeatMu.RLock()
	defer l.heartbeatMu.RUnlock()
	if l.left.Load() {
		return nil
	}
	s, began := l.state.stream, time.Now()
	err := s.probe(func(ctx context.Context) (uint64, error) {
		return s.publishOnce(ctx, write{name: named(kindNode, l.node), data: []byte{heartbeatValue}})
	})
	// Where there is no room, no other node can take a lease either, and only delivering makes room.
	full := errors.Is(err, errFull)
	if err != nil && !full {
		return err
	}
	if l.termLeft() <= 0 { // Other nodes may have stopped waiting for this one.
		l.flushWatchers()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.termLocked() == 0 {
		l.term++
		l.wakeUp()
	}
	// Heartbeats that NATS held up and then stored together count as one.
	counts := !full && time.Since(l.counted) > s.heartbeatEvery*3/4
	if last := l.renewed.Load(); last == nil || began.After(*last) {
		l.renewed.Store(&began)
	}
	if counts {
		l.counted = time.Now()
		l.countMissedLocked()
	}
	return nil
}

// termLeft is how much longer this node may act on its leases without another heartbeat.
func (l *leases) termLeft() time.Duration {
	renewed := l.renewed.Load()
	if renewed == nil {
		return 0
	}
	return termHeartbeats*l.state.stream.heartbeatEvery - time.Since(*renewed)
}

// Current implements queue.Shared. Within its term a node cannot have been evicted, so every Update has waited for it.
func (l *leases) Current() error {
	if l.termLeft() <= 0 {
		return errOutOfDate
	}
	return nil
}

// restartJobs has every Holder start afresh.
func (l *leases) restartJobs() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.term++
	l.wakeUp()
}

// termLocked numbers the unbroken stretch in which this node's leases are safe, or is 0 outside one.
func (l *leases) termLocked() uint64 {
	if l.termLeft() <= 0 {
		return 0
	}
	return l.term
}

// countMissedLocked counts one of this node's heartbeats against the others, and evicts those that have stopped.
func (l *leases) countMissedLocked() {
	me := l.members[l.node]
	for node, m := range l.members {
		m.missed++
		// After a restart of everything there is no need to count: a node whose
		// last heartbeat is that old, and that is not even connected, has stopped.
		dead := m.missed >= evictionHeartbeats
		old := me != nil && time.Duration(me.at-m.at) > evictionHeartbeats*l.state.stream.heartbeatEvery
		if node == l.node || !dead && !old {
			continue
		}
		name, seq := named(kindNode, node), m.seq
		l.startTaskLocked(name, func() error {
			if !dead && l.connected(node) {
				return nil
			}
			_, err := l.state.put(write{name: name, guard: name, guardSeq: seq})
			if err == nil {
				l.logger.Warn("a node has stopped answering; its queues pass to the others", "node", node)
			}
			return err
		})
	}
}

func (l *leases) nodeChanged(node string, e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if (l.members[node] != nil) != isMember(e) {
		l.wakeUp()
	}
	if !isMember(e) {
		delete(l.members, node)
	} else {
		l.members[node] = &member{seq: e.seq, at: e.at}
	}
}

// leave withdraws the heartbeat, which frees all of the node's leases in one write.
func (l *leases) leave() {
	s := l.state.stream
	l.left.Store(true)
	if s.health.outage(0) != nil {
		return
	}
	defer time.AfterFunc(attemptTimeout/2, s.cancel).Stop()
	l.heartbeatMu.Lock()
	defer l.heartbeatMu.Unlock()
	for _, kind := range []string{kindNode, kindOffers} {
		_, _ = l.state.put(write{name: named(kind, l.node)}) // Otherwise the others evict it.
	}
}
