// Package slowdisk makes the file system as slow as a small cloud disk. A hubd
// that is built with the tag slowdisk uses it for its journal, segments and cursors.
package slowdisk

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
)

const (
	bytesPerSecond = 125e6
	syncLatency    = 2 * time.Millisecond
)

// FS is one device. Each sync waits for its turn to transfer what was written, and then for the latency.
type FS struct {
	vfs.OS
	mu        sync.Mutex
	busyUntil time.Time
}

// OpenFile implements vfs.FS.
func (d *FS) OpenFile(path string, flag int) (vfs.File, error) {
	opened, err := d.OS.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	f := &file{File: opened, device: d}
	// A file that is opened only to be synced is a new segment, which was written by other means.
	if info, err := os.Stat(path); err == nil && flag == os.O_RDONLY && !info.IsDir() {
		f.unsynced.Store(info.Size())
	}
	return f, nil
}

// transfer returns when a sync of so many bytes ends.
func (d *FS) transfer(bytes int64) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	start := time.Now()
	if d.busyUntil.After(start) {
		start = d.busyUntil
	}
	d.busyUntil = start.Add(time.Duration(float64(bytes) / bytesPerSecond * float64(time.Second)))
	return d.busyUntil.Add(syncLatency)
}

type file struct {
	vfs.File
	device   *FS
	unsynced atomic.Int64
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	f.unsynced.Add(int64(len(p)))
	return f.File.WriteAt(p, offset)
}

func (f *file) Sync() error {
	done := f.device.transfer(f.unsynced.Swap(0))
	err := f.File.Sync()
	time.Sleep(time.Until(done))
	return err
}
