package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bulkhub/bulkhub/queue"
)

// reviewPaths carries out at a start what the operator has done to the paths: moved folders, or given items up.
func (b *Backend) reviewPaths() error {
	for _, v := range b.allVolumes()[1:] {
		if err := v.run(v.readers, func() error { return b.reviewPath(v) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) reviewPath(v *volume) error {
	for _, l := range b.logsOn(v) {
		if err := l.followMove(); err != nil {
			return err
		}
	}
	marker := filepath.Join(v.dir, giveUpFile)
	if _, err := os.Stat(marker); err != nil {
		return nil
	}
	for _, l := range b.logsOn(v) {
		if err := l.giveUp(); err != nil {
			return fmt.Errorf("cannot give up the events in %s: %w", l.dir, err)
		}
	}
	if err := errors.Join(b.files.Remove(marker), b.files.Sync(v.dir)); err != nil {
		return fmt.Errorf("the events that were missing in %s are given up; now delete %s: %w", v.dir, marker, err)
	}
	return nil
}

// followMove looks for a folder that has left its path in the other places where queues are kept. If it is there,
// the folder takes over. A log that has items in the journal stays, since those belong to its old path.
func (l *log) followMove() error {
	if _, saved := l.ownCursorIn(l.dir); saved != nil || l.heldFiles() > 0 {
		return nil
	}
	for _, path := range append([]string{""}, l.backend.opts.Paths...) {
		place := queue.LogOptions{Name: l.options.Name, Path: path}
		file, saved := l.ownCursorIn(l.backend.folderOf(place))
		l.mu.Lock()
		moved := saved != nil && l.fitsLocked(file, saved)
		l.mu.Unlock()
		if moved {
			return l.moveTo(place, file, saved)
		}
	}
	return nil
}

// ownCursorIn reads the cursor in a folder. saved is nil unless it is this log's.
func (l *log) ownCursorIn(dir string) (_ *cursorFile, saved *section) {
	file := &cursorFile{files: l.backend.files, dir: dir}
	saved, _ = file.read() // Opening the log reports a file that cannot be read.
	if saved == nil || saved.id != l.id {
		return file, nil
	}
	return file, saved
}

// moveTo gives a folder that was moved the journal's cursor, which after a crash is newer than its own,
// and then removes the log from its old path.
func (l *log) moveTo(place queue.LogOptions, file *cursorFile, saved *section) error {
	if _, err := l.backend.lockParent(place); err != nil {
		return err
	}
	if err := l.backend.recordPath(place.Path); err != nil {
		return err
	}
	l.mu.Lock()
	l.mergeLocked(saved)
	l.mu.Unlock()
	if err := file.write(&l.snapshot().section); err != nil {
		return fmt.Errorf("cannot save the cursor in %s: %w", file.dir, err)
	}
	l.markRemoved()
	return nil
}

// giveUp durably settles the items that the log's folder lacks.
func (l *log) giveUp() error {
	lacks, err := l.lacksItems()
	if !lacks {
		return err
	}
	var kept queue.Span // what an older copy of the folder still has
	if _, saved := l.ownCursorIn(l.dir); saved != nil {
		kept.To = saved.end
	}
	l.mu.Lock()
	var lost queue.Mark
	for _, gap := range l.gapsLocked() {
		if gap.From.Items < kept.To.Items {
			gap.From = kept.To
		}
		lost = lost.Add(l.cursor.Settle(gap))
	}
	l.mu.Unlock()
	l.logger().Warn("an operator gave up the items that were missing", "folder", l.dir, "items", lost.Items)
	return l.backend.journal.note(l.snapshot(), true)
}
