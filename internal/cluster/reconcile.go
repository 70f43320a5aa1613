package cluster

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
)

// wakeUp asks for another pass of reconcile.
func (l *leases) wakeUp() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *leases) offersChanged(node string, e entry) {
	var offered offers
	if e.value != nil {
		offered = offers{}
		_ = json.Unmarshal(e.value, &offered) // A node whose offers cannot be read gets no job.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.offered[node] = offered
	if offered == nil {
		delete(l.offered, node)
	}
	l.wakeUp()
}

// run reconciles after each change, and when the node's term ends.
func (l *leases) run() {
	s := l.state.stream
	for s.ctx.Err() == nil && !l.left.Load() {
		began := time.Now()
		term := l.reconcile()
		// Changes come in bursts, and among many jobs a pass takes a while.
		sleep(s.ctx, min(max(5*time.Millisecond, 3*time.Since(began)), s.heartbeatEvery))
		l.awaitChange(term)
	}
}

// awaitChange returns on a call of wakeUp, or once a term is over. Each heartbeat puts that off.
func (l *leases) awaitChange(term uint64) {
	s := l.state.stream
	for {
		left := l.termLeft()
		if term == 0 {
			left = s.heartbeatEvery
		}
		if left <= 0 || await(s.ctx, l.wake, left) || s.ctx.Err() != nil {
			return
		}
	}
}

// reconcile sets off whatever brings this node's jobs and leases nearer to their assignment.
// It returns the term in which it began.
func (l *leases) reconcile() (term uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	term = l.termLocked()
	l.endUnsafeJobsLocked()
	if term == 0 || l.members[l.node] == nil || l.left.Load() {
		return term
	}
	l.offerLocked()
	live := maps.Clone(l.offered)
	maps.DeleteFunc(live, func(node string, _ offers) bool { return l.members[node] == nil })
	plan := assign(live, func(job string) string { return string(l.held[job].value) })
	for name, node := range plan {
		l.moveTowardsLocked(name, node, term)
	}
	for name := range l.held {
		if plan[name] == "" {
			l.moveTowardsLocked(name, "", term)
		}
	}
	return term
}

// endUnsafeJobsLocked stops the jobs whose leases may have passed to another node.
func (l *leases) endUnsafeJobsLocked() {
	for name, j := range l.jobs {
		t, safe := l.tenureLocked(name)
		if t == nil || safe || l.tasks[named(kindLease, name)] {
			continue
		}
		l.warn.Do(func() {
			l.logger.Warn("this node was out of touch for too long; it stops delivering until it holds its leases again")
		})
		l.startTaskLocked(named(kindLease, name), func() error {
			l.end(j)
			return nil
		})
	}
}

// moveTowardsLocked does this node's part in getting a job to a node, or with "" to none.
func (l *leases) moveTowardsLocked(name, to string, term uint64) {
	lease, j := l.held[name], l.jobs[name]
	from := string(lease.value)
	t, _ := l.tenureLocked(name)
	transfer := func() error {
		return l.limited(func() error { return l.transfer(name, lease, to) })
	}
	switch {
	case from == l.node && to == l.node:
		if j != nil && t == nil {
			l.startTaskLocked(named(kindLease, name), func() error {
				return l.limited(func() error { return l.begin(j, lease.seq, term) })
			})
		}
	case from == l.node:
		if t != nil && t.calls > 0 { // An operator's command is not cut short for the sake of balance.
			t.moving = true
			return
		}
		l.startTaskLocked(named(kindLease, name), func() error {
			if j != nil {
				l.end(j)
			}
			return transfer()
		})
	case l.members[from] == nil && (to == l.node || to == "" && l.cleansUpLocked()):
		l.startTaskLocked(named(kindLease, name), transfer)
	}
}

// transfer gives a lease to a node, unless it has changed since it was seen.
func (l *leases) transfer(name string, seen entry, to string) error {
	w := write{name: named(kindLease, name), guard: named(kindLease, name), guardSeq: seen.seq}
	if to != "" {
		w.data = []byte(to)
	}
	_, err := l.state.put(w)
	if seen.seq != 0 || !errors.Is(err, errConflict) {
		return err
	}
	// A deletion has a number, which this node's copy does not keep.
	_, err = l.state.update(w.name, func(old entry) ([]byte, error) {
		if old.value != nil {
			return nil, errConflict
		}
		return w.data, nil
	})
	return err
}

// cleansUpLocked reports whether this node is the one to delete what stopped nodes have left.
func (l *leases) cleansUpLocked() bool {
	return slices.Min(slices.Collect(maps.Keys(l.members))) == l.node
}

// offerLocked publishes this node's offers if they have changed, and deletes those of stopped nodes.
func (l *leases) offerLocked() {
	publish := func(node string, value []byte) {
		name := named(kindOffers, node)
		l.startTaskLocked(name, func() error {
			_, err := l.state.put(write{name: name, data: value})
			// Each change rewrites them all, and every node reads that, so many are written less often.
			sleep(l.state.stream.ctx, min(time.Duration(len(value))*time.Microsecond, time.Second))
			return err
		})
	}
	mine := make(offers, len(l.jobs))
	for name := range l.jobs {
		mine[name] = l.declared[name]
	}
	if published, ok := l.offered[l.node]; !ok || !maps.Equal(mine, published) {
		value, _ := json.Marshal(mine) // It has only strings.
		publish(l.node, value)
	}
	for node := range l.offered {
		if l.members[node] == nil && l.cleansUpLocked() {
			publish(node, nil)
		}
	}
}

// startTaskLocked works on a name in the background, unless a task is doing so already.
func (l *leases) startTaskLocked(name string, do func() error) {
	if l.tasks[name] {
		return
	}
	l.tasks[name] = true
	s := l.state.stream
	s.workers.Go(func() {
		if err := do(); errors.Is(err, errConflict) {
			_ = s.sync() // The next pass should know what this one did not.
		} else if err != nil && sleep(s.ctx, s.heartbeatEvery/2) {
			l.warn.Do(func() { l.logger.Warn("cannot take up or pass on a lease; trying again", "error", err) })
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.tasks, name)
		l.wakeUp()
	})
}

// limited keeps a failover of many jobs from crowding out the heartbeats.
func (l *leases) limited(do func() error) error {
	l.slots <- struct{}{}
	defer func() { <-l.slots }()
	if l.left.Load() {
		return nil
	}
	return do()
}
