// Package disk is the queue.Backend of one machine. docs/disk-format.md describes its files.
//
// Every append and every change of a cursor goes first to the journal, which all logs share, so
// one sync answers all publishers and a write to many logs is atomic. Before a journal file is
// used again, a checkpoint moves out what is still needed: to the log's own folder, as segments
// written through tidwall/wal, or if it is little to the journal's head. So a log is its
// segments followed by its entries in the journal. The keyed store is a bbolt file.
//
// Goroutines: the journal has a writer and a checkpointer. Copies and deletions of segments run
// in goroutines of their own, of which only a few for each volume use files at a time.
//
// Locks are taken in this order: log.saveMu, log.folderMu, Backend.mu, journal.writeMu,
// journal.mu, log.mu. None from Backend.mu on is held during a call on a log's folder,
// so that a folder that hangs cannot stop the journal.
package disk

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/queue"
)

// Options configures a Backend.
type Options struct {
	Dir string
	// NoSync answers appends without syncing them.
	NoSync bool
	Logger *slog.Logger
	// Synced, if set, is told how long each sync took, once for each log that it appended to.
	Synced func(log string, took time.Duration)
	// Paths are those that the queues are about to be opened with. A log's folder
	// that has left its path since the last run is looked for there, and is then not missing.
	Paths []string
	// FS is the file system. nil is the real one.
	FS vfs.FS

	// Tests set these.
	tick     time.Duration // how often the journal looks for work that is due
	patience time.Duration // how long a call on a queue's own path may take
	fileSize int64         // of a journal file
}

// Backend is an open data folder.
type Backend struct {
	*store
	leases
	opts    Options
	files   durable.Files
	journal *journal
	home    *volume        // the data folder's
	locks   folderLocks    // on the data folder, and on each parent folder of logs
	removed sync.Map       // of *log by logIdentity: the removed logs that the journal still mentions
	workers sync.WaitGroup // the goroutines that delete segments

	journalLostGroups bool // the replay at the start found that whole groups were damaged

	mu      sync.Mutex
	logs    map[queue.LogOptions]*log // those that are open, or have been stored or read from the journal
	volumes map[string]*volume        // by LogOptions.Path
}

// Open opens or makes a data folder, and locks it against other daemons.
func Open(opts Options) (*Backend, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	opts.FS = cmp.Or[vfs.FS](opts.FS, vfs.OS{})
	opts.tick = cmp.Or(opts.tick, 500*time.Millisecond)
	opts.patience = cmp.Or(opts.patience, 5*time.Second)
	b := &Backend{opts: opts, files: durable.Files{FS: opts.FS}, logs: map[queue.LogOptions]*log{}}
	b.home = newVolume(b.files, opts.Dir, 0)
	b.volumes = map[string]*volume{"": b.home}
	if err := b.open(); err != nil {
		if b.store != nil {
			_ = b.db.Close() // Nothing was stored.
		}
		b.locks.releaseAll()
		return nil, err
	}
	return b, nil
}

func (b *Backend) open() error {
	if _, err := b.locks.claim(b.files, b.opts.Dir); err != nil {
		return err
	}
	format, err := readFormat(b.opts.Dir)
	if err != nil {
		return err
	}
	_ = b.files.Remove(b.spareInode()) // It is there only after a clean stop.
	b.store, err = openStore(b.files, filepath.Join(b.opts.Dir, "store.db"), format != 0)
	if err != nil {
		return err
	}
	if err := b.upgradeFormat(format); err != nil {
		return err
	}
	b.journal, err = openJournal(b)
	if err != nil {
		return err
	}
	if err := b.reviewPaths(); err != nil {
		return errors.Join(err, b.journal.close())
	}
	return nil
}

// spareInode names an empty file that exists while hubd is stopped. It keeps an inode for the control socket.
func (b *Backend) spareInode() string { return filepath.Join(b.opts.Dir, "spare-inode") }

// OpenLog implements queue.Backend. It repairs what a crash left.
func (b *Backend) OpenLog(o queue.LogOptions) (queue.Log, error) {
	if !filepath.IsLocal(strings.TrimPrefix(o.Name, ".")) {
		return nil, fmt.Errorf("%q cannot name a log", o.Name)
	}
	b.mu.Lock()
	l := b.logs[o]
	if l == nil {
		l = b.newLogLocked(o)
		b.logs[o] = l
	}
	l.handles++
	b.mu.Unlock()

	err := l.volume.run(l.volume.readers, l.load)
	if isMissing(err) {
		l.setMissing(err)
	} else if err != nil {
		b.forget(l)
		return nil, err
	}
	l.mu.Lock()
	l.opened = true
	l.mu.Unlock()
	l.recordFolder()
	l.releaseSoon()
	return &handle{log: l}, nil
}

// forget ends one use of a log, and drops it from memory if it is unused and has stored nothing.
func (b *Backend) forget(l *log) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.handles--
	if l.handles > 0 || l.isStored() {
		return
	}
	l.volume.setFailure(l, nil)
	if b.logs[l.options] == l {
		delete(b.logs, l.options)
	}
}

// Close implements queue.Backend. It copies what the journal holds to the logs' folders.
func (b *Backend) Close() error {
	defer b.locks.releaseAll()
	err := b.journal.close()
	b.forgetEmptyPaths()
	if spare, failure := b.files.OpenFile(b.spareInode(), os.O_WRONLY|os.O_CREATE); failure == nil {
		_ = spare.Close() // Nothing was written.
	}
	return errors.Join(err, b.db.Close())
}
