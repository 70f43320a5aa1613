package disk

import (
	"path/filepath"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// After slowAfter syncs in a row that took slowSync, up to maxSyncs overlap.
	// On a cloud disk, a publisher then waits for its own sync and not also for
	// the one before; on a fast disk, one at a time shares more.
	slowSync  = 3 * time.Millisecond
	slowAfter = 4
	maxSyncs  = 4
	// A lone publisher never waits for company.
	crowd = 2
)

// group is the appends that share one write and one sync.
type group struct {
	blocks  []queue.Stored
	amount  queue.Mark
	size    int64
	appends int

	// The writer sets these.
	at     queue.Mark
	grown  []segment // the segments that it wrote to, with their new sizes
	took   time.Duration
	err    error
	synced chan struct{} // closed when took and err are set by the sync
	done   chan struct{} // closed when the publishers may read at and err
}

// commit is one append's share of a group.
type commit struct {
	group  *group
	offset queue.Mark
}

// Wait implements queue.Commit.
func (c commit) Wait() (queue.Mark, error) {
	<-c.group.done
	return c.group.at.Add(c.offset), c.group.err
}

// Append implements queue.Log.
func (l *log) Append(blocks []*queue.Block) queue.Commit {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		g := &group{err: errClosed, done: make(chan struct{})}
		close(g.done)
		return commit{group: g}
	}
	if l.gathering == nil {
		l.gathering = &group{synced: make(chan struct{}), done: make(chan struct{})}
		l.appending++
		l.startWriterLocked()
		l.nudge()
	}
	g := l.gathering
	c := commit{g, g.amount}
	g.appends++
	for _, b := range blocks {
		size := frameSize(int64(len(b.Payload)))
		g.blocks, g.amount, g.size = append(g.blocks, queue.Stored{Block: b}), g.amount.Add(b.Amount), g.size+size
		l.size.Add(size)
	}
	return c
}

func (l *log) nudge() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *log) startWriterLocked() {
	if !l.writing {
		l.writing = true
		l.workers.Go((&committer{writer: writer{log: l}}).run)
	}
}

// committer is the goroutine that writes and syncs a log's groups, and answers them in order.
type committer struct {
	writer
	syncing []*group // written, oldest first
	slow    int      // slow syncs in a row
	crowded bool     // the last group had many publishers, so the next is worth waiting for
	failing bool
}

func (c *committer) run() {
	idle := time.NewTicker(c.log.backend.opts.idle)
	defer idle.Stop()
	for busy := false; ; {
		var wake, synced <-chan struct{}
		if len(c.syncing) < maxSyncs {
			wake = c.log.wake
		}
		if len(c.syncing) > 0 {
			synced = c.syncing[0].synced
		}
		select {
		case <-wake:
			c.take()
			busy = true
		case <-synced:
			c.answer()
			busy = true
		case <-idle.C:
			if !busy && len(c.syncing) == 0 && c.retire() {
				return
			}
			busy = false
		}
		if len(c.syncing) == 0 && c.log.isClosed() && c.retire() {
			return
		}
	}
}

func (l *log) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

// take writes the appends that have gathered and starts their sync.
func (c *committer) take() {
	l := c.log
	if c.crowded && !l.backend.opts.NoSync {
		l.backend.pace.wait()
	}
	l.mu.Lock()
	g := l.gathering
	l.gathering = nil
	l.mu.Unlock()
	if g == nil {
		return
	}
	c.syncing, c.crowded = append(c.syncing, g), g.appends >= crowd
	sync, err := c.write(g)
	finish := func() {
		if g.err = err; err == nil {
			began := time.Now()
			g.err, g.took = sync(), time.Since(began)
		}
		close(g.synced)
	}
	if err == nil && c.slow >= slowAfter {
		go finish()
		return
	}
	finish()
	for len(c.syncing) > 0 {
		c.answer()
	}
}

// answer waits for the oldest sync and tells its publishers the result.
func (c *committer) answer() {
	l, g := c.log, c.syncing[0]
	<-g.synced
	if g.err != nil {
		c.fail(g.err)
		return
	}
	c.syncing = append(c.syncing[:0], c.syncing[1:]...)
	if c.slow++; g.took < slowSync {
		c.slow = 0
	}
	if c.failing {
		c.failing = false
		l.logger().Info("the disk works again")
	}

	l.mu.Lock()
	for _, seg := range g.grown {
		if n := len(l.segments); n > 0 && l.segments[n-1].index == seg.index {
			l.segments = l.segments[:n-1]
		}
		l.segments = append(l.segments, seg)
	}
	l.end = g.at.Add(g.amount)
	l.appending--
	l.mu.Unlock()

	l.watchMu.Lock()
	if l.watcher != nil {
		l.watcher(g.blocks)
	}
	l.watchMu.Unlock()
	close(g.done)
	if report := l.backend.opts.Synced; report != nil && !l.backend.opts.NoSync {
		report(l.name, g.took)
	}
}

// fail refuses the oldest group and all that were written after it, and cuts them off the log.
func (c *committer) fail(cause error) {
	l := c.log
	for _, g := range c.syncing {
		<-g.synced
	}
	if !c.failing {
		c.failing = true
		l.logger().Error("cannot store events; publishers get 503 until the disk works", "error", cause)
	}
	parent := filepath.Dir(l.dir)
	l.backend.failing.Store(&parent)
	c.abandon()
	c.rest()
	l.mu.Lock()
	l.appending -= len(c.syncing)
	l.mu.Unlock()
	for _, g := range c.syncing {
		l.size.Add(-g.size)
		g.err = unavailable(cause)
		close(g.done)
	}
	c.syncing = nil
}

// retire puts the log to rest, and reports whether the goroutine may end.
func (c *committer) retire() bool {
	l := c.log
	c.rest()
	l.cursorMu.Lock()
	defer l.cursorMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	// A log that drained just now found this goroutine still running, and counts on it.
	drained := !l.closed && !c.stuck && len(l.segments) > 0 && l.cursor.Covers(0, l.end.Items)
	l.writing = l.gathering != nil || drained
	return !l.writing
}
