package vfs

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Zero implements File.
func (f osFile) Zero(offset, length int64) error {
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE, offset, length) })
	if errors.Is(err, errors.ErrUnsupported) { // as on tmpfs and NFS
		return WriteZeros(f, offset, length)
	}
	return err
}

// Sync implements File. It leaves the file's times out, so that an overwrite needs no write of metadata.
func (f osFile) Sync() error { return f.call("sync", unix.Fdatasync) }

// call makes a system call on the file, again if a signal interrupts it.
func (f osFile) call(op string, do func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var result error = unix.EINTR
	for err == nil && errors.Is(result, unix.EINTR) {
		err = conn.Control(func(fd uintptr) { result = do(int(fd)) })
	}
	if err == nil && result != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: result}
	}
	return err
}
