package disk

import (
	"maps"
	"slices"
	"time"
)

const (
	// A sweep empties the whole journal and erases its files. One is due after quietTicks
	// with no append, and on a daemon that is never quiet after sweepTicks.
	quietTicks = 6
	sweepTicks = 600
	// A log whose cursor and entries in the retiring files come to no more than maxCarried bytes has
	// them written again at the journal's head. All such logs share one sync, where copies take three each.
	maxCarried = 32 << 10
	// stopTime is how long a clean stop goes on starting copies. The rest stays in the journal.
	stopTime = 3 * time.Second
)

// checkpointer is the goroutine that frees journal files. A file may go once every log that it mentions has
// been saved elsewhere: its whole cursor, and at the same moment its unsettled entries in that file.
// Files may go in any order, so one that a failing log pins holds up no other.
type checkpointer struct {
	*journal
	seen              uint64 // published, at the last tick
	quiet, sinceSweep int    // ticks
}

func (c *checkpointer) run() {
	defer close(c.checkpointStopped)
	tick := time.NewTicker(c.backend.opts.tick)
	defer tick.Stop()
	for {
		select {
		case <-c.checkpointerWake:
			c.checkpoint(routine)
		case <-tick.C:
			c.onTick()
		case <-c.stopCheckpoints:
			c.writeMu.Lock()
			changed := c.changed
			c.writeMu.Unlock()
			if changed {
				c.sweep(stopping)
			}
			return
		}
	}
}

func (c *checkpointer) onTick() {
	c.retryFailures()
	c.quiet++
	c.sinceSweep++
	if published := c.published.Load(); published != c.seen {
		c.seen = published
		c.quiet = 0
	}
	if !c.stale.Load() {
		c.sinceSweep = 0
	}
	if min(c.quiet, c.sinceSweep) >= quietTicks || c.sinceSweep >= sweepTicks {
		c.sinceSweep = 0
		c.sweep(sweeping)
	} else {
		c.checkpoint(routine)
	}
}

// retryFailures copies the logs whose publishers are refused, as soon as their folders work again.
func (j *journal) retryFailures() {
	for _, l := range j.backend.home.failingLogs() {
		if _, err := l.copyOut(nil); diskFull(err) { // Any error stays with the log.
			break
		}
	}
	for _, v := range j.backend.allVolumes()[1:] {
		if v.replaced.Swap(false) {
			j.backend.workers.Go(func() { j.backend.followPath(v) })
		}
		for _, l := range v.failingLogs() {
			j.startPathCopy(l, nil, l.retry).unawaited.Store(true)
		}
	}
}

// occasion is why a checkpoint is taken.
type occasion int

const (
	routine  occasion = iota // Files go if they are old or cheap to free.
	sweeping                 // All full files go.
	stopping                 // Likewise, and no items stay in the journal.
)

// sweep closes the head and frees all files, so that delivered and removed bytes leave the disk.
func (j *journal) sweep(why occasion) {
	j.stale.Store(false)
	j.dropSurplus() // The next head is then a new file.
	last := j.lastSequence()
	_ = j.await(&request{class: checkpointing, newFile: true})
	j.checkpoint(why)
	j.eraseSpares()
	j.spareBuffers.Store(nil)
	if j.usesFileUpTo(last) { // A full or failing disk has kept it, so a later sweep has to try again.
		j.stale.Store(true)
	}
}

func (j *journal) lastSequence() uint64 {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.sequence
}

// usesFileUpTo reports whether a file with a sequence number, or an earlier one, is still in use.
func (j *journal) usesFileUpTo(sequence uint64) bool {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	oldest := j.head
	if len(j.full) > 0 {
		oldest = j.full[0]
	}
	return oldest != nil && oldest.sequence <= sequence
}

// checkpoint frees the full files that are due, as far as it can.
func (j *journal) checkpoint(why occasion) {
	defer j.endRound()
	select {
	case <-j.checkpointerWake: // This round sees the files that the signal was for.
	default:
	}
	r := j.newRound(why)
	if r == nil {
		return
	}
	r.saveLogs()
	for _, f := range r.full {
		if !r.retiring[f] {
			continue
		}
		empty := !slices.Contains(slices.Collect(maps.Values(f.logs)), false)
		if empty && j.retire(f) == nil {
			continue
		}
		j.mu.Lock()
		f.pinned = true
		j.mu.Unlock()
	}
	if r.short {
		j.dropSurplus()
	}
	j.forgetRemovedLogs()
}

func (j *journal) endRound() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.rounds++
	j.caughtUp.Broadcast()
}

// awaitCheckpoints holds an append back while the journal is too long. Files that are pinned do
// not count: the logs that pin them refuse their own publishers or hold them back, so those cannot grow.
func (j *journal) awaitCheckpoints() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.full) > keptFiles+lagFiles && !j.stopping {
		waiting := 0
		for _, f := range j.full {
			if !f.pinned {
				waiting++
			}
		}
		if waiting <= keptFiles+lagFiles {
			return
		}
		signal(j.checkpointerWake) // Nothing has woken it for the files that a start has found.
		j.caughtUp.Wait()
	}
}

// awaitFreeFile waits for a whole checkpoint, and reports whether the journal then has a free file.
func (j *journal) awaitFreeFile() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	// The checkpoint that is under way may have begun too early.
	for until := j.rounds + 2; j.rounds < until && len(j.full) > 0 && !j.stopping; {
		signal(j.checkpointerWake)
		j.caughtUp.Wait()
	}
	return len(j.free) > 0
}
