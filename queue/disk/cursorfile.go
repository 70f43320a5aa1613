package disk

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// A cursor file is overwritten in place, which needs no free space. There are
// two, and writes go to the one that was not synced last, so a torn write
// always leaves the other. The sound one with the higher generation counts.
// The journal may settle more on top of it.
//
//	 0  magic    3  format version   4  length, up to the CRC32C that follows the cursor
//	 8  generation   16  the log's end, in items and bytes
//	32  the log's id   40  the mode's version   48  the cursor
//
// In format 1 the cursor is at 32, and the id and the mode's version are 0.
const (
	cursorAtInFormat1 = 32
	cursorAt          = 48
)

var (
	cursorFiles = [2]string{"cursor.a", "cursor.b"}
	cursorMagic = []byte{0xb7, 'h', 'c'}
)

// cursorFile is a log's pair of cursor files.
type cursorFile struct {
	files      durable.Files
	dir        string
	generation uint64
	slot       int  // the file to write next
	inFormat1  bool // the newer file was, when it was read
	sound      bool // both files are
	synced     bool // the other file is known to be, and so are the names of both
}

// read returns what the newer sound file holds, or nil if there is none.
func (c *cursorFile) read() (newest *section, err error) {
	c.sound, c.generation = true, 0
	for slot, name := range cursorFiles {
		path := filepath.Join(c.dir, name)
		data, err := os.ReadFile(path)
		if !isGone(err) {
			return nil, err
		}
		data = soundCursor(data)
		if data != nil && data[3] > formatVersion {
			return nil, errNewer(path, int(data[3]))
		}
		saved := parseCursor(data)
		if saved == nil {
			c.sound = false
		} else if generation := le.Uint64(data[8:]); generation > c.generation {
			newest, c.generation, c.slot = saved, generation, 1-slot
			c.inFormat1 = data[3] == 1
		}
	}
	return newest, nil
}

// soundCursor returns the bytes that a file's checksum covers, or nil.
func soundCursor(data []byte) []byte {
	if len(data) < cursorAtInFormat1 || !bytes.HasPrefix(data, cursorMagic) {
		return nil
	}
	n := int64(le.Uint32(data[4:]))
	if n < cursorAtInFormat1 || n+4 > int64(len(data)) || checksum(data[:n]) != le.Uint32(data[n:]) {
		return nil
	}
	return data[:n]
}

// parseCursor reads what soundCursor returned. It returns nil if that is no cursor.
func parseCursor(data []byte) *section {
	if data == nil {
		return nil
	}
	saved := &section{cursor: new(queue.Cursor), end: readMark(data[16:])}
	rest := data[cursorAtInFormat1:]
	if data[3] > 1 {
		if len(data) < cursorAt {
			return nil
		}
		saved.id, saved.modeVersion, rest = le.Uint64(data[32:]), le.Uint64(data[40:]), data[cursorAt:]
	}
	if saved.cursor.UnmarshalBinary(rest) != nil {
		return nil
	}
	return saved
}

// write stores a cursor durably. It makes the folder and both files if need be.
func (c *cursorFile) write(s *section) error {
	err := c.prepare()
	if err == nil {
		err = c.overwrite(s)
	}
	if err == nil && !c.sound {
		err = c.overwrite(s)
	}
	if err == nil && !c.synced {
		err = c.syncNames()
	}
	if errors.Is(err, fs.ErrNotExist) { // Someone has deleted the folder.
		c.sound, c.synced, c.generation = false, false, 0
	} else if err == nil {
		c.sound, c.synced = true, true
	}
	return err
}

// prepare makes sure that the file which is not written next will survive.
func (c *cursorFile) prepare() error {
	switch {
	case c.synced:
		return nil
	case c.generation == 0:
		return c.files.MkdirAll(c.dir)
	}
	// A killed process may have left the newer file unsynced.
	if err := c.files.Sync(filepath.Join(c.dir, cursorFiles[1-c.slot])); !isGone(err) {
		return err
	}
	return nil
}

// syncNames syncs the folder and the two above, which reach the parent of a side log. A folder
// that exists may have been made by a call that then failed, or by a process that was killed.
func (c *cursorFile) syncNames() error {
	dir := c.dir
	for i := range 3 {
		// The last may lie above a queue's path, and need not be ours to read.
		if err := c.files.Sync(dir); err != nil && (i < 2 || !errors.Is(err, fs.ErrPermission)) {
			return err
		}
		dir = filepath.Dir(dir)
	}
	return nil
}

func (c *cursorFile) overwrite(s *section) error {
	data := append(slices.Clone(cursorMagic), formatVersion, 0, 0, 0, 0)
	data = le.AppendUint64(data, c.generation+1)
	data = appendMark(data, s.end)
	data = le.AppendUint64(data, s.id)
	data = le.AppendUint64(data, s.modeVersion)
	data, _ = s.cursor.AppendBinary(data) // It never fails.
	le.PutUint32(data[4:], uint32(len(data)))
	data = le.AppendUint32(data, checksum(data))
	if err := c.files.Overwrite(filepath.Join(c.dir, cursorFiles[c.slot]), data); err != nil {
		return err
	}
	c.generation++
	c.slot = 1 - c.slot
	return nil
}

// writeCursorFile makes the whole cursor durable in the log's folder, and returns the
// entries that it does not settle. So it explains every gap between them.
func (l *log) writeCursorFile() ([]entry, error) {
	if err := l.load(); err != nil {
		return nil, err
	}
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	l.mu.Lock()
	state, entries := l.changeLocked(l.cursor.Clone()), slices.Clone(l.entries)
	l.mu.Unlock()
	if state.removed {
		return nil, errClosed
	}
	// Even a folder that exists may be on a path that was forgotten, by a stop while its disk was not mounted.
	if err := l.backend.recordPath(l.options.Path); err != nil {
		return nil, err
	}
	if err := l.cursorFile.write(&state.section); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hasFolder = true
	return entries, nil
}
