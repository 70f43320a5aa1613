package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// pathKey starts the store's keys for the parent folders that queues have used,
// by which a queue that has left the configuration is still found, and a folder that is gone is known to be missing.
const pathKey = "path/"

// recordPath makes Logs look in a path from now on. It always looks in the data folder.
func (b *Backend) recordPath(path string) error {
	if path == "" {
		return nil
	}
	return queue.Put(b, pathKey+path, []byte{1})
}

// QueueFolder is the parent folder of the queues that set no path.
func QueueFolder(dataDir string) string { return filepath.Join(dataDir, "queues") }

func (b *Backend) parent(o queue.LogOptions) string {
	switch {
	case o.Path != "":
		return o.Path
	case strings.HasPrefix(o.Name, "."):
		return filepath.Join(b.opts.Dir, "logs")
	}
	return QueueFolder(b.opts.Dir)
}

func (b *Backend) folderOf(o queue.LogOptions) string {
	return filepath.Join(b.parent(o), strings.TrimPrefix(o.Name, "."))
}

// CheckJlog returns an error if a folder holds a log of Halon's. It writes nothing.
func CheckJlog(dir string) error {
	if info, err := os.Stat(filepath.Join(dir, "metastore")); err == nil && info.Mode().IsRegular() {
		return fmt.Errorf("%s holds a jlog, which Bulkhub cannot read: "+
			"drain it first with Halon and remove it, or choose another path", dir)
	}
	return nil
}

// CheckFolder returns why logs cannot be kept in a folder, if it exists.
func CheckFolder(dir string) error {
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot write to the folder %s: %w; give it to the user that runs hubd, or choose another",
			dir, err)
	}
	return CheckJlog(dir)
}

// lockParent checks that a log can be kept in its folder. It then locks the parent folder, and returns that.
func (b *Backend) lockParent(o queue.LogOptions) (fs.FileInfo, error) {
	parent := b.parent(o)
	if err := errors.Join(CheckFolder(parent), CheckFolder(b.folderOf(o))); err != nil {
		return nil, err
	}
	return b.locks.claim(b.files, parent)
}

// folderLocks is the folders that are locked against other daemons. One lock covers all the
// logs in a parent folder, since a lock for each would keep a descriptor open for each idle queue.
type folderLocks struct {
	folders sync.Map // of *folderLock, by path
}

type folderLock struct {
	mu   sync.Mutex
	file *os.File // nil until the folder is locked
}

// claim makes a folder and locks it until release. It returns the folder that is locked.
func (f *folderLocks) claim(files durable.Files, dir string) (fs.FileInfo, error) {
	value, _ := f.folders.LoadOrStore(dir, new(folderLock))
	lock := value.(*folderLock)
	lock.mu.Lock()
	defer lock.mu.Unlock()
	if lock.file == nil {
		file, err := lockFolder(files, dir)
		if err != nil {
			return nil, err
		}
		lock.file = file
	}
	return lock.file.Stat()
}

func lockFolder(files durable.Files, dir string) (*os.File, error) {
	if err := files.MkdirAll(dir); err != nil {
		return nil, fmt.Errorf("cannot make the folder %s: %w", dir, err)
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return file, nil
	}
	_ = file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%s is in use by another hubd, or by this one under another name; "+
			"stop it, or give each its own folder", dir)
	}
	return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
}

func (f *folderLocks) holds(dir string) bool {
	value, ok := f.folders.Load(dir)
	if !ok {
		return false
	}
	lock := value.(*folderLock)
	lock.mu.Lock()
	defer lock.mu.Unlock()
	return lock.file != nil
}

func (f *folderLocks) releaseAll() {
	for dir := range f.folders.Range {
		f.release(dir.(string))
	}
}

func (f *folderLocks) release(dir string) {
	value, ok := f.folders.Load(dir)
	if !ok {
		return
	}
	lock := value.(*folderLock)
	if !lock.mu.TryLock() { // A claim that hangs holds nothing.
		return
	}
	defer lock.mu.Unlock()
	if lock.file == nil {
		return
	}
	// Closing alone would leave the lock to a child process that is just being started, and has the descriptor too.
	_ = unix.Flock(int(lock.file.Fd()), unix.LOCK_UN)
	_ = lock.file.Close()
	lock.file = nil
}

// Logs implements queue.Backend.
func (b *Backend) Logs() ([]queue.LogOptions, error) {
	// Each entry is a parent folder, with what its logs' names start with.
	parents := []queue.LogOptions{{}, {Name: "."}}
	err := b.scan(pathKey, func(key string, _ []byte) {
		parents = append(parents, queue.LogOptions{Path: strings.TrimPrefix(key, pathKey)})
	})
	if err != nil {
		return nil, err
	}
	var logs []queue.LogOptions
	b.mu.Lock()
	for o, l := range b.logs { // A log may be in the journal alone.
		if l.isStored() {
			logs = append(logs, o)
		}
	}
	b.mu.Unlock()
	logs = slices.DeleteFunc(logs, b.leftWithItsPath)
	for _, p := range parents {
		names, err := logsIn(b.parent(p))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			logs = append(logs, queue.LogOptions{Name: p.Name + name, Path: p.Path})
		}
	}
	slices.SortFunc(logs, func(a, b queue.LogOptions) int {
		return slices.Compare([]string{a.Path, a.Name}, []string{b.Path, b.Name})
	})
	return slices.Compact(logs), nil
}

// leftWithItsPath reports whether a log in the journal has no waiting items, and its path is gone or cannot be
// written. Such a log could not be opened, and the operator has no folder to move away.
func (b *Backend) leftWithItsPath(o queue.LogOptions) bool {
	b.mu.Lock()
	l := b.logs[o]
	b.mu.Unlock()
	if o.Path == "" || l == nil {
		return false
	}
	l.mu.Lock()
	empty := l.cursor.Covers(0, l.end.Items)
	l.mu.Unlock()
	return empty && unix.Access(o.Path, unix.W_OK|unix.X_OK) != nil
}

// LogsUnder implements queue.PathLister.
func (b *Backend) LogsUnder(path string) ([]string, error) {
	b.mu.Lock()
	v := b.volumeLocked(path)
	b.mu.Unlock()
	return runFor(v, v.readers, func() ([]string, error) {
		names, err := logsIn(path)
		if len(names) > 0 {
			_ = b.recordPath(path) // If this fails, opening one of the logs tries again.
		}
		return names, err
	})
}

// logsIn returns the names of the logs and side logs in a parent folder.
func logsIn(parent string) (names []string, err error) {
	entries, err := os.ReadDir(parent)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, owner := range entries {
		inside, _ := os.ReadDir(filepath.Join(parent, owner.Name())) // What cannot be listed is not ours.
		if slices.ContainsFunc(inside, isLogFile) {
			names = append(names, owner.Name())
		}
		for _, side := range inside {
			if isLogFile(side) || side.Name() == stagingFolder {
				continue
			}
			files, _ := os.ReadDir(filepath.Join(parent, owner.Name(), side.Name()))
			if slices.ContainsFunc(files, isLogFile) {
				names = append(names, owner.Name()+"/"+side.Name())
			}
		}
	}
	return names, nil
}

func isLogFile(e fs.DirEntry) bool {
	return slices.Contains(cursorFiles[:], e.Name()) || segmentIndex(e.Name()) != 0
}

// forgetEmptyPaths gives up the parent folders that hold no log, which another
// daemon may use next. One that cannot be forgotten now is at the next Close.
func (b *Backend) forgetEmptyPaths() {
	for _, v := range b.allVolumes()[1:] {
		// Only a folder that was opened is known to be empty; another may be on a disk that is not mounted.
		empty, _ := runFor(v, v.readers, func() (bool, error) {
			names, err := logsIn(v.dir)
			return b.locks.holds(v.dir) && err == nil && len(names) == 0, nil
		})
		if empty && len(v.failingLogs()) == 0 {
			_ = queue.Put(b, pathKey+v.dir, nil)
		}
	}
}
