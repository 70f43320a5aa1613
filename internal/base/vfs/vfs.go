// Package vfs is the file operations on which durability depends. They are behind
// an interface so that a test can fail each one, or cut the power after it.
package vfs

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// FS changes files and folders. Its methods are like the functions of package os.
// What it makes is private to the user.
type FS interface {
	// OpenFile also opens a folder, so that the names in it can be synced.
	OpenFile(path string, flag int) (File, error)
	Mkdir(path string) error
	Rename(from, to string) error
	Remove(path string) error
	// Space returns the size of the file system that holds a path, and the bytes that are free.
	// Both are 0 if it does not tell.
	Space(path string) (total, free int64)
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// Zero makes a range read as zeros, and sets disk space aside for it. The file grows if need be.
	Zero(offset, length int64) error
	// Sync makes the file's bytes and length durable.
	Sync() error
}

// OS is the real file system.
type OS struct{}

// OpenFile implements FS.
func (OS) OpenFile(path string, flag int) (File, error) {
	// O_NONBLOCK means nothing to a file, but spares os.OpenFile four calls to set and clear it.
	f, err := os.OpenFile(path, flag|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o700) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// Space implements FS.
func (OS) Space(path string) (total, free int64) {
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil {
		return 0, 0
	}
	// Some file systems claim more than an int64 holds.
	bytes := func(blocks float64) int64 { return int64(min(blocks*float64(disk.Bsize), 1<<60)) }
	return bytes(float64(disk.Blocks)), bytes(float64(disk.Bavail))
}

type osFile struct{ *os.File }

var zeros [256 << 10]byte

// WriteZeros writes zeros over a range of a file.
func WriteZeros(f io.WriterAt, offset, length int64) error {
	for length > 0 {
		n, err := f.WriteAt(zeros[:min(length, int64(len(zeros)))], offset)
		if err != nil {
			return err
		}
		offset += int64(n)
		length -= int64(n)
	}
	return nil
}
