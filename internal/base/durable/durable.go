// Package durable changes files and folders in ways that survive a power cut.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bulkhub/bulkhub/internal/base/vfs"
)

// Files adds durable changes to a file system.
type Files struct{ vfs.FS }

// WriteFile is Files.WriteFile on the real file system.
func WriteFile(path string, data []byte) error { return Files{vfs.OS{}}.WriteFile(path, data) }

// Sync syncs a file, or a folder and so the names in it.
func (f Files) Sync(path string) error {
	file, err := f.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// MkdirAll makes a private folder and its missing parents, and syncs their names.
func (f Files) MkdirAll(dir string) error {
	parent := filepath.Dir(dir)
	err := f.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		err = f.MkdirAll(parent)
		if err == nil {
			err = f.Mkdir(dir)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	return f.Sync(parent)
}

// Overwrite writes over the start of a file, which it makes if need be, and syncs it but not its name.
// It needs no free space unless the file grows. A power cut may leave a part of the data.
func (f Files) Overwrite(path string, data []byte) error { return f.write(path, 0, data) }

func (f Files) write(path string, flag int, data []byte) error {
	file, err := f.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// WriteFile replaces a private file, wholly or not at all.
func (f Files) WriteFile(path string, data []byte) error {
	temp := path + ".new"
	err := f.write(temp, os.O_TRUNC, data)
	if err == nil {
		err = f.Rename(temp, path)
	}
	if err != nil {
		_ = f.Remove(temp)
		return err
	}
	return f.Sync(filepath.Dir(path))
}

// Truncate cuts a file to a size.
func (f Files) Truncate(path string, size int64) error {
	file, err := f.OpenFile(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(size), file.Sync(), file.Close())
}
