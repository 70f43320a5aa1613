package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// A cursor file is overwritten in place, which needs no free space. There are
// two, and writes go to the one that was not synced last, so a torn write
// always leaves the other. The sound one with the higher generation counts.
//
//	0  magic    3  format version   4  length, up to the CRC32C that follows the cursor
//	8  generation   16  the log's end, in items and bytes   32  the cursor
const cursorHeaderSize = 32

var (
	cursorFiles = [2]string{"cursor.a", "cursor.b"}
	cursorMagic = []byte{0xb7, 'h', 'c'}
)

type cursorFile struct {
	*queue.Cursor
	dir        string
	generation uint64
	end        queue.Mark // of the log, at the last write
	slot       int        // the file to write next
	made       bool       // both files are sound
	dirty      bool       // the last write was not synced
}

// load leaves made unset unless both files are sound.
func (c *cursorFile) load() error {
	c.Cursor, c.made = new(queue.Cursor), true
	for slot, name := range cursorFiles {
		path := filepath.Join(c.dir, name)
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if data = soundCursor(data); data == nil {
			c.made = false
			continue
		}
		if data[3] > formatVersion {
			return fmt.Errorf("%s has format %d: %w", path, data[3], ErrNewerFormat)
		}
		var saved queue.Cursor
		if generation := le.Uint64(data[8:]); generation > c.generation && saved.UnmarshalBinary(data[cursorHeaderSize:]) == nil {
			// It may never have been synced, so the other file is still the one to spare.
			c.Cursor, c.generation, c.slot, c.dirty = &saved, generation, slot, true
			c.end = queue.Mark{Items: le.Uint64(data[16:]), Bytes: le.Uint64(data[24:])}
		}
	}
	if c.dirty && durable.Sync(filepath.Join(c.dir, cursorFiles[c.slot])) == nil {
		c.slot, c.dirty = 1-c.slot, false
	}
	return nil
}

// soundCursor returns the bytes that a file's checksum covers, or nil.
func soundCursor(data []byte) []byte {
	if len(data) < cursorHeaderSize || !bytes.HasPrefix(data, cursorMagic) {
		return nil
	}
	n := int64(le.Uint32(data[4:]))
	if n < cursorHeaderSize || n+4 > int64(len(data)) || checksum(data[:n]) != le.Uint32(data[n:]) {
		return nil
	}
	return data[:n]
}

// prepare makes the folder and both files, while there is room for them.
func (c *cursorFile) prepare(end queue.Mark) error {
	if c.made {
		return nil
	}
	if err := durable.MkdirAll(c.dir); err != nil {
		return err
	}
	for range cursorFiles {
		if err := c.overwrite(end, true); err != nil {
			return err
		}
	}
	err := durable.Sync(c.dir)
	c.made = err == nil
	return err
}

func (c *cursorFile) write(end queue.Mark, sync bool) error {
	c.dirty = true
	if err := c.prepare(end); err != nil {
		return err
	}
	return c.overwrite(end, sync)
}

func (c *cursorFile) overwrite(end queue.Mark, sync bool) error {
	c.generation, c.end, c.dirty = c.generation+1, end, true
	data := append(append(make([]byte, 0, 128), cursorMagic...), formatVersion, 0, 0, 0, 0)
	data = le.AppendUint64(le.AppendUint64(le.AppendUint64(data, c.generation), end.Items), end.Bytes)
	data, _ = c.AppendBinary(data) // It never fails.
	le.PutUint32(data[4:], uint32(len(data)))
	data = le.AppendUint32(data, checksum(data))

	f, err := os.OpenFile(filepath.Join(c.dir, cursorFiles[c.slot]), forWriting|os.O_CREATE, 0o600)
	if err != nil {
		c.made = c.made && !errors.Is(err, fs.ErrNotExist)
		return err
	}
	if _, err = f.Write(data); err == nil && sync {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil && sync {
		c.slot, c.dirty = 1-c.slot, false
	}
	return err
}

// syncCursor makes the last saved cursor durable.
func (l *log) syncCursor() error {
	l.cursorMu.Lock()
	defer l.cursorMu.Unlock()
	if !l.cursor.dirty {
		return nil
	}
	return l.cursor.write(l.End(), true)
}

// noteEnd records how far the log goes, so that the items of a last block or
// segment that is later damaged or deleted can be counted.
func (l *log) noteEnd() error {
	l.cursorMu.Lock()
	defer l.cursorMu.Unlock()
	if end := l.End(); end != l.cursor.end {
		return l.cursor.write(end, false)
	}
	return nil
}
