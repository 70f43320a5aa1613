package disk

import (
	"os"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// This file deals with a path that is unmounted, deleted or mounted over while hubd runs.

// inSameFolder runs a job on a path. What the job has found counts only if the path did not change meanwhile.
func inSameFolder[T any](v *volume, job func() (T, error)) (none T, _ error) {
	if err := v.checkSameFolder(); err != nil {
		return none, err
	}
	result, err := job()
	if err := v.checkSameFolder(); err != nil {
		return none, err
	}
	return result, err
}

// checkSameFolder returns an error if the volume's name no longer leads to the folder that was locked.
func (v *volume) checkSameFolder() error {
	locked := v.folder.Load()
	if locked == nil {
		return nil
	}
	now, err := os.Stat(v.dir)
	if !isGone(err) {
		return err
	}
	if err != nil || !os.SameFile(*locked, now) {
		v.replaced.Store(true)
		return errReplaced(v.dir)
	}
	return nil
}

// followPath lets go of a folder that was replaced, if no item waits in it, so that its logs load the new one.
func (b *Backend) followPath(v *volume) {
	logs := b.logsOn(v)
	waitsThere := func(l *log) bool { return l.needsFolder() && !l.isRetained() }
	if slices.ContainsFunc(logs, waitsThere) || !isMissing(v.checkSameFolder()) {
		return
	}
	for _, l := range logs {
		l.unload()
	}
	b.locks.release(v.dir)
	v.folder.Store(nil)
}

// unload forgets the log's folder. The log is missing until it is loaded again.
func (l *log) unload() {
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	l.setMissing(errReplaced(l.options.Path))
	l.loaded, l.cursorFile = false, cursorFile{files: l.backend.files, dir: l.dir}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		l.uncountLocked(seg)
	}
	l.segments, l.copied, l.hasFolder = nil, queue.Mark{}, false
	l.bookmarks = nil
}
