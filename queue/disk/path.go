package disk

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// This file deals with a queue's own path that is not mounted, or has been emptied or replaced.
//
// The journal always keeps the id, the end and the cursor of a log that is on a path, so it knows which
// items should be in the folder. While they are not there the log is "missing": it opens and counts its
// items, but refuses publishers, reads nothing past the first item that it lacks, and writes nothing to the path.

// giveUpFile, in a path, tells the next start that the items which are missing there are lost for good.
const giveUpFile = ".lost"

// missingError says that a path is not what the journal relies on.
type missingError struct{ error }

func (e missingError) Unwrap() error { return e.error }

func isMissing(err error) bool { return errors.As(err, new(missingError)) }

func errNotMounted(path string) error {
	return missingError{fault.New(fault.Unavailable, "%s lacks events that were stored there; mount its disk, and "+
		"hubd goes on by itself; if they are lost for good, create the file %s and restart hubd",
		path, filepath.Join(path, giveUpFile))}
}

func errReplaced(path string) error {
	return missingError{fault.New(fault.Unavailable, "%s was unmounted, deleted or mounted over while hubd ran; "+
		"put it back, and hubd goes on by itself, or restart hubd", path)}
}

var errChanged = missingError{fault.New(fault.Unavailable, "it has changed since hubd started; restart hubd")}

// gapsLocked returns the parts of the log that are not in the journal. Each starts with an item that waits.
func (l *log) gapsLocked() (gaps []queue.Span) {
	next := l.cursor.Skip(queue.Mark{})
	for _, e := range l.entries {
		if e.at.Items > next.Items {
			gaps = append(gaps, queue.Span{From: next, To: e.at})
		}
		next = l.cursor.Skip(e.end())
	}
	if next.Items < l.end.Items {
		gaps = append(gaps, queue.Span{From: next, To: l.end})
	}
	return gaps
}

// needsFolderLocked reports whether an item from a number on waits, and is not in the journal.
func (l *log) needsFolderLocked(from uint64) bool {
	return slices.ContainsFunc(l.gapsLocked(), func(gap queue.Span) bool {
		return !l.cursor.Covers(max(from, gap.From.Items), gap.To.Items)
	})
}

func (l *log) needsFolder() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.needsFolderLocked(0)
}

// isRetained reports whether the log holds copies of delivered items. No publisher may have to wait for those.
func (l *log) isRetained() bool { return strings.HasSuffix(l.options.Name, "/"+queue.RetainedSuffix) }

// unreadableLocked returns why a scan cannot go on from an item, or nil.
func (l *log) unreadableLocked(from uint64) error {
	if l.missing != nil && l.needsFolderLocked(from) {
		return l.missing
	}
	return nil
}

// lacksItems reports whether the log's folder is absent, is another log's, or is an older copy.
func (l *log) lacksItems() (bool, error) {
	if !l.isStored() || !l.needsFolder() {
		return false, nil
	}
	// If the path has never had a folder, the gap is damage in the journal.
	if used, err := l.backend.Get(pathKey + l.options.Path); used == nil {
		return false, err
	}
	file := cursorFile{dir: l.dir}
	saved, err := file.read()
	if err != nil {
		return false, err
	}
	// The items that a damaged journal has lost may never have been copied. A reader counts them as damage.
	if l.backend.journalLostGroups && l.volume.holdsLogs() && (saved == nil || saved.id == l.id) {
		return false, nil
	}
	if saved == nil {
		return !holdsSegments(l.dir), nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.fitsLocked(&file, saved), nil
}

// fitsLocked reports whether the cursor that was read from a file is this log's, and not that of an older copy.
func (l *log) fitsLocked(file *cursorFile, saved *section) bool {
	// A cursor file is written before the segments, so its end covers them. That does
	// not hold if the newer file is damaged, or in format 1, which appended to segments.
	coversSegments := file.sound && !file.inFormat1
	isOlder := coversSegments && l.needsFolderLocked(saved.end.Items)
	return saved.id == l.id && !isOlder
}

func holdsSegments(dir string) bool {
	files, _ := os.ReadDir(dir) // What cannot be listed cannot be read.
	return slices.ContainsFunc(files, func(f os.DirEntry) bool { return segmentIndex(f.Name()) != 0 })
}

// checkMounted returns a missingError if the log's folder lacks items. It does so as well if the path holds no
// log at all and another log lacks items there, since what this one wrote would vanish under the disk that returns.
func (l *log) checkMounted() error {
	path := l.options.Path
	if path == "" {
		return nil
	}
	lacks, err := l.lacksItems()
	if err != nil {
		return err
	}
	if lacks || l.volume.isBare() {
		return errNotMounted(path)
	}
	return nil
}

func (v *volume) holdsLogs() bool {
	names, _ := logsIn(v.dir) // Opening a log reports a path that cannot be read.
	return len(names) > 0
}

// isBare reports whether the volume holds no log, although items other than retained ones should be there.
func (v *volume) isBare() bool {
	expected := v.expected.Load()
	if expected == nil {
		return false
	}
	bare := !v.holdsLogs() && slices.ContainsFunc(*expected, func(l *log) bool {
		lacks, _ := l.lacksItems()
		return lacks && !l.isRetained()
	})
	if !bare {
		v.expected.Store(nil)
	}
	return bare
}

// expectLogs tells each path which logs the journal's replay has found for it.
func (b *Backend) expectLogs() {
	for _, v := range b.allVolumes()[1:] {
		v.expected.Store(new(b.logsOn(v)))
	}
}

func (l *log) isMissing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.missing != nil
}

// setMissing starts, or with nil ends, the state in which the log is missing.
func (l *log) setMissing(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.missing == nil {
		return
	}
	if l.needsFolderLocked(0) {
		switch {
		case err == nil:
			l.logger().Info("the queue's folder is back", "folder", l.dir)
		case l.missing != nil: // It has been logged.
		case l.isRetained():
			l.logger().Warn("cannot find the queue's retained items; until they are back or given up, it retains no more",
				"folder", l.dir, "error", err)
		default:
			l.logger().Error("cannot find the queue's waiting events; it delivers none, and its publishers get 503",
				"folder", l.dir, "error", err)
		}
	}
	l.missing, l.failure = err, err
	l.volume.setFailure(l, err)
}

// recordFolder gives the journal the state that a log has read from its path, and the store that path.
func (l *log) recordFolder() {
	l.mu.Lock()
	onPath := l.options.Path != "" && l.hasFolder
	l.mu.Unlock()
	if onPath {
		// If either fails, the next checkpoint of the log records it.
		_ = l.backend.recordPath(l.options.Path)
		_ = l.backend.journal.note(l.snapshot(), false)
	}
}

// syncState makes the log's end and whole cursor durable in the journal, even if appends are not synced.
func (l *log) syncState() error {
	return l.backend.journal.awaitRoom(&request{class: moving, changes: []*change{l.snapshot()}, alwaysSync: true})
}

// mentionsAPath reports whether the file has something of a log on a path.
func (f *journalFile) mentionsAPath() bool {
	for l := range f.logs {
		if l.options.Path != "" {
			return true
		}
	}
	return false
}

// logsOn returns the logs of a volume that are open or that the journal knows.
func (b *Backend) logsOn(v *volume) (logs []*log) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.logs {
		if l.volume == v {
			logs = append(logs, l)
		}
	}
	return logs
}

// agreesLocked reports whether a folder adds nothing to the cursor and the end that an open log's reader has seen.
func (l *log) agreesLocked(f *folder) bool {
	if f.saved == nil {
		return len(f.segments) == 0
	}
	for range f.saved.cursor.Since(l.cursor) {
		return false
	}
	return l.cursorFile.sound && !f.cutOff && f.saved.id == l.id && f.saved.modeVersion <= l.modeVersion &&
		max(f.saved.end.Items, f.copied.Items) <= l.end.Items
}

// retry is another try at what has failed for a log on a path.
func (l *log) retry() ([]entry, error) {
	if l.isMissing() {
		return nil, l.volume.run(l.volume.readers, l.load)
	}
	return l.copyOut(nil)
}
