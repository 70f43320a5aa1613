package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/queue"
)

// recover opens the journal's files and rebuilds from them what is known of each log. It
// copies nothing, and reads only the tables and the last group of each file. It is safe to repeat.
func (j *journal) recover() error {
	if err := j.openFiles(); err != nil {
		return err
	}
	slices.SortFunc(j.full, func(a, b *journalFile) int { return cmp.Compare(a.sequence, b.sequence) })
	r := replay{journal: j, logs: map[logIdentity]*replayedLog{}}
	for _, f := range j.full {
		if err := r.replayFile(f); err != nil {
			return fmt.Errorf("cannot read the journal file %s: %w", f.path, err)
		}
	}
	r.install()
	j.backend.expectLogs()
	// Writing goes on in the last file, whose reserve may be all the room that there is.
	if n := len(j.full); n > 0 {
		j.head, j.sequence, j.full = j.full[n-1], j.full[n-1].sequence, j.full[:n-1]
	}
	return nil
}

func (j *journal) openFiles() error {
	names, err := os.ReadDir(j.dir)
	if len(names) == 0 && isGone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		if !strings.HasSuffix(name.Name(), journalSuffix) {
			continue
		}
		info, err := name.Info()
		if err != nil {
			return err
		}
		if err := j.openFile(filepath.Join(j.dir, name.Name()), info.Size()); err != nil {
			return err
		}
	}
	return errors.Join(j.backend.files.Sync(j.dir), j.backend.files.Sync(j.backend.opts.Dir))
}

// openFile adds a file to the full ones, or if it has no header to the free ones.
func (j *journal) openFile(path string, size int64) error {
	file, err := j.backend.files.OpenFile(path, os.O_RDWR)
	if err != nil {
		return err
	}
	f := &diskFile{path: path, file: file, size: size}
	header, inUse, err := f.readHeader()
	if inUse {
		j.full = append(j.full, &journalFile{diskFile: f, fileHeader: header, logs: map[*log]bool{}})
	} else {
		j.addFree(f)
	}
	if err != nil {
		return err
	}
	// A killed process leaves writes that were never synced, and they are about to be relied on.
	return file.Sync()
}

func (f *diskFile) readHeader() (h fileHeader, inUse bool, err error) {
	w := newWindow(f.file, f.path, min(f.size, firstFrameAt))
	defer w.release()
	for _, offset := range []int64{0, pageSize} {
		b, err := w.peek(offset, fileHeaderSize)
		if err != nil {
			return h, false, err
		}
		h, inUse = parseFileHeader(b)
		if inUse && h.version > formatVersion {
			return h, false, errNewer(f.path, int(h.version))
		}
		if inUse {
			break
		}
	}
	return h, inUse, nil
}

// logIdentity tells a log from the earlier ones of its name.
type logIdentity struct {
	options queue.LogOptions
	id      uint64
}

type replayedLog struct {
	*log
	found       []entry // in the order of the journal, perhaps twice
	lastMention int
}

// replay is the reading of the journal at a start. No other goroutine runs yet, so it takes no locks.
type replay struct {
	*journal
	logs     map[logIdentity]*replayedLog
	mentions int
}

// foundFrame is a frame whose header and table are sound.
type foundFrame struct {
	frameHeader
	table
	offset int64
}

func (f *foundFrame) stop() int64 { return f.offset + f.size() }

// nextFrame returns the first frame at or after an offset whose header and table are sound, or io.EOF.
func nextFrame(w *window, file *journalFile, offset int64) (*foundFrame, error) {
	for ; ; offset++ {
		at, b, err := w.find(offset, file.salt[:], frameHeaderSize)
		if err != nil {
			return nil, err
		}
		offset = at
		h, sound := parseFrameHeader(b, offset)
		if !sound {
			continue
		}
		data, err := w.verified(offset+frameHeaderSize, h.tableSize, h.tableSum)
		if err != nil {
			return nil, err
		}
		if t, err := parseTable(data, file, offset+frameHeaderSize+h.tableSize, h.payloadSize); err == nil {
			return &foundFrame{h, t, offset}, nil
		}
	}
}

// replayFile applies a file's frames, and sets where the next would go.
//
// A group counts once a later frame says that it was synced. What is wrong in it after that is
// damage, and costs only the blocks that it hit. A last group that nothing vouches for may be torn,
// and then nobody was answered for it: it counts only if all of it is sound.
func (r *replay) replayFile(f *journalFile) error {
	w := newWindow(f.file, f.path, f.size)
	defer w.release()
	var last *foundFrame // the group that nothing has vouched for yet
	offset, groupsEnd := int64(firstFrameAt), int64(firstFrameAt)
	for {
		next, err := nextFrame(&w, f, offset)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if last != nil && next.synced > last.synced {
			r.applyGroup(f, last)
			groupsEnd, last = last.stop(), nil
		}
		if next.synced > f.synced { // Groups are missing. The readers of their logs count the gaps.
			w.keepAside(r.backend.files, r.backend.opts.Logger, groupsEnd, next.offset)
			f.synced = next.synced
			r.backend.journalLostGroups = true
		}
		if len(next.blocks) > 0 {
			last = next
		} else {
			r.apply(f, next)
		}
		offset = next.stop()
	}
	f.offset = roundUp(offset, pageSize)
	if last == nil {
		return nil
	}
	return r.replayLastGroup(f, &w, last)
}

func (r *replay) replayLastGroup(f *journalFile, w *window, last *foundFrame) error {
	for _, b := range last.blocks {
		payload, err := w.verified(b.offset, b.length, b.sum)
		if err != nil {
			return err
		}
		if payload != nil {
			continue
		}
		r.backend.opts.Logger.Warn("repaired the end of the journal after a crash", "file", f.path, "cut_bytes", last.size())
		if roundUp(last.stop(), pageSize) == f.offset { // No note follows it.
			f.offset = roundUp(last.offset, pageSize)
		}
		// Its header is erased, or the next frames would vouch for it.
		if _, err := f.file.WriteAt(zeroPage[:frameHeaderSize], last.offset); err != nil {
			return err
		}
		return f.file.Sync()
	}
	r.applyGroup(f, last)
	return nil
}

func (r *replay) applyGroup(f *journalFile, group *foundFrame) {
	r.apply(f, group)
	f.synced = group.synced + 1
	r.changed = true
	r.stale.Store(true)
}

func (r *replay) apply(f *journalFile, frame *foundFrame) {
	for i := range frame.sections {
		s := &frame.sections[i]
		identity := logIdentity{s.options, s.id}
		l := r.logs[identity]
		if l == nil {
			l = &replayedLog{log: r.backend.newLogLocked(s.options)}
			l.id, l.stored = s.id, true
			r.logs[identity] = l
		}
		if s.cursor != nil {
			l.mergeLocked(s)
		}
		l.extendLocked(s.end)
		l.removed = l.removed || s.removed
		l.found = append(l.found, s.entries...)
		r.mentions++
		l.lastMention = r.mentions
		f.logs[l.log] = false
		f.entries += len(s.entries)
	}
}

// install gives the Backend the logs that were not removed. Of two with one name, the older was.
func (r *replay) install() {
	newest := map[queue.LogOptions]*replayedLog{}
	for _, l := range r.logs {
		other := newest[l.options]
		switch {
		case l.removed:
		case other == nil:
			newest[l.options] = l
		case other.lastMention < l.lastMention:
			other.removed, newest[l.options] = true, l
		default:
			l.removed = true
		}
	}
	for identity, l := range r.logs {
		if l.removed {
			r.backend.removed.Store(identity, l.log)
		}
	}
	for options, l := range newest {
		l.keepUnsettled()
		r.backend.logs[options] = l.log
	}
}

// keepUnsettled makes the log's entries of those that were found. Of a block that was carried, the later copy counts.
func (l *replayedLog) keepUnsettled() {
	found := slices.DeleteFunc(l.found, func(e entry) bool { return l.cursor.Covers(e.at.Items, e.end().Items) })
	slices.SortStableFunc(found, func(a, b entry) int { return cmp.Compare(a.at.Items, b.at.Items) })
	for i, e := range found {
		if i+1 < len(found) && found[i+1].at.Items < e.end().Items {
			continue
		}
		l.entries = append(l.entries, e)
		l.charge(e.storedSize())
		e.file.needed.Add(e.storedSize())
	}
}
