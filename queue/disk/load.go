package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/bulkhub/bulkhub/queue"
)

// folder is what a log's folder holds.
type folder struct {
	saved    *section // from the cursor file; nil if neither is sound
	segments []*segment
	first    queue.Mark // where the segments start, if the cursor was repaired
	copied   queue.Mark // where their sound blocks end
	cutOff   bool       // damaged bytes were cut from the end
}

// load joins the log's folder to what the journal says of it, once. It reads the
// cursor and the last segment, and nothing of the backlog.
func (l *log) load() error {
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	if l.loaded {
		l.setMissing(nil)
		return nil
	}
	if l.snapshot().removed { // The folder may be its successor's, whose id it must not take.
		return errClosed
	}
	err := l.claimFolder()
	if err == nil {
		err = l.joinFolder()
	}
	l.loaded = err == nil
	if err == nil || isMissing(err) || l.isMissing() {
		l.setMissing(err)
	}
	return err
}

// claimFolder makes sure that the log's folder is the right one, and that no other daemon uses it.
func (l *log) claimFolder() error {
	if err := l.checkMounted(); err != nil {
		return err
	}
	locked, err := l.backend.lockParent(l.options)
	if err == nil && l.options.Path != "" {
		l.volume.folder.Store(&locked)
	}
	return err
}

func (l *log) joinFolder() error {
	f, err := l.readFolder()
	// If the disk has left since the folder was claimed, what was read is the bare mount point.
	if unmounted := l.checkMounted(); isMissing(unmounted) {
		return unmounted
	}
	if err == nil {
		err = l.join(f)
	}
	if err == nil {
		err = l.leaveRemovedID()
	}
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", l.dir, err)
	}
	return nil
}

func (l *log) readFolder() (*folder, error) {
	f := new(folder)
	files, err := os.ReadDir(l.dir)
	if len(files) == 0 && isGone(err) {
		return f, nil
	}
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if file.Name() == stagingFolder { // A crash has left it. If this fails, the next copy tries again.
			_ = os.RemoveAll(filepath.Join(l.dir, stagingFolder))
		}
		if index := segmentIndex(file.Name()); index != 0 {
			info, err := file.Info()
			if err != nil {
				return nil, err
			}
			f.segments = append(f.segments, &segment{index: index, size: info.Size()})
			l.nextIndex = index + 1
		}
	}
	f.saved, err = l.cursorFile.read()
	if err != nil || len(f.segments) == 0 {
		return f, err
	}
	return f, l.readSegments(f)
}

func (l *log) readSegments(f *folder) (err error) {
	for i := len(f.segments) - 1; i >= 0 && f.copied.Items == 0; i-- {
		if err := l.readTail(f, f.segments[i]); err != nil {
			return err
		}
	}
	if !l.cursorFile.sound {
		f.first, err = segmentList{l, f.segments, f.copied}.start(0)
		if err != nil {
			return err
		}
	}
	// A killed process may have left a segment's name unsynced, and the journal is about to rely on it.
	return l.backend.files.Sync(l.dir)
}

// readTail finds where a segment ends. One that has a summary was whole before it got its name.
func (l *log) readTail(f *folder, seg *segment) error {
	info, err := l.describe(seg)
	if err != nil {
		return err
	}
	if info.hasSummary {
		f.copied = info.To
		return nil
	}
	defer seg.info.Store(nil) // Its first block may be cut off.
	return l.repairTail(f, seg)
}

// join adds a folder to the state that the journal's replay has left in the log.
func (l *log) join(f *folder) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opened && !l.agreesLocked(f) {
		return errChanged
	}
	if err := l.identifyLocked(f.saved); err != nil {
		return err
	}
	if f.saved != nil {
		l.mergeLocked(f.saved)
	}
	l.hasFolder = f.saved != nil || len(f.segments) > 0
	l.stored = l.stored || l.hasFolder
	for _, seg := range l.segments { // An earlier try may have failed after this step.
		l.uncountLocked(seg)
	}
	l.segments, l.copied = f.segments, f.copied
	l.dropEntriesLocked(0, l.copied.Items)
	for _, seg := range f.segments {
		l.size.Add(seg.size)
	}

	// Numbers never go back. If the log is shorter than it is known to have been, new
	// items follow a gap: they are not taken for settled, and a reader counts what is missing.
	l.extendLocked(l.copied)
	// Damaged bytes that leave no such gap count as one item, unless the cursor says that they were settled.
	if f.cutOff && (l.copied.Items == l.end.Items || l.copied.Items == 0 && l.cursor.Covers(0, l.end.Items)) {
		l.end.Items++
	}
	if l.hasFolder && !l.cursorFile.sound {
		l.repairCursorLocked(f)
	}
	return nil
}

// identifyLocked gives the log its folder's id, unless the journal holds items for another log of its name.
func (l *log) identifyLocked(saved *section) error {
	switch {
	case saved == nil || saved.id == l.id:
	case len(l.entries) > 0:
		return errors.New("the journal holds events for another log of this name, so the folder was " +
			"replaced or mounted after a crash; move it away, let the queue drain, stop hubd and put it back")
	default:
		l.id, l.cursor, l.modeVersion, l.end = saved.id, new(queue.Cursor), 0, queue.Mark{}
	}
	return nil
}

// newLogID never returns 0, which the logs of format 1 have.
func newLogID() uint64 { return rand.Uint64() | 1 }

// leaveRemovedID gives a new id to a folder that was put back after its log was removed.
// Under the old one, a replay would take its new events for those of the removed log.
func (l *log) leaveRemovedID() error {
	state := l.snapshot()
	if _, removed := l.backend.removed.Load(logIdentity{l.options, state.id}); !removed || state.removed {
		return nil
	}
	state.id = newLogID()
	for range cursorFiles { // Both files get it, so that the loss of one does not bring the old id back.
		if err := l.cursorFile.write(&state.section); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.id = state.id
	return nil
}

// mergeLocked adds a stored cursor, mode and end to the log's. The order of the calls does not matter.
func (l *log) mergeLocked(s *section) {
	mode := l.cursor.Mode
	if s.modeVersion >= l.modeVersion {
		mode, l.modeVersion = s.cursor.Mode, s.modeVersion
	}
	if l.cursor.Settled().Items == 0 && len(l.entries) == 0 {
		l.cursor = s.cursor.Clone()
	} else {
		l.settleLocked(s.cursor)
	}
	l.cursor.Mode = mode
	l.extendLocked(s.end)
	l.extendLocked(l.cursor.End())
}

func (l *log) extendLocked(known queue.Mark) {
	if known.Items > l.end.Items {
		l.end = known
	}
}

// repairCursorLocked settles all before the first item that is stored. The cursor
// that was lost may have let those go, and then they are not damage.
func (l *log) repairCursorLocked(f *folder) {
	first := l.end
	if f.copied.Items > 0 {
		first = f.first
	} else if len(l.entries) > 0 {
		first = l.entries[0].at
	}
	if !f.cutOff {
		l.cursor.Settle(queue.Span{To: first})
		l.savedEpoch = 0
	}
	l.logger().Warn("repaired a missing or torn cursor; items that were already delivered may be sent again",
		"folder", l.dir)
}

// repairTail cuts a segment back to its last whole block. Format 1 appended to segments, so a crash could tear one.
func (l *log) repairTail(f *folder, seg *segment) error {
	r, err := openSegment(l.segmentPath(seg.index), seg.size)
	if err != nil {
		return err
	}
	defer r.close()
	whole, torn, err := f.findWholeBlocks(r)
	if err != nil {
		return err
	}
	if whole == seg.size {
		// A killed process leaves writes that were never synced, and they are about to be delivered.
		return l.backend.files.Sync(r.path)
	}
	// A write that was torn within its header leaves nothing, or zeros, after that.
	zeros, err := r.zeros(whole + binary.MaxVarintLen32 + headerSize)
	if err != nil {
		return err
	}
	if !torn && !zeros {
		f.cutOff = true
		r.keepAside(l.backend.files, l.logger(), whole, seg.size)
	}
	if err := l.backend.files.Truncate(r.path, whole); err != nil {
		return err
	}
	l.logger().Warn("repaired the end of a log after a crash", "segment", r.path, "cut_bytes", seg.size-whole)
	seg.size = whole
	return nil
}

// findWholeBlocks returns the offset after a segment's last whole block, and whether
// a torn one follows. It moves f.copied to the end of that block.
func (f *folder) findWholeBlocks(r *segmentReader) (whole int64, torn bool, err error) {
	for {
		b, err := r.next(whole)
		if errors.Is(err, io.EOF) {
			return whole, false, nil
		}
		if err == nil {
			torn, err = f.isTorn(r, b)
		}
		if err != nil {
			return 0, false, err
		}
		if !torn {
			whole, f.copied = b.stop(), b.end()
			continue
		}
		if b.start > whole { // Damage before the torn block is left for a reader to count.
			whole, f.copied = b.start, b.at
		}
		return whole, true, nil
	}
}

// isTorn reports whether a block's write never finished. A power cut can leave
// the file at its new length, with zeros from some sector on.
func (f *folder) isTorn(r *segmentReader, b located) (bool, error) {
	const sector, leastZeros = 512, 16
	if b.stop() > r.size {
		return true, nil
	}
	if f.saved != nil && b.end().Items <= f.saved.end.Items { // It was synced once, so this would be damage.
		return false, nil
	}
	zeros, err := r.zeros(max((b.stop()-1)/sector*sector, b.stop()-leastZeros))
	if !zeros || err != nil {
		return false, err
	}
	payload, err := r.payload(b)
	return payload == nil, err
}
