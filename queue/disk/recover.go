package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// openLog reads the cursor and the tail of a log, and nothing of its backlog.
func openLog(b *Backend, o queue.LogOptions, dir string) (*log, error) {
	l := &log{backend: b, name: o.Name, ownPath: o.Path, dir: dir, cursor: cursorFile{dir: dir}, wake: make(chan struct{}, 1), nextIndex: 1}
	if err := l.recover(); err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", dir, err)
	}
	return l, nil
}

func (l *log) recover() error {
	if err := l.cursor.load(); err != nil {
		return err
	}
	if err := l.list(); err != nil {
		return err
	}
	var unread bool
	for i := len(l.segments) - 1; i >= 0 && l.end.Items == 0; i-- {
		damaged, err := l.repairTail(&l.segments[i])
		if err != nil {
			return err
		}
		unread = unread || damaged
	}
	// Numbers never go back. If the log is shorter than the cursor knows it
	// was, new items follow a gap: they are not taken for settled, and a reader
	// counts what is missing.
	sound := l.end.Items
	for _, known := range []queue.Mark{l.cursor.end, l.cursor.End()} {
		if known.Items >= l.end.Items {
			l.end = known
		}
	}
	// Damaged bytes that leave no such gap count as one item, unless the cursor says that they were settled.
	if unread && (sound == l.end.Items || sound == 0 && l.cursor.Covers(0, l.end.Items)) {
		l.end.Items++
	}
	if !l.cursor.made && (l.cursor.generation > 0 || len(l.segments) > 0) {
		// The cursor that was lost may have let segments go, and those are not damage.
		first, err := l.firstLocked(0)
		if err != nil {
			return err
		}
		if !unread {
			l.cursor.Settle(queue.Span{To: first})
		}
		l.logger().Warn("repaired a missing or torn cursor; items that were already delivered may be sent again", "folder", l.dir)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tidyLocked(l.cursor.Cursor)
	return nil
}

func (l *log) list() error {
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.segments = slices.Grow(l.segments, len(entries))
	for _, e := range entries {
		index := segmentIndex(e.Name())
		if index == 0 {
			continue
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		l.segments = append(l.segments, segment{index: index, size: info.Size()})
		l.size.Add(info.Size())
		l.nextIndex = index + uint64(info.Size()) + 1 // Past every entry that it could hold.
	}
	return nil
}

// repairTail cuts a segment back to its last whole block, sets the log's end
// from that, and reports whether what it cut was damage, not a torn write.
func (l *log) repairTail(seg *segment) (damaged bool, err error) {
	r, err := openReader(l.path(seg.index), seg.size)
	if err != nil {
		return false, err
	}
	defer r.close()
	var whole int64
	torn := false
	for !torn {
		f, err := r.next(whole)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return false, err
		}
		if torn, err = l.isTorn(r, f); err != nil {
			return false, err
		}
		if !torn {
			whole, l.end = f.stop(), f.end()
		} else if f.start > whole { // Damage before the torn block is left for a reader to count.
			whole, l.end = f.start, f.at
		}
	}
	if whole < seg.size {
		// A write that was torn within its header leaves nothing, or zeros, after that.
		zeros, err := r.zeros(whole + binary.MaxVarintLen32 + headerSize)
		if err != nil {
			return false, err
		}
		if damaged = !torn && !zeros; damaged {
			l.keepAside(r, whole, seg.size)
		}
		if err := os.Truncate(r.file.Name(), whole); err != nil {
			return false, err
		}
		l.logger().Warn("repaired the end of a log after a crash", "segment", r.file.Name(), "cut_bytes", seg.size-whole)
		l.size.Add(whole - seg.size)
		seg.size = whole
	}
	// A killed process leaves writes that were never synced, and they are about to be delivered.
	return damaged, errors.Join(r.file.Sync(), durable.Sync(l.dir))
}

// isTorn reports whether a block's write never finished. A power cut can leave
// the file at its new length, with zeros from some sector on.
func (l *log) isTorn(r *reader, f frame) (bool, error) {
	const sector, telltale = 512, 16
	if f.stop() > r.size {
		return true, nil
	}
	if f.end().Items <= l.cursor.end.Items { // It was synced once, so this would be damage.
		return false, nil
	}
	if zeros, err := r.zeros(max((f.stop()-1)/sector*sector, f.stop()-telltale)); !zeros || err != nil {
		return false, err
	}
	payload, err := r.payload(f)
	return payload == nil, err
}
