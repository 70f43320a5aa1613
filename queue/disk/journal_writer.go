package disk

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// writer is the goroutine that writes and syncs groups. It syncs one at a time, and writes the next
// only afterwards. So every frame that follows a sync vouches for it, and only a file's last group can be torn.
type writer struct {
	*journal
	frame   frame
	spare   []*change // for appends, kept for their memory
	used    int       // of spare
	meter   diskMeter
	failing bool
}

func (w *writer) run() {
	defer close(w.writerStopped)
	tick := time.NewTicker(w.backend.opts.tick)
	defer tick.Stop()
	for {
		select {
		case <-w.writerWake:
		case <-tick.C:
			w.syncSoon()
		}
		requests, done, closed := w.takeGroup()
		w.commit(requests)
		close(done)
		if closed {
			return
		}
	}
}

// takeGroup lets the publishers that are ready to run join the group, and then takes it. It never sleeps.
func (w *writer) takeGroup() (requests []*request, done chan struct{}, closed bool) {
	const (
		maxYields = 16
		// The time to sync this much goes on its bytes, so company would save nothing.
		largeGroup = 128 << 10
	)
	w.mu.Lock()
	defer w.mu.Unlock()
	for seen, yields := 0, 0; len(w.pending) > seen && w.pendingSize < largeGroup && yields < maxYields; yields++ {
		seen = len(w.pending)
		w.mu.Unlock()
		runtime.Gosched()
		w.mu.Lock()
	}
	requests, done = w.pending, w.groupDone
	w.pending, w.groupDone = make([]*request, 0, len(requests)), make(chan struct{})
	w.pendingSize = 0
	return requests, done, w.closed
}

// noRoom is a failure before any of a group was written.
type noRoom struct{ error }

func (e noRoom) Unwrap() error { return e.error }

// commit stores requests as one group. If there is no room for all, those that may use less of it are refused first.
func (w *writer) commit(requests []*request) {
	for len(requests) > 0 {
		lowest := slices.MinFunc(requests, func(a, b *request) int { return int(a.class - b.class) }).class
		err := w.store(requests, lowest)
		if lowest == publishing {
			w.report(err)
		}
		retry := errors.As(err, new(noRoom))
		requests = slices.DeleteFunc(requests, func(r *request) bool {
			if retry && r.class != lowest {
				return false
			}
			r.finish(err)
			return true
		})
	}
}

// report logs when publishers start and cease to be refused.
func (w *writer) report(err error) {
	if err == nil && !w.failing {
		return
	}
	if err == nil {
		w.backend.opts.Logger.Info("the disk works again")
	} else if !w.failing {
		w.backend.opts.Logger.Error("cannot store events; publishers get 503 until the disk works", "error", err)
	}
	w.failing = err != nil
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failure = err
}

// store writes and syncs one group, and then applies it to its logs.
func (w *writer) store(requests []*request, c class) error {
	defer w.reset()
	var needsFrame, newFile, alwaysSync bool
	for _, r := range requests {
		w.add(r)
		needsFrame, newFile = needsFrame || r.needsFrame, newFile || r.newFile
		// A checkpoint moves what may have been on disk for long, so it is synced even if appends are not.
		alwaysSync = alwaysSync || r.alwaysSync || r.class == checkpointing && len(r.changes) > 0
	}
	needsFrame = needsFrame || len(w.frame.changes) > 0
	removals := 0
	if needsFrame {
		removals = w.addRemovals()
	}
	w.frame.encode()
	began := time.Now()
	file, groupAt, err := w.write(c, needsFrame, newFile)
	if file == nil {
		return err
	}
	written := time.Now()
	if !w.backend.opts.NoSync || alwaysSync {
		err = file.file.Sync()
	}
	if err := w.endSync(groupAt, err); err != nil {
		return err
	}
	ended := time.Now()
	w.slow.Store(w.meter.isSlow(w.frame.size(), ended.Sub(began)))
	w.forgetRemovals(removals)
	w.apply(ended.Sub(written))
	return nil
}

// addRemovals puts the removals that are not on record into the frame, and returns their number. So a log's
// removal is durable no later than its successor's first items, which a replay could otherwise drop in its favour.
func (w *writer) addRemovals() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.frame.changes = append(w.frame.changes, w.removals...)
	return len(w.removals)
}

// forgetRemovals is told how many of the first removals are now on record.
func (w *writer) forgetRemovals(n int) {
	if n == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.removals = slices.Delete(w.removals, 0, n)
}

// add puts a request into the frame, and gives its appends their places.
func (w *writer) add(r *request) {
	w.frame.changes = append(w.frame.changes, r.changes...)
	for i, a := range r.appends {
		c := w.changeFor(a.log)
		if i == 0 {
			r.at = c.end
		}
		for _, b := range a.blocks {
			c.blocks = append(c.blocks, queue.Stored{At: c.end, Block: b})
			c.end = c.end.Add(b.Amount)
		}
	}
}

// changeFor returns the change that holds a log's appends in this group.
func (w *writer) changeFor(l *log) *change {
	if l.change != nil {
		return l.change
	}
	if w.used == len(w.spare) {
		w.spare = append(w.spare, &change{kind: appended})
	}
	c := w.spare[w.used]
	w.used++
	c.log, c.options, c.id, c.end = l, l.options, l.id, l.End()
	l.change = c
	w.frame.changes = append(w.frame.changes, c)
	return c
}

func (w *writer) reset() {
	for _, c := range w.spare[:w.used] {
		clear(c.blocks)
		clear(c.entries)
		c.log.change = nil
		c.log, c.blocks = nil, c.blocks[:0]
	}
	w.used = 0
	w.frame.reset()
}

// write writes the frame, if there is one. It returns the file to sync, or nil if none needs it.
func (w *writer) write(c class, hasFrame, newFile bool) (file *journalFile, groupAt int64, err error) {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if newFile && w.head != nil && w.makeSpares() == nil {
		_ = w.startFile(w.reserve(publishing), publishing) // On a full disk the head stays.
	}
	if hasFrame {
		if err := w.makeRoom(w.frame.size(), c); err != nil {
			return nil, 0, noRoom{err}
		}
	} else if !w.unsynced {
		return nil, 0, nil
	}
	file, groupAt = w.head, w.head.offset
	if hasFrame {
		if err := w.writeFrame(&w.frame); err != nil {
			w.abandonHead(groupAt)
			return nil, 0, err
		}
	}
	file.offset, w.unsynced = roundUp(file.offset, pageSize), false
	return file, groupAt, nil
}

// endSync records the result of the head's sync, and returns it.
func (w *writer) endSync(groupAt int64, err error) error {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if err != nil {
		w.abandonHead(groupAt)
	} else if len(w.frame.blocks) > 0 {
		w.head.synced++
	}
	return err
}

// apply gives a durable group to its logs, which makes its items readable.
func (w *writer) apply(syncTook time.Duration) {
	opts := &w.backend.opts
	for _, c := range w.frame.changes {
		c.log.apply(c)
		if c.kind == appended && opts.Synced != nil && !opts.NoSync {
			opts.Synced(c.options.Name, syncTook)
		}
	}
	if w.used > 0 {
		w.published.Add(1)
		w.stale.Store(true)
	}
}

func (l *log) apply(c *change) {
	l.mu.Lock()
	switch c.kind {
	case appended:
		for _, e := range c.entries {
			e.file.needed.Add(e.storedSize())
		}
		l.entries = append(l.entries, c.entries...)
		l.end = c.end
	case settled:
		l.settleLocked(c.cursor)
	case carried:
		l.replaceEntriesLocked(c.entries)
	}
	l.mu.Unlock()
	if len(c.blocks) == 0 || c.kind != appended {
		return
	}
	l.watchMu.Lock()
	defer l.watchMu.Unlock()
	if l.watcher != nil {
		l.watcher(c.blocks)
	}
}

// replaceEntriesLocked points the entries that are still needed to their copies.
func (l *log) replaceEntriesLocked(copies []entry) {
	for _, e := range copies {
		if i := l.entryAfterLocked(e.at.Items); i < len(l.entries) && l.entries[i].at == e.at {
			l.entries[i].file.needed.Add(-e.storedSize())
			e.file.needed.Add(e.storedSize())
			l.entries[i] = e
		}
	}
}
