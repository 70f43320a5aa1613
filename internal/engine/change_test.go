package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// reloader is an engine with one queue, and the back end under it, which can be made to misbehave.
type reloader struct {
	*testing.T
	queue.Backend
	engine     *engine.Engine
	config     schema.Queue
	competing  func() // is called half way through a change
	switching  func() // is called when a change switches the routes
	unreadable atomic.Bool
	unwritable atomic.Bool
}

func newReloader(t *testing.T) *reloader {
	logger := slog.New(slog.DiscardHandler)
	r := &reloader{T: t, config: schema.DefaultQueue("q", "http://127.0.0.1/")}
	r.competing, r.switching = func() {}, func() {}
	r.config.Concurrency, r.config.MinItems, r.config.MaxItems = 4, 1000, 1000 // It sends nothing.
	local, err := disk.Open(disk.Options{Dir: t.TempDir(), NoSync: true, Logger: logger})
	r.must(err)
	r.Backend = local
	r.engine, err = openEngine(r)
	r.must(err)
	t.Cleanup(func() { r.must(errors.Join(r.engine.Close(), local.Close())) })
	return r
}

func (r *reloader) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *reloader) Compete(name string, start func() (queue.Holder, error)) (func(), error) {
	r.competing()
	return r.Backend.Compete(name, start)
}

func (r *reloader) Get(key string) ([]byte, error) {
	if r.unreadable.Load() {
		return nil, errors.New("no quorum")
	}
	return r.Backend.Get(key)
}

func (r *reloader) Update(key string, change func([]byte) ([]byte, error)) error {
	if r.unwritable.Load() {
		return errors.New("the disk is full")
	}
	return r.Backend.Update(key, change)
}

func (r *reloader) reload() *engine.Queue {
	r.Helper()
	failing := batcher.SenderFunc(func(context.Context, []queue.Item) batcher.Result { return batcher.Result{} })
	plan, err := r.engine.Prepare(engine.Change{Put: []engine.Spec{specOf(r.config, failing)}})
	r.must(err)
	plan.Commit(r.switching)
	q, err := r.engine.Queue("q")
	r.must(err)
	return q
}

func publishKeys(q *engine.Queue) error {
	items := make([]queue.Item, 20)
	for i := range items {
		items[i].Data = fmt.Appendf(nil, `{"k":%d}`, i)
	}
	queue.Stamp(items, queue.NewIDs(len(items)))
	return store(q, items, engine.Published)
}

func TestPublishingDuringAChangeOfPathAndConcurrency(t *testing.T) {
	path, r := t.TempDir(), newReloader(t)
	q := r.reload()
	var during error
	r.competing = func() { during = publishKeys(q) }
	r.config.Path, r.config.Concurrency = path, 1
	r.reload()
	if !fault.Is(during, fault.Unavailable) {
		t.Errorf("half way, a publisher got %v", during)
	}
	r.must(publishKeys(q))
}

func TestAQueueWithAKeyTakesANewPathAndALowerConcurrencyAtOnce(t *testing.T) {
	for _, storeFails := range []bool{false, true} {
		path, r := t.TempDir(), newReloader(t)
		r.config.Key = "k"
		q := r.reload()
		var during error
		r.switching = func() { during = publishKeys(q) }
		r.unwritable.Store(storeFails)
		r.config.Path, r.config.Concurrency = path, 2
		r.reload()
		r.must(during)
		r.must(publishKeys(q))
		r.wantEachKeyInOneSubqueue(q)
	}
}

func TestSubqueuesKeepTheirModesUnderANewPath(t *testing.T) {
	path, r := t.TempDir(), newReloader(t)
	subs := r.reload().Subqueues()
	r.must(errors.Join(subs[0].Stop(t.Context()), subs[2].StartOne(t.Context()), subs[3].Stop(t.Context())))
	r.config.Concurrency = 3
	for _, r.config.Path = range []string{path, ""} {
		var modes []queue.Mode
		for _, sub := range r.reload().Subqueues() {
			modes = append(modes, sub.Mode())
		}
		if want := []queue.Mode{queue.Stopped, queue.Running, queue.OneByOne}; !slices.Equal(modes, want) {
			t.Errorf("under the path %q the modes are %v, want %v", r.config.Path, modes, want)
		}
	}
}

func TestANewQueueUsesAllItsSubqueuesFromItsFirstItem(t *testing.T) {
	r := newReloader(t)
	r.config.Key = "k"
	var during error
	r.switching = func() { during = publishKeys(r.engine.Queues()[0]) }
	q := r.reload()
	r.must(during)
	for _, sub := range q.Subqueues() {
		if !sub.HasWaiting() {
			t.Errorf("%s has none of the 20 keys", sub.Name())
		}
	}
}

func TestKeysStayInTheirSubqueuesThroughAReloadInAnOutage(t *testing.T) {
	r := newReloader(t)
	r.config.Key = "k"
	q := r.reload()
	r.must(publishKeys(q))
	r.unreadable.Store(true)
	r.config.MaxItems++
	r.must(publishKeys(r.reload()))
	r.wantEachKeyInOneSubqueue(q)
}

// Another node may see the queue empty just before this one stores items by the old number of subqueues.
func TestKeysStayInTheirSubqueuesWhenAnotherNodeMovesOn(t *testing.T) {
	r := newReloader(t)
	r.config.Key = "k"
	r.must(publishKeys(r.reload()))
	r.config.Concurrency = 7
	q := r.reload()
	r.must(queue.Put(r, "spread/q", []byte("7")))
	r.config.MaxItems++
	r.must(publishKeys(r.reload()))
	r.wantEachKeyInOneSubqueue(q)
}

func TestAKeyThatReturnsDoesNotOvertakeTheBacklogOfOneSubqueue(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		r := newReloader(t)
		r.config.Key = "k"
		r.reload()
		r.config.Key, r.config.Concurrency = "", 1
		r.must(publishKeys(r.reload()))
		r.config.Key, r.config.Concurrency = "k", concurrency
		q := r.reload()
		r.must(publishKeys(q))
		r.wantEachKeyInOneSubqueue(q)
	}
}

func TestKeysStayInTheirSubqueuesWhenTheKeyIsLeftOutForAWhile(t *testing.T) {
	r := newReloader(t)
	r.config.Key = "k"
	r.must(publishKeys(r.reload()))
	r.config.Key, r.config.Concurrency = "", 1
	r.reload()
	r.config.Key = "k"
	q := r.reload()
	r.must(publishKeys(q))
	r.wantEachKeyInOneSubqueue(q)
}

func (r *reloader) wantEachKeyInOneSubqueue(q *engine.Queue) {
	r.Helper()
	homes := map[string]string{}
	for _, sub := range q.Subqueues() {
		for it, err := range sub.Items(r.Context()) {
			r.must(err)
			if home, seen := homes[string(it.Data)]; seen && home != sub.Name() {
				r.Fatalf("%s is in both %s and %s", it.Data, home, sub.Name())
			}
			homes[string(it.Data)] = sub.Name()
		}
	}
	if len(homes) != 20 {
		r.Fatalf("%d keys wait", len(homes))
	}
}

func TestAPinnedOrphanTakesItemsUntilItIsUnpinned(t *testing.T) {
	for _, written := range []bool{false, true} {
		r := newReloader(t)
		q := r.reload()
		unpin := q.Pin()
		r.must(apply(r.engine, engine.Change{Retire: []string{"q"}}))
		if len(r.engine.Queues()) != 1 {
			t.Fatal("the queue was removed while it was pinned")
		}
		if written {
			r.must(publishKeys(q))
		}
		unpin()
		r.engine.SweepOrphans()
		if kept := len(r.engine.Queues()) == 1; kept != written {
			t.Errorf("written is %v, but kept is %v", written, kept)
		}
	}
}
