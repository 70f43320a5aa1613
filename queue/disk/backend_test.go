package disk

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

func openBackend(t *testing.T, dir string) *Backend {
	b, err := Open(Options{Dir: dir})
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

func TestStoredLogsAreFoundAgain(t *testing.T) {
	t.Parallel()
	dir, path := t.TempDir(), t.TempDir()
	b := openBackend(t, dir)
	want := []queue.LogOptions{{Name: "a"}, {Name: "a/dead"}, {Name: "a.2"}, {Name: "b/dead"}, {Name: ".inbox"}, {Name: "c", Path: path}}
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
	check(t, b.Close())
	if got, err := openBackend(t, dir).Logs(); !slices.Equal(got, want) || err != nil {
		t.Fatalf("found %v, %v", got, err)
	}
}

func TestReadyOutlivesTheFolderThatFailed(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{sync: func(*os.File) error { return syscall.EIO }})
	dead, err := r.backend.OpenLog(queue.LogOptions{Name: "gone/dead"})
	check(t, err)
	r.wantRefused(dead.Append(blocksOf("event")), "input/output error")
	check(t, errors.Join(dead.Remove(), os.Remove(filepath.Join(r.dir, "../gone"))))
	check(t, r.backend.Ready())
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
	drained.Settle(queue.Span{To: log.End()})
	check(t, errors.Join(log.SaveCursor(drained, true), log.Remove(), first.Close()))
	check(t, fill(openBackend(t, t.TempDir())).Close())
	if logs, err := openBackend(t, dir).Logs(); err != nil || len(logs) != 0 {
		t.Fatalf("another daemon's logs were taken for its own: %v, %v", logs, err)
	}
}
