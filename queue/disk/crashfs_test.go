package disk

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
)

// crashFS is the real file system under one folder, with a model of what has reached the disk.
// It numbers the operations that change something, and can fail any of them.
type crashFS struct {
	vfs.OS
	root string
	// fail is asked before each operation. after is called after each. Both run under mu.
	fail  func(n int, op, path string) error
	after func(n int, op, path string)

	mu     sync.Mutex
	count  int
	inodes map[uint64]*inode
}

// inode is a file or a folder. It stays open, so that its number is not used again and it can be read once deleted.
type inode struct {
	file   *os.File
	folder bool
	data   []byte            // at the last sync
	names  map[string]*inode // likewise
}

func newCrashFS(root string) *crashFS {
	c := &crashFS{root: root, inodes: map[uint64]*inode{}}
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error { // What is there has been synced.
		c.sync(c.lookup(path), path)
		return nil
	})
	return c
}

func (c *crashFS) close() {
	for _, n := range c.inodes {
		_ = n.file.Close()
	}
}

// lookup returns nil for a name that does not exist.
func (c *crashFS) lookup(path string) *inode {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	info, _ := file.Stat()
	number := info.Sys().(*syscall.Stat_t).Ino
	if c.inodes[number] == nil {
		c.inodes[number] = &inode{file: file, folder: info.IsDir()}
	} else {
		_ = file.Close()
	}
	return c.inodes[number]
}

func (n *inode) content() []byte {
	data, _ := io.ReadAll(io.NewSectionReader(n.file, 0, 1<<40))
	return data
}

func (c *crashFS) list(path string) map[string]*inode {
	names := map[string]*inode{}
	entries, _ := os.ReadDir(path)
	for _, e := range entries {
		if n := c.lookup(filepath.Join(path, e.Name())); n != nil {
			names[e.Name()] = n
		}
	}
	return names
}

func (c *crashFS) sync(n *inode, path string) {
	if n.folder {
		n.names = c.list(path)
	} else {
		n.data = n.content()
	}
}

// do runs an operation. If it is to fail, partly runs in its place, unless that is nil.
func (c *crashFS) do(op, path string, whole func() error, partly func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count++
	if c.after != nil {
		defer c.after(c.count, op, path)
	}
	if c.fail != nil {
		if err := c.fail(c.count, op, path); err != nil {
			if partly != nil {
				partly()
			}
			return &fs.PathError{Op: op, Path: path, Err: err}
		}
	}
	return whole()
}

func (c *crashFS) Mkdir(path string) error {
	return c.do("mkdir", path, func() error { return c.OS.Mkdir(path) }, nil)
}

func (c *crashFS) Rename(from, to string) error {
	return c.do("rename", to, func() error { return c.OS.Rename(from, to) }, nil)
}

func (c *crashFS) Remove(path string) error {
	return c.do("unlink", path, func() error { return c.OS.Remove(path) }, nil)
}

func (c *crashFS) OpenFile(path string, flag int) (vfs.File, error) {
	f := &crashFile{fs: c, path: path}
	open := func() (err error) {
		f.File, err = c.OS.OpenFile(path, flag)
		f.inode = c.lookup(path)
		return err
	}
	if flag&os.O_CREATE != 0 {
		return f, c.do("create", path, open, nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return f, open()
}

type crashFile struct {
	vfs.File
	fs    *crashFS
	path  string
	inode *inode
}

func (f *crashFile) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.fs.do("write", f.path, func() error {
		n, err = f.File.WriteAt(p, offset)
		return err
	}, func() { n, _ = f.File.WriteAt(p[:len(p)/2], offset) })
	return n, err
}

func (f *crashFile) Truncate(size int64) error {
	return f.fs.do("truncate", f.path, func() error { return f.File.Truncate(size) }, nil)
}

func (f *crashFile) Zero(offset, length int64) error {
	return f.fs.do("zero", f.path, func() error { return vfs.WriteZeros(f.File, offset, length) }, nil)
}

func (f *crashFile) Sync() error {
	return f.fs.do("sync", f.path, func() error {
		if f.inode != nil {
			f.fs.sync(f.inode, f.path)
		}
		return nil
	}, nil)
}

// crash says how much of what was not synced survives.
type crash int

const (
	powerCut crash = iota // none of it
	tornCut               // some of its sectors, lengths and names
	kill                  // all of it
	crashes
)

// image returns the files that a crash at this moment would leave. The caller holds mu.
func (c *crashFS) image(how crash, random *rand.Rand) files {
	left := files{}
	survives := func() bool { return how == kill || how == tornCut && random.IntN(3) > 0 }
	c.addFolder(left, "", c.lookup(c.root), survives)
	return left
}

func (c *crashFS) addFolder(left files, dir string, folder *inode, survives func() bool) {
	now := c.list(filepath.Join(c.root, dir))
	all := maps.Clone(now)
	maps.Copy(all, folder.names)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		n, path := folder.names[name], filepath.Join(dir, name)
		if survives() {
			n = now[name]
		}
		switch {
		case n == nil:
		case n.folder:
			c.addFolder(left, path, n, survives)
		case name == "store.db": // bbolt does its own syncs.
			left[path] = string(n.content())
		default:
			left[path] = string(n.afterCrash(survives))
		}
	}
}

func (n *inode) afterCrash(survives func() bool) []byte {
	const sector = 512
	now := n.content()
	if bytes.Equal(now, n.data) {
		return now
	}
	size := len(n.data)
	if survives() {
		size = len(now)
	}
	data := make([]byte, size)
	copy(data, n.data)
	for at := 0; at < min(size, len(now)); at += sector {
		if survives() {
			copy(data[at:], now[at:min(at+sector, len(now))])
		}
	}
	return data
}
