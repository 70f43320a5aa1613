package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/bulkhub/bulkhub/internal/base/durable"
)

const (
	// Publishers leave maxReserve, or a quarter of a small disk, for dead letters.
	// A segment goes only once its rejected items are stored elsewhere, so a disk
	// that is filled to the last byte with a few of them in each could never drain.
	maxReserve = 16 << 20
	maxLeeway  = 8 << 20
	probeSize  = 64 << 10
)

// room returns the space that is left beside the reserve after so many more
// bytes, or the error of a full disk.
func room(dir string, bytes int64) (int64, error) {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 { // The write will tell.
		return maxLeeway, nil
	}
	unit := float64(disk.Bsize) // Some file systems claim more than an int64 holds.
	free, reserve := min(float64(disk.Bavail)*unit, 1<<50), min(float64(disk.Blocks)*unit/4, maxReserve)
	if left := int64(free-reserve) - bytes; left >= 0 {
		return left, nil
	}
	return 0, fmt.Errorf("%s has %s free, and %s is kept for dead letters: %w", dir, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(reserve)), unix.ENOSPC)
}

// admit refuses a write that would eat into the reserve. It looks more often the fuller the disk is.
func (l *log) admit(bytes int64) error {
	if l.leeway -= bytes; l.leeway >= 0 || strings.HasSuffix(l.name, deadSuffix) {
		return nil
	}
	left, err := room(filepath.Dir(l.dir), bytes)
	l.leeway = min(left/256, maxLeeway)
	return err
}

// Ready implements queue.Backend. After a failed write it tries one of its own,
// so that a daemon that is sent no more events still notices the recovery.
func (b *Backend) Ready() error {
	dir := b.failing.Load()
	if dir == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	probe := filepath.Join(*dir, ".probe")
	_, err := room(*dir, probeSize)
	if err == nil {
		err = durable.WriteFile(probe, make([]byte, probeSize))
	}
	if err == nil {
		err = os.Remove(probe)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // The folder goes with its queue.
		return unavailable(err)
	}
	b.failing.CompareAndSwap(dir, nil)
	return nil
}
