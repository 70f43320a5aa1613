package store

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
)

// fixture is a Store on a real disk. Its changes can be made to fail, and its disk to seem nearly full.
type fixture struct {
	*Store
	t       *testing.T
	dir     string
	limit   int64
	keepFor time.Duration
	disk    *disk.Backend
	holder  *holder

	changesFail, diskLow atomic.Bool
}

type spyBackend struct {
	queue.Backend
	f *fixture
}

func (b spyBackend) Write(w queue.Write) queue.Commit {
	if b.f.changesFail.Load() && w.Appends[0].Log == b.f.holder.changes {
		return failedCommit{}
	}
	return queue.Submit(b.Backend, w)
}

func (b spyBackend) Spaces() []queue.Space { return []queue.Space{{Low: b.f.diskLow.Load()}} }

func (b spyBackend) Compete(name string, start func() (queue.Holder, error)) (func(), error) {
	return b.Backend.Compete(name, func() (queue.Holder, error) {
		h, err := start()
		b.f.holder, _ = h.(*holder)
		return h, err
	})
}

type failedCommit struct{}

func (failedCommit) Wait() (queue.Mark, error) {
	return queue.Mark{}, errors.New("the disk has failed")
}

var silent = slog.New(slog.DiscardHandler)

func newFixture(t *testing.T, maxSize int64) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), limit: maxSize}
	f.open()
	t.Cleanup(f.shut)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open() {
	var err error
	f.disk, err = disk.Open(disk.Options{Dir: f.dir, NoSync: true, Logger: silent})
	f.must(err)
	f.Store, err = Open(spyBackend{f.disk, f}, f.limit, silent)
	f.must(err)
	f.retainFor(f.keepFor)
}

func (f *fixture) retainFor(d time.Duration) {
	f.keepFor = d
	f.Configure(f.limit, d)
}

func (f *fixture) shut() { f.must(errors.Join(f.Close(), f.disk.Close())) }

func (f *fixture) restart() {
	f.shut()
	f.open()
}

func (f *fixture) put(sender string, body []byte) error {
	return f.putMeta(&queue.Meta{Sender: sender, Path: "/hooks/" + sender, Method: http.MethodPost}, body)
}

func (f *fixture) putMeta(meta *queue.Meta, body []byte) error {
	commit := func(log queue.Log, blocks []*queue.Block) error { return second(log.Append(blocks).Wait()) }
	return f.Add(context.Background(), queue.Item{Meta: meta, Data: body}, commit)
}

func (f *fixture) delete(ids ...uint64) error {
	return second(f.Delete(context.Background(), Deletion{IDs: ids, Strict: true}))
}

func (f *fixture) deleteAll(sender string) (n uint64, _ error) {
	ctx := context.Background()
	for page, err := range f.Pages(ctx, Query{Range: Range{Sender: sender}, NumbersOnly: true}) {
		deleted, deleteErr := f.Delete(ctx, Deletion{IDs: Numbers(page)})
		n += deleted
		if err != nil || deleteErr != nil {
			return n, errors.Join(err, deleteErr)
		}
	}
	f.Reclaim(ctx)
	return n, nil
}

// reclaimAll gives back all the storage that can be.
func (f *fixture) reclaimAll() {
	for more := true; more; {
		var err error
		more, err = f.holder.reclaim(context.Background(), 0)
		f.must(err)
	}
}

func (f *fixture) saveSnapshot() {
	f.must(f.holder.withIndex(func(*index) { f.holder.unsaved.Items = snapshotAfterItems }))
	f.must(f.holder.saveSnapshotIfDue())
}

func (f *fixture) all(q Query) (records []Record) {
	for page, err := range f.Pages(context.Background(), q) {
		f.must(err)
		records = append(records, page...)
	}
	return records
}

func (f *fixture) ids() []uint64 { return Numbers(f.all(Query{Limit: 100})) }

func (f *fixture) retainedIDs() []uint64 { return Numbers(f.all(Query{Range: Range{Retained: true}})) }

func (f *fixture) newest() uint64 {
	page, err := f.Page(context.Background(), Query{Range: Range{Newest: true}, Limit: 1})
	f.must(err)
	return page[0].Number
}

func second[T any](_ T, err error) error { return err }

func noise(random *rand.Rand, n int) []byte {
	body := make([]byte, n)
	for i := range body {
		body[i] = byte(random.Uint32())
	}
	return body
}
