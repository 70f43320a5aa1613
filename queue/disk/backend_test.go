package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/queue"
	"go.etcd.io/bbolt"
)

func openBackend(t *testing.T, dir string) *Backend {
	b, err := Open(Options{Dir: dir, FS: hookedFS{}, tick: time.Hour})
	check(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func TestFoldersHaveOneOwner(t *testing.T) {
	t.Parallel()
	dir, shared := t.TempDir(), queue.LogOptions{Name: "q", Path: t.TempDir()}
	first, second := openBackend(t, dir), openBackend(t, t.TempDir())
	if _, err := Open(Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), dir+" is in use") {
		t.Errorf("a second owner of the data got %v", err)
	}
	log, err := first.OpenLog(shared)
	check(t, err)
	if _, err := second.OpenLog(shared); err == nil || !strings.Contains(err.Error(), shared.Path+" is in use") {
		t.Errorf("a second owner of a path got %v", err)
	}
	check(t, errors.Join(log.Close(), first.Close()))
	log, err = second.OpenLog(shared)
	check(t, err)
	check(t, log.Close())
}

func TestAChildProcessDoesNotKeepAFolderLocked(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := openBackend(t, dir)
	lock, _ := b.locks.folders.Load(dir)
	inherited, err := syscall.Dup(int(lock.(*folderLock).file.Fd())) // as between a fork and its exec
	check(t, err)
	defer syscall.Close(inherited)
	check(t, b.Close())
	openBackend(t, dir)
}

func TestStoredLogsAreFoundAgain(t *testing.T) {
	t.Parallel()
	dir, path := t.TempDir(), t.TempDir()
	b := openBackend(t, dir)
	want := []queue.LogOptions{
		{Name: ".inbox"}, {Name: "a"}, {Name: "a.2"}, {Name: "a.2/deferred-1"}, {Name: "a/dead"}, {Name: "b/retained"},
		{Name: "c", Path: path},
	}
	for _, o := range want {
		log, err := b.OpenLog(o)
		check(t, err)
		_, err = log.Append(blocksOf("event")).Wait()
		check(t, errors.Join(err, log.Close()))
	}
	if _, err := b.OpenLog(queue.LogOptions{Name: "a/../../b"}); err == nil {
		t.Error("a name that leaves its folder was accepted")
	}
	check(t, os.Mkdir(filepath.Join(path, "lost+found"), 0o700))
	if got, err := b.Logs(); !slices.Equal(got, want) || err != nil {
		t.Fatalf("in the journal, found %v, %v", got, err)
	}
	check(t, b.Close())
	if got, err := openBackend(t, dir).Logs(); !slices.Equal(got, want) || err != nil {
		t.Fatalf("found %v, %v", got, err)
	}
}

func TestAnEmptiedPathIsLeftToOtherDaemons(t *testing.T) {
	t.Parallel()
	dir, o := t.TempDir(), queue.LogOptions{Name: "q", Path: t.TempDir()}
	fill := func(b *Backend) queue.Log {
		log, err := b.OpenLog(o)
		check(t, err)
		_, err = log.Append(blocksOf("event")).Wait()
		check(t, err)
		return log
	}
	first := openBackend(t, dir)
	log, drained := fill(first), new(queue.Cursor)
	first.journal.sweep(stopping)
	drained.Settle(queue.Span{To: log.End()})
	check(t, errors.Join(log.SaveCursor(drained, true), log.Remove(), first.Close()))
	second := openBackend(t, t.TempDir())
	check(t, errors.Join(fill(second).Close(), second.Close()))
	if logs, err := openBackend(t, dir).Logs(); err != nil || len(logs) != 0 {
		t.Fatalf("another daemon's logs were taken for its own: %v, %v", logs, err)
	}
}

func TestADamagedStoreOrFormatFileIsNamed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := openBackend(t, dir)
	for i := range 40 {
		check(t, queue.Put(b, fmt.Sprint("key/", i), bytes.Repeat([]byte{'v'}, 300)))
	}
	var used int
	check(t, b.db.View(func(tx *bbolt.Tx) error {
		used = int(tx.Size())
		return nil
	}))
	check(t, b.Close())
	sound, page := readFiles(t, dir), os.Getpagesize()
	store := sound["store.db"]
	// opens reports whether the folder opens with all its keys, and otherwise requires a full message.
	opens := func(name, data string) bool {
		t.Helper()
		check(t, os.RemoveAll(dir))
		writeFiles(t, dir, sound)
		writeFiles(t, dir, files{name: data})
		b, err := Open(Options{Dir: dir, FS: hookedFS{}})
		if err != nil {
			text := err.Error()
			hasRemedy := strings.Contains(text, "move it away") || strings.Contains(text, "delete it")
			if !strings.Contains(text, filepath.Join(dir, name)+" is damaged") || !hasRemedy {
				t.Fatal(err)
			}
			return false
		}
		keys := 0
		check(t, errors.Join(b.scan("key/", func(string, []byte) { keys++ }), b.Close()))
		if keys != 40 {
			t.Fatalf("it opened with %d keys", keys)
		}
		return true
	}
	refused := 0
	for at := 0; at < used; at += page {
		if opens("store.db", store[:at]) || opens("store.db", store[:at+100]) {
			t.Fatalf("a store that was cut to %d bytes opened", at)
		}
		if !opens("store.db", store[:at]+strings.Repeat("\x00", page)+store[at+page:]) { // A free page may be anything.
			refused++
		}
	}
	if refused < 4 || opens("format", "") || opens("format", "\x00\x00") {
		t.Fatalf("damage went unnoticed; %d zeroed pages were refused", refused)
	}
}
