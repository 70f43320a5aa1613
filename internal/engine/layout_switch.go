package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"
)

// This file changes a queue's keyLayout in a cluster. Its callers hold Engine.changeMu.

// busyPauseEvery spaces the pauses of a queue that was not empty when they began.
const busyPauseEvery = 10 * time.Second

// backlogProbe finds out whether a queue that is never empty delivers its items soon after they come.
type backlogProbe struct {
	ends map[*Subqueue]uint64 // where the main logs ended at the last look
	next time.Time            // of the next look
}

// keyLayout is the layout that the settings ask for.
func (s *Storage) keyLayout() keyLayout {
	if s.Key == nil {
		return noKeyLayout
	}
	return keyLayout{Subqueues: s.Concurrency, Key: s.KeyPath}
}

// keyLayout is the layout that the cluster has for the queue.
func (q *Queue) keyLayout() keyLayout { return q.engine.keyLayouts.get(q.id).keyLayout }

// openKeySubqueues opens the subqueues that other nodes hash keys over, and reports whether the queue has them all.
func (q *Queue) openKeySubqueues(layout keyLayout) bool {
	if layout.Subqueues <= len(q.subs) {
		return true
	}
	err := q.growTo(q.path, layout.Subqueues)
	q.warn(cannotOpenKeySubqueues, err)
	return err == nil
}

// switchKeyLayout makes one attempt to put a layout in force on every node, and reports whether it is.
func (q *Queue) switchKeyLayout(want keyLayout) (done bool) {
	layouts := &q.engine.keyLayouts
	old := q.keyLayout()
	if !q.openKeySubqueues(old) || old.Pause != "" {
		return false
	}
	if old.Key == "" && want.Key != "" {
		// No items were divided by another key, so this one need not wait.
		withKey := keyLayout{Subqueues: old.Subqueues, Key: want.Key}
		if layouts.replace(q.id, old, withKey) != nil {
			return false
		}
		old = withKey
	}
	if old == want {
		return true
	}
	// Nodes whose settings differ would change the layout back and forth.
	if q.differsElsewhere() || q.hasWaiting() && !q.keepsUp() {
		return false
	}

	paused := old
	paused.Pause = rand.Text()
	if layouts.replace(q.id, old, paused) != nil {
		return false
	}
	next := old
	if q.awaitEmpty() {
		next = want
	}
	return layouts.replace(q.id, paused, next) == nil && next == want
}

// keepsUp reports whether all that waited drainWait ago has been delivered. A pause is then likely to empty the queue.
func (q *Queue) keepsUp() bool {
	probe := &q.backlogProbe
	if time.Now().Before(probe.next) {
		return false
	}
	delivered := probe.ends != nil
	ends := make(map[*Subqueue]uint64, len(q.subs))
	for _, sub := range q.subs {
		cursor, err := sub.log.Cursor()
		delivered = delivered && err == nil && cursor.Covers(0, probe.ends[sub]) && !sub.hasDeferred()
		ends[sub] = sub.log.End().Items
	}
	if delivered {
		*probe = backlogProbe{next: time.Now().Add(busyPauseEvery)}
	} else {
		*probe = backlogProbe{ends: ends, next: time.Now().Add(drainWait)}
	}
	return delivered
}

// awaitEmpty reports whether every write that any node has acknowledged is delivered within drainWait.
func (q *Queue) awaitEmpty() bool {
	// Logs fails unless it has learnt of every append. On the holder of a lease, Cursor would go on without.
	if _, err := q.engine.Backend.Logs(); err != nil {
		return false
	}
	if q.hasWaiting() && !q.drainDuringPause() {
		return false
	}
	// This node's own cursors may not be stored yet. A failover would then repeat items after later ones of their key.
	for _, sub := range q.subs {
		w := sub.worker.Load()
		if w == nil || w.End().Items == 0 {
			continue
		}
		if _, err := w.Settle(nil, true); err != nil {
			return false
		}
	}
	return true
}

// drainDuringPause has every subqueue send what waits, since no more items can come to fill a batch.
// It reports whether the queue is empty within drainWait.
func (q *Queue) drainDuringPause() bool {
	ctx, cancel := context.WithTimeout(context.Background(), drainWait)
	defer cancel()
	if _, _, err := q.flush(ctx, opFlush); err != nil {
		return false
	}
	deadline, _ := ctx.Deadline()
	return pollFor(time.Until(deadline), func() bool { return !q.hasWaiting() })
}

// describeEarlierKey is empty unless the cluster divides the queue by another key than this node's. It needs no lock.
func (q *Queue) describeEarlierKey() string {
	storage, d := q.settings()
	inForce := q.keyLayout().Key
	if d == nil || storage.KeyPath == "" || inForce == "" || inForce == storage.KeyPath {
		return ""
	}
	return fmt.Sprintf("events are still divided by the earlier key %q, to keep the order of those that wait; "+
		"the key %q applies once the backlog is delivered", inForce, storage.KeyPath)
}
