package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/internal/testkit"
)

// scratchDisk is a file system of the test's own, in a temporary folder.
type scratchDisk struct {
	t          *testing.T
	dir, image string
	options    []string // of mount
}

func newTmpfs(t *testing.T, size string) *scratchDisk {
	return newScratchDisk(t, func(d *scratchDisk) {
		d.options = []string{"-t", "tmpfs", "-o", "size=" + size, "tmpfs"}
	})
}

// newExt4 puts ext4 on a loop device, which goes when it is unmounted.
func newExt4(t *testing.T, size string) *scratchDisk {
	return newScratchDisk(t, func(d *scratchDisk) {
		d.image = filepath.Join(filepath.Dir(d.dir), "image")
		d.options = []string{"-t", "ext4", "-o", "loop", d.image}
		d.run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", d.image, size)
	})
}

func newScratchDisk(t *testing.T, prepare func(*scratchDisk)) *scratchDisk {
	testkit.NeedRoot(t)
	parent, err := filepath.EvalSymlinks(testkit.TempDir(t))
	storageOK(t, err)
	d := &scratchDisk{t: t, dir: filepath.Join(parent, "disk")}
	storageOK(t, os.Mkdir(d.dir, 0o700))
	prepare(d)
	if r := d.mountCommand().Run(t); r.Code != 0 {
		testkit.Missing(t, "cannot mount a file system: %s", r.Stderr)
	}
	t.Cleanup(func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) })
	return d
}

func (d *scratchDisk) mountCommand() testkit.Command {
	return testkit.Command{Path: testkit.Need(d.t, "mount"), Args: append(d.options, d.dir)}
}

func (d *scratchDisk) run(program string, args ...string) {
	d.t.Helper()
	if r := (testkit.Command{Path: testkit.Need(d.t, program), Args: args}).Run(d.t); r.Code != 0 {
		d.t.Fatalf("%s: %s%s", program, r.Stdout, r.Stderr)
	}
}

func (d *scratchDisk) dataDir() testkit.Option {
	return testkit.WithDataDir(filepath.Join(d.dir, "data"))
}

// hog fills the disk as another program would, and returns the function that frees it again.
func (d *scratchDisk) hog() (free func()) {
	f, err := os.CreateTemp(d.dir, "hog")
	storageOK(d.t, err)
	defer f.Close()
	for _, step := range []int{1 << 20, 4096} {
		for err = nil; err == nil; {
			_, err = f.Write(make([]byte, step))
		}
		if !errors.Is(err, syscall.ENOSPC) {
			d.t.Fatal(err)
		}
		_ = f.Sync() // ext4 then gives back what it had set aside for the writes.
	}
	return func() { storageOK(d.t, os.Remove(f.Name())) }
}

// free returns the bytes that are free.
func (d *scratchDisk) free() int64 {
	_, free := vfs.OS{}.Space(d.dir)
	return free
}

// openRoot opens the image's file system, for a call that on any other would take the machine's disk away.
func (d *scratchDisk) openRoot() *os.File {
	root, err := os.Open(d.dir)
	storageOK(d.t, err)
	var stat unix.Stat_t
	storageOK(d.t, unix.Fstat(int(root.Fd()), &stat))
	device := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	backing, err := os.ReadFile(device + "/loop/backing_file")
	if err != nil || d.image == "" || strings.TrimSpace(string(backing)) != d.image {
		d.t.Fatalf("%s is not on this test's image, but on %q: %v", d.dir, backing, err)
	}
	return root
}

// freeze makes every write to the image's file system hang, until thaw is called or the test ends.
func (d *scratchDisk) freeze() (thaw func()) {
	const freezeCall, thawCall = 0xc0045877, 0xc0045878 // FIFREEZE, FITHAW
	root := d.openRoot()
	storageOK(d.t, unix.IoctlSetInt(int(root.Fd()), freezeCall, 0))
	thaw = sync.OnceFunc(func() {
		storageOK(d.t, errors.Join(unix.IoctlSetInt(int(root.Fd()), thawCall, 0), root.Close()))
	})
	d.t.Cleanup(thaw)
	return thaw
}

// cutPower stops a daemon and the image's file system dead: what is not synced never reaches it.
func (d *scratchDisk) cutPower(daemon *testkit.Daemon) {
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	root := d.openRoot()
	defer root.Close()
	// The signal goes first, and is not waited for. An fsync that overlaps the shutdown can
	// return success for bytes that are dropped, and no program outlives a power cut to hear that.
	daemon.Signal(os.Kill)
	storageOK(d.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, noLogFlush))
	daemon.Kill()
}

// remount drops the page cache and replays the journal, as a boot does.
func (d *scratchDisk) remount() {
	// A child that another test is forking holds this process's descriptors for a moment.
	testkit.Eventually(d.t, "the disk to unmount", func() bool { return unix.Unmount(d.dir, 0) == nil })
	if r := d.mountCommand().Run(d.t); r.Code != 0 {
		d.t.Fatal(r.Stderr)
	}
}
