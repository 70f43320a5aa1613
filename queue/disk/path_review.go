package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
		if l.hasMoved() {
			l.markRemoved()
		}
	}
	order := filepath.Join(v.dir, giveUpFile)
	if _, err := os.Stat(order); err != nil {
		return nil
	}
	for _, l := range b.logsOn(v) {
		if err := l.giveUp(); err != nil {
			return fmt.Errorf("cannot give up the events in %s: %w", l.dir, err)
		}
	}
	if err := errors.Join(b.files.Remove(order), b.files.Sync(v.dir)); err != nil {
		return fmt.Errorf("the events that were missing in %s are given up; now delete %s: %w", v.dir, order, err)
	}
	return nil
}

// hasMoved reports whether the log's folder now lies in another place, and the journal has nothing to add to it.
func (l *log) hasMoved() bool {
	if l.heldFiles() > 0 || l.isIn(l.dir) {
		return false
	}
	return slices.ContainsFunc(append([]string{""}, l.backend.opts.Paths...), func(path string) bool {
		return l.isIn(l.backend.folderOf(queue.LogOptions{Name: l.options.Name, Path: path}))
	})
}

// isIn reports whether a folder has a cursor of this log.
func (l *log) isIn(dir string) bool {
	saved, _ := (&cursorFile{dir: dir}).read() // Opening the log reports a file that cannot be read.
	return saved != nil && saved.id == l.id
}

// giveUp durably settles the items that the log's folder lacks.
func (l *log) giveUp() error {
	lacks, err := l.lacksItems()
	if !lacks {
		return err
	}
	var kept queue.Span // what an older copy of the folder still has
	if saved, _ := (&cursorFile{dir: l.dir}).read(); saved != nil && saved.id == l.id {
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
