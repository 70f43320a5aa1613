// Package disk is the queue.Backend of one machine: a folder for each log,
// written through tidwall/wal, and a bbolt file for the keyed store.
// docs/disk-format.md describes the files.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// formatVersion is in the data folder's format file, every block and every cursor.
const formatVersion = 1

// ErrNewerFormat is returned for data that a later release wrote.
var ErrNewerFormat = errors.New("it was written by a newer release of Bulkhub and is left untouched; run that release or a later one")

// Options configures a Backend.
type Options struct {
	Dir string
	// NoSync answers appends without syncing them.
	NoSync bool
	Logger *slog.Logger
	// Synced, if set, is told how long each sync of a log took.
	Synced func(log string, took time.Duration)

	sync func(*os.File) error // replaced by tests
	idle time.Duration        // likewise
}

// Backend is an open data folder.
type Backend struct {
	*store
	leases
	opts    Options
	pace    pace
	writers atomic.Int64 // logs that are open for writing
	failing atomic.Pointer[string]

	mu    sync.Mutex
	locks map[string]*os.File
}

// Open opens or makes a data folder, and locks it against other daemons.
func Open(opts Options) (*Backend, error) {
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	if opts.sync == nil {
		opts.sync = (*os.File).Sync
	}
	if opts.idle == 0 {
		opts.idle = time.Second
	}
	b := &Backend{opts: opts, locks: map[string]*os.File{}}
	err := b.claim(opts.Dir)
	if err == nil {
		err = checkFormat(filepath.Join(opts.Dir, "format"))
	}
	if err == nil {
		b.store, err = openStore(filepath.Join(opts.Dir, "store.db"))
	}
	if err != nil {
		b.unlock()
		return nil, err
	}
	return b, nil
}

func checkFormat(file string) error {
	want := fmt.Sprintln(formatVersion)
	got, err := os.ReadFile(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return durable.WriteFile(file, []byte(want))
	case err == nil && string(got) != want:
		return fmt.Errorf("%s names format %.20q: %w", file, strings.TrimSpace(string(got)), ErrNewerFormat)
	}
	return err
}

// OpenLog implements queue.Backend. It repairs what a crash left.
func (b *Backend) OpenLog(o queue.LogOptions) (queue.Log, error) {
	parent, name := b.parent(o), strings.TrimPrefix(o.Name, ".")
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q cannot name a log", o.Name)
	}
	dir := filepath.Join(parent, name)
	err := errors.Join(CheckFolder(parent), CheckFolder(dir))
	if err == nil {
		err = b.claim(parent)
	}
	if err != nil {
		return nil, err
	}
	return openLog(b, o, dir)
}

// Close implements queue.Backend.
func (b *Backend) Close() error {
	defer b.unlock()
	b.forgetEmptyPaths()
	return b.db.Close()
}
