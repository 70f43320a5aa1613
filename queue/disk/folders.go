package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// pathKey starts the store's keys for the parent folders that queues have used,
// by which a queue that has left the configuration is still found.
const pathKey = "path/"

// deadSuffix ends the name of a log of dead letters.
const deadSuffix = "/dead"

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

// CheckJlog returns an error if a folder holds a log of Halon's. It writes nothing.
func CheckJlog(dir string) error {
	if info, err := os.Stat(filepath.Join(dir, "metastore")); err == nil && info.Mode().IsRegular() {
		return fmt.Errorf("%s holds a jlog, which Bulkhub cannot read: drain it first with Halon and remove it, or choose another path", dir)
	}
	return nil
}

// CheckFolder returns why logs cannot be kept in a folder, if it exists.
func CheckFolder(dir string) error {
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot write to the folder %s: %w; give it to the user that runs hubd, or choose another", dir, err)
	}
	return CheckJlog(dir)
}

// claim makes a folder and locks it until Close. One lock covers all the logs
// in it, since a lock for each would keep a descriptor open for each idle queue.
func (b *Backend) claim(dir string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.locks[dir] != nil {
		return nil
	}
	if err := durable.MkdirAll(dir); err != nil {
		return fmt.Errorf("cannot make the folder %s: %w", dir, err)
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("%s is in use by another hubd, or by this one under another name; stop it, or give each its own folder", dir)
		}
		return fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	b.locks[dir] = f
	return nil
}

func (b *Backend) unlock() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.locks {
		_ = f.Close()
	}
	clear(b.locks)
}

// Logs implements queue.Backend.
func (b *Backend) Logs() ([]queue.LogOptions, error) {
	// Each entry is a parent folder, with what its logs' names start with.
	parents := []queue.LogOptions{{}, {Name: "."}}
	if err := b.scan(pathKey, func(key string, _ []byte) {
		parents = append(parents, queue.LogOptions{Path: strings.TrimPrefix(key, pathKey)})
	}); err != nil {
		return nil, err
	}
	var logs []queue.LogOptions
	for _, p := range parents {
		entries, err := os.ReadDir(b.parent(p))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, e := range entries {
			names := []string{e.Name()}
			inner, _ := os.ReadDir(filepath.Join(b.parent(p), e.Name()))
			for _, side := range inner {
				names = append(names, e.Name()+"/"+side.Name())
			}
			for _, name := range names {
				if holdsLog(filepath.Join(b.parent(p), name)) {
					logs = append(logs, queue.LogOptions{Name: p.Name + name, Path: p.Path})
				}
			}
		}
	}
	return logs, nil
}

// forgetEmptyPaths gives up the parent folders that hold no log, which another
// daemon may use next. One that cannot be forgotten now is at the next Close.
func (b *Backend) forgetEmptyPaths() {
	logs, err := b.Logs()
	var empty []string
	if err == nil {
		_ = b.scan(pathKey, func(key string, _ []byte) {
			path := strings.TrimPrefix(key, pathKey)
			// Only a folder that was opened is known to be empty; another may be on a disk that is not mounted.
			if b.locks[path] != nil && !slices.ContainsFunc(logs, func(o queue.LogOptions) bool { return o.Path == path }) {
				empty = append(empty, key)
			}
		})
	}
	for _, key := range empty {
		_ = queue.Put(b, key, nil)
	}
}

func holdsLog(dir string) bool {
	if _, err := os.Stat(filepath.Join(dir, cursorFiles[0])); err == nil {
		return true
	}
	entries, _ := os.ReadDir(dir) // What cannot be listed is not ours.
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return segmentIndex(e.Name()) != 0 })
}
