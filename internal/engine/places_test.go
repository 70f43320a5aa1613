package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/queue/queuetest"
	"github.com/bulkhub/bulkhub/schema"
)

// machine is a data folder, with an engine that has one queue, "q", and sends nothing.
type machine struct {
	*testing.T
	dir     string
	files   failingFS
	config  schema.Queue
	backend *disk.Backend
	engine  *engine.Engine
}

// failingFS is a file system whose syncs or deletions can be made to fail.
type failingFS struct {
	vfs.OS
	syncs, deletions atomic.Bool
}

func (f *failingFS) Remove(path string) error {
	if f.deletions.Load() {
		return syscall.EROFS
	}
	return f.OS.Remove(path)
}

func (f *failingFS) OpenFile(path string, flag int) (vfs.File, error) {
	file, err := f.OS.OpenFile(path, flag)
	return failingFile{file, f}, err
}

type failingFile struct {
	vfs.File
	fs *failingFS
}

// Sync otherwise does nothing, since these tests cut no power.
func (f failingFile) Sync() error {
	if f.fs.syncs.Load() {
		return syscall.EIO
	}
	return nil
}

func newMachine(t *testing.T) *machine {
	m := &machine{T: t, dir: t.TempDir(), config: schema.DefaultQueue("q", "http://127.0.0.1/")}
	m.config.MinItems, m.config.MaxItems = 1000, 1000
	t.Cleanup(m.stop)
	return m
}

func (m *machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *machine) openBackend() {
	m.Helper()
	var err error
	m.backend, err = disk.Open(disk.Options{Dir: m.dir, FS: &m.files, Logger: slog.New(slog.DiscardHandler)})
	m.must(err)
}

func (m *machine) openEngine() {
	m.Helper()
	m.openBackend()
	var err error
	m.engine, err = openEngine(m.backend)
	m.must(err)
}

func (m *machine) start() *engine.Queue {
	m.Helper()
	m.openEngine()
	return m.reload()
}

func (m *machine) reload() *engine.Queue {
	m.Helper()
	failing := batcher.SenderFunc(func(context.Context, []queue.Item) batcher.Result { return batcher.Result{} })
	m.must(apply(m.engine, engine.Change{Put: []engine.Spec{specOf(m.config, failing)}}))
	q, err := m.engine.Queue("q")
	m.must(err)
	return q
}

func (m *machine) stop() {
	m.Helper()
	if m.engine != nil {
		m.must(m.engine.Close())
	}
	if m.backend != nil {
		m.must(m.backend.Close())
	}
	m.engine, m.backend = nil, nil
}

// prepare stores one item in each of some logs, while no engine runs. If delivered is set, it settles them too.
func (m *machine) prepare(delivered bool, logs ...queue.LogOptions) {
	m.Helper()
	m.openBackend()
	for _, o := range logs {
		log, err := m.backend.OpenLog(o)
		m.must(err)
		queuetest.Append(m, log, "{}")
		cursor := new(queue.Cursor)
		if delivered {
			cursor.Settle(queue.Span{To: log.End()})
		}
		m.must(errors.Join(log.SaveCursor(cursor, true), log.Close()))
	}
	m.stop()
}

func (m *machine) waiting() (n int) {
	m.Helper()
	q, err := m.engine.Queue("q")
	m.must(err)
	for _, sub := range q.Subqueues() {
		for _, err := range sub.Items(m.Context()) {
			m.must(err)
			n++
		}
	}
	return n
}

func (m *machine) wantWaiting(want int) {
	m.Helper()
	if got := m.waiting(); got != want {
		m.Fatalf("%d items wait, want %d", got, want)
	}
}

func TestAQueueThatWasMovedToAPathIsFoundWhole(t *testing.T) {
	t.Parallel()
	path, m := filepath.Join(t.TempDir(), "larger"), newMachine(t)
	m.prepare(false, queue.LogOptions{Name: "q"}, queue.LogOptions{Name: "q/deferred-0"}, queue.LogOptions{Name: "q.3"})
	m.must(os.Rename(disk.QueueFolder(m.dir), path))
	m.config.Path = path
	m.start()
	m.wantWaiting(3)
	m.stop()
	m.openEngine() // It is found as an orphan too.
	m.wantWaiting(3)
}

func TestAFolderThatIsPutInPlaceBeforeAReloadKeepsItsDeadLetters(t *testing.T) {
	t.Parallel()
	other, m := newMachine(t), newMachine(t)
	other.prepare(false, queue.LogOptions{Name: "q"}, queue.LogOptions{Name: "q/dead"})
	m.openEngine()
	m.must(os.Rename(disk.QueueFolder(other.dir), disk.QueueFolder(m.dir)))
	status, err := m.reload().Status(m.Context())
	m.must(err)
	if status.Dead != 1 {
		t.Fatalf("the status is %+v, want one dead letter", status)
	}
}

func TestAnEmptyLogInAnotherPlaceDoesNotStopTheStart(t *testing.T) {
	t.Parallel()
	for _, toPath := range []bool{true, false} {
		from, to := "", t.TempDir()
		if !toPath {
			from, to = to, from
		}
		m := newMachine(t)
		m.prepare(true, queue.LogOptions{Name: "q.2", Path: from}) // It has no folder that could be moved.
		m.prepare(false, queue.LogOptions{Name: "q", Path: to})
		m.config.Path = to
		m.start()
		m.wantWaiting(1)
	}
}

func TestAQueueWithItemsInTwoPlacesStopsTheStart(t *testing.T) {
	t.Parallel()
	path, m := t.TempDir(), newMachine(t)
	m.prepare(false, queue.LogOptions{Name: "q"}, queue.LogOptions{Name: "q/dead", Path: path})
	m.openBackend()
	if _, err := openEngine(m.backend); err == nil || !strings.Contains(err.Error(), "two places") {
		t.Fatal(err)
	}
}

func TestAPathThatIsGoneAndHeldNothingDoesNotStopTheStart(t *testing.T) {
	t.Parallel()
	mount, m := filepath.Join(t.TempDir(), "mount"), newMachine(t)
	m.prepare(true, queue.LogOptions{Name: "q", Path: filepath.Join(mount, "queues")})
	m.must(os.RemoveAll(mount))
	m.must(os.WriteFile(mount, nil, 0o600)) // No folder can be made there, even by root.
	m.must(publishKeys(m.start()))
}
