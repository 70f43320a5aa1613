package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

// damagedStore is what is wrong with the store's file.
type damagedStore string

func (d damagedStore) Error() string { return string(d) }

// openChecked opens a bbolt file and reads all of it. bbolt trusts its file, and meets
// damage with a panic or a memory fault, so this is the moment to find any.
func openChecked(path string, existed bool) (db *bbolt.DB, err error) {
	info, err := os.Stat(path)
	if err == nil && info.Size() == 0 && existed { // bbolt would take it for new.
		return nil, damagedStore("it is empty")
	}
	var file *os.File
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damagedStore(fmt.Sprintf("it is cut short, or a page is not as it was written: %v", cause))
		}
		if err != nil && file != nil {
			// After a panic bbolt may hold its own locks, so the file is unlocked and closed without it.
			_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
			_ = file.Close()
		}
	}()
	db, err = bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout: time.Second,
		OpenFile: func(name string, flag int, mode fs.FileMode) (*os.File, error) {
			var err error
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	})
	if err != nil {
		file = nil // bbolt has closed it.
		if errors.As(err, new(syscall.Errno)) || errors.Is(err, berrors.ErrTimeout) {
			return nil, err
		}
		return nil, damagedStore(err.Error())
	}
	return db, db.View(func(tx *bbolt.Tx) error { return checkStore(file, tx) })
}

func checkStore(file *os.File, tx *bbolt.Tx) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < tx.Size() {
		return damagedStore(fmt.Sprintf("it is cut short, to %d of its %d bytes", info.Size(), tx.Size()))
	}
	// bbolt does without one of its first two pages, and silently goes back by one update.
	const magicAt = 16
	magic := binary.NativeEndian.AppendUint32(nil, 0xED0CDAED)
	for page := range 2 {
		found := make([]byte, len(magic))
		if _, err := file.ReadAt(found, int64(page*tx.DB().Info().PageSize+magicAt)); err != nil {
			return err
		}
		if !bytes.Equal(found, magic) {
			return damagedStore(fmt.Sprintf("page %d is not as it was written", page))
		}
	}
	if b := tx.Bucket(bucket); b != nil {
		return b.ForEach(func(_, _ []byte) error { return nil })
	}
	return nil
}
