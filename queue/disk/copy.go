package disk

import (
	"path/filepath"
	"slices"
)

const (
	// stagingFolder, in a log's folder, is where wal writes a segment. It gets its place in
	// the log only once it is whole and synced, so a segment's presence vouches for all of it.
	stagingFolder = ".staging"
	// A last segment under extendBelow bytes is written again with the next blocks, so that a trickle makes few files.
	extendBelow = 128 << 10
	// writeChunk is how much is read from the journal, and given to wal, at a time.
	writeChunk = 2 << 20
	// A block over hugeBlock bytes is a segment by itself. It goes around wal, which would hold three copies of it.
	hugeBlock = 4 << 20
)

// segmentSize is what a segment should take up at most. Storage comes back a segment at a time.
func (l *log) segmentSize() int64 {
	size := l.backend.journal.fileSize / 2
	if limit := l.limit.Load(); limit > 0 {
		size = min(size, max(limit/8, 4<<10))
	}
	return size
}

// copyOut makes the log independent of some journal files, or with nil of all. It writes the cursor to its
// file, and copies the entries, up to the last one in those files, to segments. It returns the entries that
// are left. If it fails, the log's publishers are refused until it succeeds or the entries are settled.
func (l *log) copyOut(files fileSet) (left []entry, err error) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil || len(l.entries) > 0 {
			l.setFailureLocked(err)
		}
	}()
	left, err = runFor(l.volume, l.volume.writers, l.writeCursorFile)
	if err != nil {
		return nil, err
	}
	due := len(left)
	for files != nil && due > 0 && !files[left[due-1].file] {
		due--
	}
	for due > 0 {
		// A segment is filled up with later entries. A log that is this far behind would soon copy those too.
		run := firstRun(left, l.segmentSize())
		if err := l.volume.run(l.volume.writers, func() error { return l.addSegment(run) }); err != nil {
			return nil, err
		}
		left, due = left[len(run):], due-len(run)
	}
	l.releaseSoon() // What was copied may have been settled meanwhile.
	return left, nil
}

// firstRun returns as many of the first entries as fit in a size, and at least one.
func firstRun(entries []entry, size int64) []entry {
	for i, e := range entries {
		size -= e.storedSize()
		if size < 0 {
			return entries[:max(i, 1)]
		}
	}
	return entries
}

// addSegment copies entries to the end of the log's segments, and then forgets them.
func (l *log) addSegment(run []entry) error {
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	l.mu.Lock()
	segments, copied, removed := slices.Clone(l.segments), l.copied, l.removed
	l.mu.Unlock()
	if removed {
		return errClosed
	}
	w := segmentWriter{log: l, staging: filepath.Join(l.dir, stagingFolder), run: run}
	// The name of a segment that was deleted does not recur, so no bookmark can point into the wrong one.
	seg := &segment{index: max(l.nextIndex, run[0].at.Items+1)}
	var replaced *segment
	if n := len(segments); n > 0 && w.extend(segments[n-1], copied) {
		replaced = segments[n-1]
		seg.index = replaced.index
		segments = segments[:n-1]
	}
	if err := w.write(seg); err != nil {
		return err
	}
	l.nextIndex = seg.index + 1

	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.copied = append(segments, seg), run[len(run)-1].end()
	l.dropEntriesLocked(0, l.copied.Items)
	if replaced != nil {
		l.uncountLocked(replaced)
	}
	l.size.Add(seg.size)
	return nil
}
