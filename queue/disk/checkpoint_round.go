package disk

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhub/bulkhub/queue"
)

// round is one checkpoint.
type round struct {
	*journal
	why      occasion
	short    bool           // the data folder's disk is nearly full
	full     []*journalFile // oldest first
	retiring fileSet
	deadline time.Time // for the start of a copy; zero if there is none

	budget  int64                          // bytes that may still be carried
	loaded  map[*journalBlock]*queue.Block // the blocks that are being carried
	carried []*change
	left    map[*log][]entry // for each log that is being carried, the entries that are not

	savedMu sync.Mutex // held while copies mark their logs as saved
}

// newRound picks the files to retire. It returns nil if there are none.
func (j *journal) newRound(why occasion) *round {
	j.writeMu.Lock()
	uncut, room := j.uncut, j.reserve(moving)
	if j.head != nil {
		room = max(room, (j.head.size-j.head.offset)/2)
	}
	j.mu.Lock()
	j.writeMu.Unlock()
	r := &round{journal: j, why: why, full: slices.Clone(j.full), retiring: fileSet{}, budget: j.fileSize / 4}
	r.short = len(j.free) < spareFiles
	j.mu.Unlock()
	if len(r.full) == 0 {
		return nil
	}
	if r.short { // The writer has taken a spare, and the carried bytes must fit in that.
		r.budget = min(r.budget, room)
	}
	r.short = r.short || j.backend.home.space().Low
	if why == stopping {
		r.deadline = time.Now().Add(stopTime)
	}
	for i, f := range r.full {
		if f != uncut && r.shouldRetire(f, len(r.full)-1-i) {
			r.retiring[f] = true
		}
	}
	if len(r.retiring) == 0 {
		return nil
	}
	return r
}

// shouldRetire reports whether a file, after which so many are full, is due or cheap to free.
func (r *round) shouldRetire(f *journalFile, age int) bool {
	due := r.why != routine || r.short || age >= keptFiles || f.pinned || f.failed
	// The newest file's last items are probably on their way.
	cheap := f.needed.Load() == 0 || age > 0 && f.needed.Load() <= maxCarried
	return due || cheap
}

// saveLogs carries or copies each log that needs a retiring file.
func (r *round) saveLogs() {
	logs := map[*log]bool{}
	for f := range r.retiring {
		for l, saved := range f.logs {
			if !saved {
				logs[l] = true
			}
		}
	}
	var toCopy []*log
	for l := range logs {
		if !r.carry(l, ifSmall) {
			toCopy = append(toCopy, l)
		}
	}
	toCopy = append(toCopy, r.commitCarried()...)

	awaited, background := r.divideCopies(toCopy)
	copies := r.startPathCopies(background)
	failed := r.copyAll(awaited)
	for _, l := range awaited {
		if failed[l] {
			r.salvage(l)
		} else if l.options.Path != "" { // The journal keeps its state, by which a start knows what should be there.
			r.carry(l, cursorOnly)
		}
	}
	r.awaitPathCopies(copies)
	for l, c := range copies {
		r.finishPathCopy(l, c)
	}
	r.commitCarried()
}

// divideCopies returns the logs whose copies the round waits for, and those that are copied in the background.
func (r *round) divideCopies(logs []*log) (awaited, background []*log) {
	for _, l := range logs {
		if l.options.Path == "" || r.why == stopping {
			l.finishCopy()
			awaited = append(awaited, l)
		} else {
			background = append(background, l)
		}
	}
	return awaited, background
}

// salvage saves as much as it can of a log whose copy has failed. On a full
// disk, the files that this frees are where the room for the next copy comes from.
func (r *round) salvage(l *log) {
	if r.carry(l, lastResort) || r.carry(l, firstFile) || r.carry(l, cursorOnly) {
		return
	}
	// The cursor's file needs no free space. A path is not asked, since it may be slow.
	if l.options.Path == "" {
		if left, err := runFor(l.volume, l.volume.writers, l.writeCursorFile); err == nil {
			r.markSaved(l, left)
		}
	}
}

// carrying says what of a log is written again at the head, and when.
type carrying int

const (
	ifSmall    carrying = iota // Its cursor and its entries in the retiring files, unless a copy suits it better.
	lastResort                 // The same, whatever their size.
	firstFile                  // Its cursor, and its entries in the first retiring file that has any.
	cursorOnly                 // Its entries stay where they are.
)

// carry adds a log to those that are written again at the head, if the budget allows, and reports whether it did.
func (r *round) carry(l *log, what carrying) bool {
	l.mu.Lock()
	c, hasFolder := l.changeLocked(l.cursor.Clone()), l.hasFolder
	moving, left := r.divide(l.entries, what)
	l.mu.Unlock()
	if c.removed && !r.outlivesRemoval(l) {
		r.markSaved(l, nil)
		return true
	}
	size, cost := r.weigh(c, moving)
	preferred := size <= maxCarried && !r.belongsInFolder(l, len(moving) > 0, hasFolder)
	if cost > r.budget || !(preferred || what != ifSmall || c.removed) {
		return false
	}
	if !r.loadBlocks(c, moving) {
		return false
	}
	if r.left == nil {
		r.left = map[*log][]entry{}
	}
	c.kind = carried
	r.carried = append(r.carried, c)
	r.left[l] = left
	r.budget -= cost
	return true
}

// divide returns the entries that are to be carried, and of the others at least one for each file.
func (r *round) divide(entries []entry, what carrying) (moving, left []entry) {
	for _, e := range entries {
		inLaterFile := len(moving) > 0 && moving[0].file != e.file
		stays := what == cursorOnly || what == firstFile && inLaterFile
		if r.retiring[e.file] && !stays {
			moving = append(moving, e)
		} else if len(left) == 0 || left[len(left)-1].file != e.file {
			left = append(left, e)
		}
	}
	return moving, left
}

// belongsInFolder reports whether a log should be copied however small it is. A queue's own path
// is where its items are meant to be, and after a clean stop each folder should stand by itself.
func (r *round) belongsInFolder(l *log, hasItems, hasFolder bool) bool {
	if r.why == stopping {
		return hasItems || hasFolder
	}
	return hasItems && l.options.Path != ""
}

// weigh returns the bytes that a log has to carry, and what they add to the frame, which may have the blocks already.
func (r *round) weigh(c *change, moving []entry) (size, cost int64) {
	const sectionSize, entrySize = 40, 8 // about
	cost = int64(sectionSize + len(c.options.Name) + len(c.options.Path) + c.cursor.EncodedSize())
	size = cost
	for _, e := range moving {
		size += e.storedSize()
		cost += entrySize
		if r.loaded[e.journalBlock] == nil {
			cost += e.storedSize()
		}
	}
	return size, cost
}

// loadBlocks gives a change the blocks of entries, and reports whether all could be read and are sound.
func (r *round) loadBlocks(c *change, entries []entry) bool {
	if r.loaded == nil {
		r.loaded = map[*journalBlock]*queue.Block{}
	}
	missing := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return r.loaded[e.journalBlock] != nil })
	blocks, err := r.read(missing)
	if err != nil || len(blocks) < len(missing) {
		return false
	}
	for i, e := range missing {
		r.loaded[e.journalBlock] = blocks[i].Block
	}
	for _, e := range entries {
		c.blocks = append(c.blocks, queue.Stored{At: e.at, Block: r.loaded[e.journalBlock]})
	}
	return true
}

// commitCarried writes the carried logs as one group. If that fails, it returns them.
func (r *round) commitCarried() (failed []*log) {
	changes := r.carried
	if len(changes) == 0 {
		return nil
	}
	r.carried, r.loaded = nil, nil
	err := r.await(&request{class: checkpointing, changes: changes})
	for _, c := range changes {
		if err != nil {
			failed = append(failed, c.log)
		} else {
			r.markSaved(c.log, r.left[c.log])
		}
	}
	return failed
}

// copyAll copies logs to their folders, each volume at its own pace, and returns those that it could not.
func (r *round) copyAll(logs []*log) map[*log]bool {
	failed := map[*log]bool{}
	byVolume := map[*volume][]*log{}
	for _, l := range logs {
		byVolume[l.volume] = append(byVolume[l.volume], l)
	}
	var volumes sync.WaitGroup
	for _, logs := range byVolume {
		volumes.Go(func() {
			var copies errgroup.Group
			copies.SetLimit(volumeSlots)
			for _, l := range logs {
				copies.Go(func() error {
					if !r.copyLog(l) {
						r.savedMu.Lock()
						defer r.savedMu.Unlock()
						failed[l] = true
					}
					return nil
				})
			}
			_ = copies.Wait() // None returns an error.
		})
	}
	volumes.Wait()
	return failed
}

// copyLog reports whether it saved the log.
func (r *round) copyLog(l *log) bool {
	if !r.deadline.IsZero() && time.Now().After(r.deadline) {
		return false
	}
	left, err := l.copyOut(r.retiring)
	if err == nil {
		r.markSaved(l, left)
	}
	return err == nil
}

// markSaved records that a log can do without every full file but those of some entries.
func (r *round) markSaved(l *log, left []entry) { r.markSavedAmong(r.full, l, left) }

// markSavedAmong is markSaved for the files that were full at an earlier time.
func (r *round) markSavedAmong(full []*journalFile, l *log, left []entry) {
	needs := filesOf(left)
	r.savedMu.Lock()
	defer r.savedMu.Unlock()
	for _, f := range full {
		if _, mentioned := f.logs[l]; mentioned && !needs[f] {
			f.logs[l] = true
		}
	}
}

func filesOf(entries []entry) fileSet {
	files := fileSet{}
	for _, e := range entries {
		files[e.file] = true
	}
	return files
}
