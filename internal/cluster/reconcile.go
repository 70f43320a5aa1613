package cluster

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
)

func (l *leases) nudge() {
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
	if l.offered[node] = offered; offered == nil {
		delete(l.offered, node)
	}
	l.nudge()
}

// run reconciles after each change, and when the node's term ends.
func (l *leases) run() {
	s := l.state.stream
	for s.ctx.Err() == nil && !l.left.Load() {
		began := time.Now()
		term := l.reconcile()
		// Changes come in bursts, and among many jobs a pass takes a while.
		sleep(s.ctx, min(max(5*time.Millisecond, 3*time.Since(began)), s.beat))
		l.awaitChange(term)
	}
}

// awaitChange returns on a nudge, or once a term is over. Each heartbeat puts that off.
func (l *leases) awaitChange(term uint64) {
	s := l.state.stream
	for {
		left := l.termLeft()
		if term == 0 {
			left = s.beat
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
	for name, j := range l.jobs {
		if t, safe := l.tenureLocked(name); t != nil && !safe && !l.acting[named(kindLease, name)] {
			l.warn.Do(func() {
				l.logger.Warn("this node was out of touch for too long; it stops delivering until it holds its leases again")
			})
			l.actLocked(named(kindLease, name), func() error { l.end(j); return nil })
		}
	}
	if term == 0 || l.members[l.node] == nil || l.left.Load() {
		return term
	}
	l.offerLocked()
	live := maps.Clone(l.offered)
	maps.DeleteFunc(live, func(node string, _ offers) bool { return l.members[node] == nil })
	plan := assign(live, func(job string) string { return string(l.held[job].value) })
	for name, node := range plan {
		l.followLocked(name, node, term)
	}
	for name := range l.held {
		if plan[name] == "" {
			l.followLocked(name, "", term)
		}
	}
	return term
}

// followLocked does this node's part in getting a job to a node, or with "" to none.
func (l *leases) followLocked(name, to string, term uint64) {
	lease, j := l.held[name], l.jobs[name]
	from := string(lease.value)
	t, _ := l.tenureLocked(name)
	pass := func() error {
		return l.limited(func() error { return l.pass(name, lease, to) })
	}
	switch {
	case from == l.node && to == l.node:
		if j != nil && t == nil {
			l.actLocked(named(kindLease, name), func() error {
				return l.limited(func() error { return l.begin(j, lease.seq, term) })
			})
		}
	case from == l.node:
		if t != nil && t.calls > 0 { // An operator's command is not cut short for the sake of balance.
			t.passing = true
			return
		}
		l.actLocked(named(kindLease, name), func() error {
			if j != nil {
				l.end(j)
			}
			return pass()
		})
	case l.members[from] == nil && (to == l.node || to == "" && l.tidiesLocked()):
		l.actLocked(named(kindLease, name), pass)
	}
}

// pass gives a lease to a node, unless it has changed since it was seen.
func (l *leases) pass(name string, seen entry, to string) (err error) {
	w := write{name: named(kindLease, name), guard: named(kindLease, name), guardSeq: seen.seq}
	if to != "" {
		w.data = []byte(to)
	}
	if _, err = l.state.put(w); seen.seq != 0 || !errors.Is(err, errConflict) {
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

// tidiesLocked reports whether this node is the one to delete what the dead have left.
func (l *leases) tidiesLocked() bool {
	return slices.Min(slices.Collect(maps.Keys(l.members))) == l.node
}

// offerLocked publishes this node's offers if they have changed, and deletes those of the dead.
func (l *leases) offerLocked() {
	publish := func(node string, value []byte) {
		name := named(kindOffers, node)
		l.actLocked(name, func() error {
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
		if l.members[node] == nil && l.tidiesLocked() {
			publish(node, nil)
		}
	}
}

// actLocked does something about a name in the background, unless something is being done already.
func (l *leases) actLocked(name string, do func() error) {
	if l.acting[name] {
		return
	}
	l.acting[name] = true
	s := l.state.stream
	s.workers.Go(func() {
		if err := do(); errors.Is(err, errConflict) {
			_ = s.sync() // The next pass should know what this one did not.
		} else if err != nil && sleep(s.ctx, s.beat/2) {
			l.warn.Do(func() { l.logger.Warn("cannot take up or pass on a lease; trying again", "error", err) })
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.acting, name)
		l.nudge()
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
