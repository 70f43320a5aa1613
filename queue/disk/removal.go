package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// Remove implements queue.Log. Damaged bytes that were kept aside stay.
func (h *handle) Remove() error {
	h.saveMu.Lock()
	defer h.saveMu.Unlock()
	h.mu.Lock()
	again, empty := h.closed, h.appending == 0 && h.cursor.Covers(0, h.end.Items)
	h.closed = again || empty
	stored := h.stored
	h.mu.Unlock()
	switch {
	case again:
		return errClosed
	case !empty:
		return queue.ErrNotEmpty
	}
	defer h.backend.forget(h.log)
	if !stored {
		return nil
	}
	return h.remove()
}

// remove deletes a log that is wholly settled. After a crash at any step, the log is either gone or empty.
func (l *log) remove() error {
	// The journal gets the whole cursor first, since the rest of it goes with the folder.
	if l.options.Path == "" {
		_ = l.backend.journal.note(l.snapshot(), true) // Without it, the worst that a crash brings is duplicates.
	} else if err := l.syncState(); err != nil { // Without it, the log would count as missing after a crash.
		return unavailable(err)
	}
	if err := l.volume.run(l.volume.writers, l.deleteFolder); err != nil {
		return err
	}
	// Any frame records the removal. If this one fails, the next does.
	_ = l.backend.journal.awaitRoom(&request{class: moving, needsFrame: true})
	return nil
}

func (l *log) deleteFolder() error {
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	files, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var segments []string
	for _, f := range files {
		if segmentIndex(f.Name()) != 0 {
			segments = append(segments, f.Name())
		}
	}
	// If a step fails the log lives on, and must make its cursor files again.
	l.cursorFile.sound, l.cursorFile.synced = false, false
	// The cursor goes last: without it, what is left would be delivered again.
	for _, names := range [][]string{segments, cursorFiles[:]} {
		if err := l.deleteFiles(names); err != nil {
			return err
		}
	}
	_ = os.RemoveAll(filepath.Join(l.dir, stagingFolder)) // It holds nothing that counts.
	_ = l.backend.files.Remove(l.dir)                     // It stays if it holds side logs or damage.
	l.markRemoved()
	return nil
}

// markRemoved frees the log's name, and has the journal's next frame say so.
func (l *log) markRemoved() {
	j := l.backend.journal
	l.backend.mu.Lock()
	defer l.backend.mu.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasFolder {
		l.backend.removed.Store(logIdentity{l.options, l.id}, l)
	}
	l.removed, l.segments = true, nil
	l.size.Store(0)
	if l.backend.logs[l.options] == l {
		delete(l.backend.logs, l.options)
	}
	j.removals = append(j.removals, l.changeLocked(l.cursor.Clone()))
}

// deleteFiles durably deletes those of the named files in the log's folder that exist.
func (l *log) deleteFiles(names []string) error {
	for _, name := range names {
		if err := l.backend.files.Remove(filepath.Join(l.dir, name)); !isGone(err) {
			return err
		}
	}
	if err := l.backend.files.Sync(l.dir); !isGone(err) {
		return err
	}
	return nil
}

// outlivesRemoval reports whether several files mention a removed log. Its removal must then be recorded
// again, or the files that stay could bring it back. Even a later file may do so: a checkpoint
// can write what it saw of the log after the removal was recorded.
func (j *journal) outlivesRemoval(l *log) bool {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.mentionsLocked(l) > 1
}

// forgetRemovedLogs drops the removed logs of which no replay can hear any more.
func (j *journal) forgetRemovedLogs() {
	for identity, l := range j.backend.removed.Range {
		if !j.recalls(l.(*log)) {
			j.backend.removed.CompareAndDelete(identity, l)
		}
	}
}

// recalls reports whether a file mentions a removed log, or is about to.
func (j *journal) recalls(l *log) bool {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.mentionsLocked(l) > 0 || slices.ContainsFunc(j.removals, func(c *change) bool { return c.log == l })
}

// mentionsLocked returns the number of files that mention a log. The caller holds writeMu and mu.
func (j *journal) mentionsLocked(l *log) (mentions int) {
	for _, f := range append([]*journalFile{j.head}, j.full...) {
		if f == nil {
			continue
		}
		if _, ok := f.logs[l]; ok {
			mentions++
		}
	}
	return mentions
}
