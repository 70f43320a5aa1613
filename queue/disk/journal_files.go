package disk

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
)

// spareFiles free files are kept from publishers. On a disk that has no byte left, cursors and dead
// letters go to them in turn: while one is written, a checkpoint compacts the other into it.
const spareFiles = 2

// diskFile is one of the journal's files, in use or free.
type diskFile struct {
	path    string
	file    vfs.File
	size    int64 // all of which has disk space
	written int64 // the bytes before this have been written, so that a sync of them changes no metadata
	blank   bool  // it holds no item's bytes
}

// journalFile is one use of a file. While it is the head, its fields are guarded
// by journal.writeMu. Once it is full they belong to the checkpointer.
type journalFile struct {
	*diskFile
	fileHeader
	offset   int64  // of the next frame
	synced   uint32 // groups
	entries  int
	failed   bool // a write or a sync of it has failed, so it is not used again
	unlinked bool
	// logs has each log that a frame mentions, with whether that log can do without this file.
	logs map[*log]bool
	// pinned says that a checkpoint could not empty it. It is guarded by journal.mu.
	pinned bool

	needed  atomic.Int64 // the bytes of the entries that refer to it
	retired atomic.Bool
}

type fileSet map[*journalFile]bool

// class says how much of the journal's last room a request may use.
type class int

const (
	publishing    class = iota // It leaves the head's reserve and the spare files.
	moving                     // It leaves half of the reserve: dead letters, deferrals, cursors.
	checkpointing              // It may use all, since it is what frees a file.
)

// reserve is the room that a request of a class must leave in the head.
func (j *journal) reserve(c class) int64 {
	whole := max(j.fileSize/8, 4*pageSize)
	return [...]int64{publishing: whole, moving: whole / 2, checkpointing: 0}[c]
}

func (j *journal) spareSize() int64 { return firstFrameAt + max(j.fileSize/2, 2*j.reserve(publishing)) }

// grow makes the file at least so long, or else leaves it as it was.
func (f *diskFile) grow(size int64) error {
	size = roundUp(size, pageSize)
	if size <= f.size {
		return nil
	}
	if err := f.file.Zero(f.size, size-f.size); err != nil {
		_ = f.file.Truncate(f.size) // If this fails too, the file is merely longer than is known.
		return err
	}
	f.size = size
	return nil
}

// growHead gives the head room for so many more bytes. It grows in steps, if the disk has room for that.
func (j *journal) growHead(bytes int64) error {
	need := j.head.offset + bytes
	if need <= j.head.size || j.head.grow(need+j.reserve(publishing)) == nil {
		return nil
	}
	return j.head.grow(need)
}

func (j *journal) headIsFull() bool {
	return j.head.offset >= j.fileSize || j.head.entries >= maxFileEntries
}

// makeRoom readies the head for a frame. The caller is the writer, and holds writeMu.
func (j *journal) makeRoom(frame int64, c class) error {
	if err := j.cutFailedGroup(); err != nil {
		return err
	}
	if c == publishing {
		if err := j.makeSpares(); err != nil {
			return err
		}
	}
	need := frame + pageSize + j.reserve(c)
	// A checkpoint does not close a full head, or each one could call for the next.
	if j.head != nil && (c == checkpointing || !j.headIsFull()) && j.growHead(need) == nil {
		return nil
	}
	err := j.startFile(need, c)
	if err != nil && j.head != nil && c != publishing && j.growHead(need) == nil { // A full head is better than none.
		return nil
	}
	return err
}

func (j *journal) makeSpares() error {
	for j.freeFiles() < spareFiles {
		f, err := j.createFile(j.spareSize())
		if err != nil {
			return err
		}
		j.addFree(f)
	}
	return nil
}

func (j *journal) freeFiles() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.free)
}

// addFree keeps the free files sorted by size.
func (j *journal) addFree(f *diskFile) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.free = append(j.free, f)
	slices.SortStableFunc(j.free, func(a, b *diskFile) int { return cmp.Compare(a.size, b.size) })
}

// takeFree returns the largest free file if more than so many are free, or nil.
func (j *journal) takeFree(keep int) *diskFile {
	j.mu.Lock()
	defer j.mu.Unlock()
	n := len(j.free)
	if n <= keep {
		return nil
	}
	f := j.free[n-1]
	j.free = j.free[:n-1]
	return f
}

// createFile makes a file under the first name that is not taken.
func (j *journal) createFile(size int64) (*diskFile, error) {
	files := j.backend.files
	if err := files.MkdirAll(j.dir); err != nil {
		return nil, err
	}
	for n := 1; ; n++ {
		f := &diskFile{path: filepath.Join(j.dir, fmt.Sprint(n, journalSuffix)), blank: true}
		var err error
		f.file, err = files.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		err = f.grow(size)
		if err == nil {
			err = errors.Join(files.Sync(j.dir), files.Sync(j.backend.opts.Dir))
		}
		if err != nil {
			j.discard(f)
			return nil, err
		}
		return f, nil
	}
}

const journalSuffix = ".journal"

// discard deletes a file that holds no frame that counts. One that cannot be deleted is found again at the next start.
func (j *journal) discard(f *diskFile) {
	_ = f.file.Close()
	_ = j.backend.files.Remove(f.path)
}

// obtainFile returns a file of at least a size: a free one, a new one, or for those who may use it a spare.
func (j *journal) obtainFile(size int64, c class) (*diskFile, error) {
	f := j.takeFree(spareFiles)
	if f == nil {
		created, err := j.createFile(size)
		if err == nil || c == publishing {
			return created, err
		}
		f = j.takeFree(0)
		if f == nil {
			return nil, err
		}
	}
	if err := f.grow(size); err != nil {
		j.addFree(f)
		return nil, err
	}
	return f, nil
}

// startFile makes another file the head, with room for so many bytes. The caller is the writer, and holds writeMu.
func (j *journal) startFile(room int64, c class) error {
	f, err := j.obtainFile(firstFrameAt+room, c)
	if err != nil {
		return err
	}
	j.closeHead()
	j.sequence++
	next := &journalFile{diskFile: f, offset: firstFrameAt, logs: map[*log]bool{}}
	next.version, next.sequence = formatVersion, j.sequence
	_, _ = rand.Read(next.salt[:]) // It never fails.
	// The first frame's sync covers the header too. Until then the file holds nothing that was acknowledged.
	if _, err := f.file.WriteAt(next.pages(), 0); err != nil {
		j.discard(f)
		return err
	}
	f.blank = false
	j.head = next
	return nil
}

// closeHead ends the head with a note that vouches for its last group, syncs it and passes it to the checkpointer.
func (j *journal) closeHead() {
	f := j.head
	if f == nil {
		return
	}
	if last := new(frame).encode(); f.offset+last.size() <= f.size {
		_ = j.writeFrame(last) // Without it, damage to that group is taken for a torn write.
	}
	needsSync := j.unsynced
	if j.backend.opts.NoSync {
		// A power cut could keep a later file and lose this one's end. A log on a path would then count as missing.
		needsSync = f.mentionsAPath()
	}
	if needsSync && f.file.Sync() != nil {
		f.failed = true
		j.epoch.Add(1)
	}
	j.leaveHead()
}

func (j *journal) leaveHead() {
	j.mu.Lock()
	j.full = append(j.full, j.head)
	j.mu.Unlock()
	j.head, j.unsynced = nil, false
	signal(j.checkpointerWake)
}

// abandonHead gives up the head after a failed write or sync of the group at an offset. The
// kernel may have dropped the dirty pages, so a later sync of the same file would prove nothing.
func (j *journal) abandonHead(groupAt int64) {
	j.head.failed, j.head.offset = true, groupAt
	j.uncut = j.head
	j.epoch.Add(1)
	_ = j.cutFailedGroup() // The next write tries again, and reports it.
	j.leaveHead()
}

// cutFailedGroup durably removes a group that failed. Nothing may be appended until it is gone:
// its places in the logs are given out again, and a replay must never find both.
func (j *journal) cutFailedGroup() error {
	f := j.uncut
	if f == nil {
		return nil
	}
	if err := errors.Join(f.file.Truncate(f.offset), f.file.Sync()); err != nil {
		return err
	}
	j.uncut = nil
	return nil
}

// retire durably ends the use of a full file that no log needs, and frees or deletes it.
func (j *journal) retire(f *journalFile) error {
	f.retired.Store(true)
	reusable := !f.failed && f.size <= 2*j.fileSize
	if reusable {
		_, err := f.file.WriteAt(make([]byte, firstFrameAt), 0)
		reusable = err == nil && f.file.Sync() == nil
	}
	if !reusable {
		f.failed = true
		if !f.unlinked { // After that, the name may be a new file's.
			if err := j.backend.files.Remove(f.path); !isGone(err) {
				return err
			}
			f.unlinked = true
		}
		if err := j.backend.files.Sync(j.dir); err != nil {
			return err
		}
		_ = f.file.Close() // Nothing in it is needed.
	}
	j.mu.Lock()
	j.full = slices.DeleteFunc(j.full, func(other *journalFile) bool { return other == f })
	j.mu.Unlock()
	if reusable {
		j.addFree(f.diskFile)
	}
	return nil
}

// dropSurplus deletes the free files that are not needed as spares.
func (j *journal) dropSurplus() {
	for f := j.takeFree(spareFiles); f != nil; f = j.takeFree(spareFiles) {
		j.discard(f)
	}
}

// eraseSpares clears the bytes of delivered and removed items out of the free files.
func (j *journal) eraseSpares() {
	j.dropSurplus()
	j.writeMu.Lock() // The writer must not miss them meanwhile.
	defer j.writeMu.Unlock()
	var spares []*diskFile
	for f := j.takeFree(0); f != nil; f = j.takeFree(0) {
		spares = append(spares, f)
	}
	for _, f := range spares {
		if !f.blank && f.erase(j.spareSize()) != nil {
			j.discard(f)
			continue
		}
		j.addFree(f)
	}
}

// erase zeroes a free file, and brings it to a size if there is room.
func (f *diskFile) erase(size int64) error {
	f.size = min(f.size, roundUp(size, pageSize))
	if err := f.file.Truncate(f.size); err != nil {
		return err
	}
	if f.size > 0 {
		if err := f.file.Zero(0, f.size); err != nil {
			return err
		}
	}
	f.written, f.blank = 0, true
	_ = f.grow(size) // A small spare is better than none.
	return f.file.Sync()
}
