// Package queuetest is the conformance suite of queue.Backend: what the engine
// may rely on, whichever back end it runs on.
package queuetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/bulkhub/bulkhub/queue"
)

// Run tests a back end. storage makes a new, empty place to keep things, and
// returns the function that opens it, which is called again after each Close.
func Run(t *testing.T, storage func(t *testing.T) (open func() queue.Backend)) {
	for name, test := range map[string]func(*site){
		"appends are numbered and scanned in order": appendsInOrder,
		"concurrent appends each stay whole":        concurrentAppends,
		"a scan starts at any item":                 scanFromAnywhere,
		"large items survive":                       largeItems,
		"a watcher hears of appends":                watchLog,
		"a cursor survives a restart":               cursorSurvives,
		"settling gives storage back":               storageGivenBack,
		"a hole gives storage back":                 holeGivenBack,
		"logs are listed and removed":               listAndRemove,
		"a write reaches many logs":                 writeToManyLogs,
		"items move between logs":                   moveBetweenLogs,
		"items are found by arrival":                itemsByArrival,
		"a closed log refuses":                      closedLog,
		"a backlog follows its model":               backlogModel,
		"keys and values are arbitrary":             arbitraryKeys,
		"updates are atomic":                        atomicUpdates,
		"key watchers see every change":             watchKeys,
		"calls reach the holder":                    calls,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &site{T: t, open: storage(t)}
			s.Backend = s.open()
			t.Cleanup(s.close)
			test(s)
		})
	}
}

// site is a test with its back end.
type site struct {
	*testing.T
	queue.Backend
	open    func() queue.Backend
	closers []func()
}

func (s *site) close() {
	for i := len(s.closers) - 1; i >= 0; i-- {
		s.closers[i]()
	}
	s.closers = nil
	s.must(s.Close())
}

func (s *site) restart() {
	s.close()
	s.Backend = s.open()
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) log(name string) queue.Log {
	s.Helper()
	log, err := s.OpenLog(queue.LogOptions{Name: name})
	s.must(err)
	s.closers = append(s.closers, func() { s.must(log.Close()) })
	return log
}

// heldLog opens a log whose cursor this node may move.
func (s *site) heldLog(name string) queue.Log {
	s.Helper()
	log := s.log(name)
	s.closers = append(s.closers, Hold(s.T, s.Backend, name, nil))
	return log
}

// Serve is a queue.Holder that has nothing to close.
type Serve func(ctx context.Context, request []byte) ([]byte, error)

// Serve implements queue.Holder.
func (f Serve) Serve(ctx context.Context, request []byte) ([]byte, error) { return f(ctx, request) }

// Close implements queue.Holder.
func (Serve) Close() {}

// Hold competes for a job, and returns once this node has it.
func Hold(t testing.TB, b queue.Leases, name string, serve Serve) (release func()) {
	t.Helper()
	started := make(chan struct{}, 1)
	release, err := b.Compete(name, func() (queue.Holder, error) {
		select {
		case started <- struct{}{}:
		default:
		}
		return serve, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	<-started
	return release
}

// Blocks encodes an item for each text.
func Blocks(texts ...string) []*queue.Block {
	items := make([]queue.Item, len(texts))
	for i, text := range texts {
		items[i].Data = []byte(text)
	}
	queue.Stamp(items, queue.NewIDs(len(items)))
	return queue.Encode(items)
}

// Append stores an item for each text, and returns the place of the first.
func Append(t testing.TB, log queue.Log, texts ...string) queue.Mark {
	t.Helper()
	at, err := log.Append(Blocks(texts...)).Wait()
	if err != nil {
		t.Fatal(err)
	}
	return at
}

// Waiting returns the text of each item that is not settled.
func Waiting(t testing.TB, log queue.Log) (texts []string) {
	t.Helper()
	for it, err := range queue.Items(log, 0) {
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(it.Data))
	}
	return texts
}

// Noise returns bytes that do not compress, the same for each seed.
func Noise(seed, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte([]byte(fmt.Sprintf("%032d", seed)))).Read(data) // It never fails.
	return string(data)
}
