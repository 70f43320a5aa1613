package engine_test

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/vfs"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/queue/queuetest"
	"github.com/bulkhub/bulkhub/schema"
)

func noise(seed, size int) []queue.Item {
	items := []queue.Item{{Data: []byte(queuetest.Noise(seed, size))}}
	queue.Stamp(items, queue.NewIDs(1))
	return items
}

func TestDropOldestStopsAtItsCapOnADiskThatFails(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.config.MaxSize, m.config.WhenFull = 100<<10, schema.DropOldest
	for what, failing := range map[string]*atomic.Bool{"deletions": &m.files.deletions, "syncs": &m.files.syncs} {
		q := m.start()
		for i := range 90 {
			m.must(store(q, noise(i, 1000), engine.Published))
		}
		m.stop()
		q = m.start()
		failing.Store(true)
		for range 20 { // The publisher tries again and again.
			if store(q, noise(0, 15_000), engine.Published) == nil {
				break
			}
		}
		failing.Store(false)
		if n := m.waiting(); n < 50 {
			t.Errorf("while %s failed, all but %d items were dropped", what, n)
		}
		m.stop()
	}
}

func TestInvalidLinesCountAgainstMaxSize(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.config.MaxSize = 100 << 10
	var tx engine.Transaction
	m.must(tx.AddDeadLetters(noise(1, 1<<20), m.start()))
	if err := tx.Commit(); !fault.Is(err, fault.TooLarge) {
		t.Fatalf("dead letters of ten times the max_size got %v", err)
	}
}

func TestALowerCapDropsOnlyAPartOfALargeRequest(t *testing.T) {
	t.Parallel()
	for _, items := range []int{200, 3000} { // one block, and many
		for _, inSegments := range []bool{false, true} {
			m := newMachine(t)
			m.config.MaxSize, m.config.WhenFull = 1<<30, schema.DropOldest
			var request []queue.Item
			for i := range items {
				request = append(request, noise(i, 1000)...)
			}
			m.must(store(m.start(), request, engine.Published))
			if inSegments {
				m.stop()
				m.openEngine()
			}
			fit := items / 3
			m.config.MaxSize = schema.Size(fit * 1000)
			q := m.reload()
			m.engine.ApplyCaps()
			m.must(store(q, noise(0, 1000), engine.Published))
			if n := m.waiting(); n > fit || n < fit*3/4 {
				t.Errorf("of %d items, %d fit and %d were kept; in segments: %v", items, fit, n, inSegments)
			}
		}
	}
}

// Such an event takes up many times its own bytes.
func TestDropOldestTakesSmallStepsAmongTinyEvents(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.config.MaxSize, m.config.WhenFull = 64<<10, schema.DropOldest
	q := m.start()
	var published uint64
	for q.Counters().Dropped == 0 {
		m.must(store(q, noise(0, 4), engine.Published))
		published++
	}
	if dropped := q.Counters().Dropped; dropped > published/4 {
		t.Fatalf("one event made it drop %d of %d", dropped, published)
	}
}

// slowPathFS takes long to sync what lies under a path. Its disks seem small, which makes the journal's files so.
type slowPathFS struct {
	failingFS
	path string
}

func (*slowPathFS) Space(string) (total, free int64) { return 2 << 20, 1 << 40 }

func (f *slowPathFS) OpenFile(path string, flag int) (vfs.File, error) {
	file, err := f.failingFS.OpenFile(path, flag)
	if strings.HasPrefix(path, f.path) {
		return slowFile{file}, err
	}
	return file, err
}

type slowFile struct{ vfs.File }

func (slowFile) Sync() error {
	time.Sleep(500 * time.Millisecond)
	return nil
}

func TestAWriteThatWaitsForASlowPathLocksNoOtherQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, files := newMachine(t), &slowPathFS{path: t.TempDir()}
		var err error
		m.backend, err = disk.Open(disk.Options{Dir: m.dir, FS: files, Logger: slog.New(slog.DiscardHandler)})
		m.must(err)
		m.engine, err = openEngine(m.backend)
		m.must(err)
		m.config.MaxSize = 1 << 30
		near := m.reload()
		m.config.ID, m.config.Path = "far", files.path
		m.reload()
		far, err := m.engine.Queue("far")
		m.must(err)

		for waited, n := false, 0; !waited; n++ {
			done := make(chan error, 1)
			go func() {
				var tx engine.Transaction
				done <- errors.Join(tx.Add(noise(n, 20_000), near, far), tx.Commit())
			}()
			synctest.Wait()
			waited = len(done) == 0
			if !near.CapacityIsFree() {
				t.Error("the write holds up the publishers of the other queue")
			}
			<-done // It may be refused.
			if n > 100 {
				t.Fatal("no write has waited")
			}
		}
	})
}
