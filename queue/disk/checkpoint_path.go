package disk

import (
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// pathCopy is a copy of a log to its queue's own path. That disk may be slow, so the copy runs in the
// background, and checkpoints go on freeing the files that hold none of the log's entries.
type pathCopy struct {
	full []*journalFile // the files that were full when it began
	done chan struct{}  // closed once left and err are set
	left []entry
	err  error

	// unawaited says that no checkpoint waits for it, so that it has to wake the checkpointer.
	unawaited atomic.Bool
	// refuseFrom is set once the log holds too many files. Its publishers wait until then, and are refused after.
	refuseFrom atomic.Pointer[time.Time]
}

func (c *pathCopy) running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// startPathCopy returns the log's copy that is running, or else starts one. Only the checkpointer calls it.
func (j *journal) startPathCopy(l *log, full []*journalFile, job func() ([]entry, error)) *pathCopy {
	if c := l.copying.Load(); c != nil && c.running() {
		return c
	}
	c := &pathCopy{full: full, done: make(chan struct{})}
	l.copying.Store(c)
	j.backend.workers.Go(func() {
		c.left, c.err = job()
		close(c.done)
		if c.err == nil && c.unawaited.Load() {
			signal(j.checkpointerWake)
		}
	})
	return c
}

// startPathCopies starts a copy for each log, after it has made use of one that ended since the last round.
func (r *round) startPathCopies(logs []*log) map[*log]*pathCopy {
	copies := make(map[*log]*pathCopy, len(logs))
	for _, l := range logs {
		if c := l.copying.Load(); c != nil && !c.running() && c.err == nil {
			r.markSavedAmong(c.full, l, c.left)
		}
		copies[l] = r.startPathCopy(l, r.full, func() ([]entry, error) { return l.copyOut(r.retiring) })
	}
	return copies
}

// awaitPathCopies waits for as long as the checkpointer has nothing else to do.
func (r *round) awaitPathCopies(copies map[*log]*pathCopy) {
	if len(copies) == 0 {
		return
	}
	nextTick := time.After(r.backend.opts.tick)
	for _, c := range copies {
		select {
		case <-c.done:
		case <-nextTick:
			return
		case <-r.stopCheckpoints:
			return
		case <-r.checkpointerWake:
			signal(r.checkpointerWake)
			return
		}
	}
}

// finishPathCopy saves as much of a log as its copy allows by now.
func (r *round) finishPathCopy(l *log, c *pathCopy) {
	c.unawaited.Store(true)
	if c.running() {
		r.carry(l, cursorOnly)
		if c.refuseFrom.Load() == nil && l.heldFiles() > keptFiles+lagFiles {
			// The wait outlasts the volume's patience, so that a path which hangs is reported as that.
			c.refuseFrom.Store(new(time.Now().Add(l.volume.patience * 11 / 10)))
		}
		return
	}
	l.copying.Store(nil)
	if c.err != nil {
		r.salvage(l)
		return
	}
	r.markSavedAmong(c.full, l, c.left)
	r.carry(l, cursorOnly) // The journal keeps its state, by which a start knows what should be there.
}

// heldFiles returns the number of journal files that hold the log's entries.
func (l *log) heldFiles() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(filesOf(l.entries))
}

// AwaitCopy holds a publisher back while the log's path is too far behind the journal.
// It returns an error if that lasts. Write calls it too, so it is for a caller that is about to take a lock.
func (l *log) AwaitCopy() error {
	c := l.copying.Load()
	if c == nil || c.refuseFrom.Load() == nil || !c.running() {
		return nil
	}
	select {
	case <-c.done:
		return nil
	case <-time.After(time.Until(*c.refuseFrom.Load())):
		return fault.New(fault.Unavailable,
			"%s is too slow for the events that are sent to it; intake resumes by itself once it catches up", l.volume.dir)
	}
}

// awaitSlowPaths holds a Write back for those of its logs whose paths are behind. A reserved one is never refused.
func awaitSlowPaths(w queue.Write) error {
	for _, a := range w.Appends {
		h, ok := a.Log.(*handle)
		if !ok {
			continue
		}
		err := h.AwaitCopy()
		if err == nil {
			continue
		}
		if !w.Reserved {
			return err
		}
		h.finishCopy()
	}
	return nil
}

// finishCopy returns once the copy to the log's path that is running, if any, has ended.
func (l *log) finishCopy() {
	if c := l.copying.Load(); c != nil {
		<-c.done
	}
}
