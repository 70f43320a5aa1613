package batcher_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sort"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// answerFunc is a scripted destination. It gets the numbers of a batch's items.
type answerFunc func(ctx context.Context, batch []int) batcher.Result

// harness is a Loop between a Store in memory and a scripted Sender, in fake time.
// Items are numbered from 0 in their ids, and have 10 bytes each.
type harness struct {
	*batcher.Loop
	settings batcher.Settings
	began    time.Time

	mu        sync.Mutex
	logs      [batcher.MainLog + 1]memoryLog
	delivered []int
	dead      []queue.Item
	moves     int // the items that were written to a deferred log
	gone      bool
	diskFull  bool
	sent      []string // each batch as "time:first-last"
}

func loopTest(t *testing.T, tune func(*schema.Queue), answer answerFunc, test func(*testing.T, *harness)) {
	synctest.Test(t, func(t *testing.T) {
		batcher.ForgetTurns()
		config := schema.DefaultQueue("q", "http://127.0.0.1/")
		config.MaxItems = 100
		tune(&config)
		h := &harness{began: time.Now()}
		for i := range h.logs {
			h.logs[i].mu = &h.mu
		}
		h.settings.Policy = batcher.PolicyOf(&config)
		h.settings.Sender = batcher.SenderFunc(func(ctx context.Context, items []queue.Item) batcher.Result {
			batch := numbers(items)
			h.mu.Lock()
			h.sent = append(h.sent, fmt.Sprintf("%v:%d-%d", time.Since(h.began), batch[0], batch[len(batch)-1]))
			h.mu.Unlock()
			return answer(ctx, batch)
		})
		h.start()
		defer func() { h.Close(0) }()
		test(t, h)
	})
}

func (h *harness) start() {
	h.Loop = batcher.NewLoop(h, slog.New(slog.DiscardHandler))
	h.Configure(h.settings)
}

// restart replaces the Loop with one that knows only what is stored.
func (h *harness) restart() {
	h.Close(0)
	h.start()
	h.after(0)
}

// useKeys gives each item the key that its number stands for.
func (h *harness) useKeys(keyOf func(n int) int) {
	h.settings.Revision = "keyed"
	h.settings.Key = func(item *queue.Item) ([]byte, bool) { return fmt.Append(nil, keyOf(int(item.ID.N))), true }
	h.Configure(h.settings)
}

func numbers(items []queue.Item) (ns []int) {
	for _, item := range items {
		ns = append(ns, int(item.ID.N))
	}
	return ns
}

// after lets fake time pass and the Loop come to rest.
func (h *harness) after(d time.Duration) {
	h.waiting() // Its lock orders what the test has read before what a timer now makes the Loop write.
	time.Sleep(d)
	synctest.Wait()
}

func (h *harness) add(n int) { h.addWith(n, queue.Item{Time: time.Now().UnixNano()}) }

func (h *harness) addWith(n int, item queue.Item) {
	h.mu.Lock()
	main := &h.logs[batcher.MainLog]
	if item.Data == nil {
		item.Data = make([]byte, 10)
	}
	for range n {
		item.ID.N = main.end.Items
		main.append(item)
	}
	h.mu.Unlock()
	h.Wake()
	synctest.Wait()
}

// change runs f under the lock that the scripted Sender takes before it answers.
func (h *harness) change(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *harness) waiting() int { return h.deferred() + int(h.logs[batcher.MainLog].Waiting().Items) }

func (h *harness) deferred() (n int) {
	for place := range batcher.MainLog {
		n += int(h.logs[place].Waiting().Items)
	}
	return n
}

func (h *harness) wantSent(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(h.sent, want) {
		t.Fatalf("sent %v, want %v", h.sent, want)
	}
}

func (h *harness) want(t *testing.T, delivered, dead []int) {
	t.Helper()
	if !slices.Equal(h.delivered, delivered) || !slices.Equal(numbers(h.dead), dead) {
		t.Fatalf("delivered %v and dead %v, want %v and %v", h.delivered, numbers(h.dead), delivered, dead)
	}
}

func (h *harness) Log(place batcher.Place) (batcher.Log, error) {
	if place != batcher.MainLog && h.logs[place].End().Items == 0 {
		return nil, nil
	}
	return &h.logs[place], nil
}

func (h *harness) Delivered(from batcher.Place, items []queue.Item) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.delivered = append(h.delivered, numbers(items)...)
	h.logs[from].settle(items)
}

var errDiskFull = errors.New("no space")

func (h *harness) Reject(from batcher.Place, items []queue.Item) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.diskFull {
		return errDiskFull
	}
	h.dead = append(h.dead, items...)
	h.logs[from].settle(items)
	return nil
}

func (h *harness) Defer(from, to batcher.Place, items []queue.Item) (batcher.Log, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.diskFull {
		return nil, errDiskFull
	}
	for _, item := range items {
		h.logs[to].append(item)
	}
	h.moves += len(items)
	h.logs[from].settle(items)
	return &h.logs[to], nil
}

func (h *harness) Split(from, to batcher.Place, delivered, deferred []queue.Item) (batcher.Log, error) {
	h.Delivered(from, delivered)
	return h.Defer(from, to, deferred)
}

func (h *harness) Gone(batcher.Outcome, string) {
	h.change(func() { h.gone = true })
	h.Configure(batcher.Settings{Mode: queue.Stopped})
}

// memoryLog is a batcher.Log that shares its harness's lock.
type memoryLog struct {
	mu    *sync.Mutex
	end   queue.Mark
	items []queue.Item
	bytes uint64
}

func (l *memoryLog) append(item queue.Item) {
	item.At = l.end
	l.items, l.end = append(l.items, item), item.End()
	l.bytes += uint64(len(item.Data))
}

func (l *memoryLog) search(at queue.Mark) int {
	return sort.Search(len(l.items), func(i int) bool { return l.items[i].At.Items >= at.Items })
}

// settle panics unless the items wait, and are in the log's order.
func (l *memoryLog) settle(items []queue.Item) {
	from := l.search(items[0].At)
	kept, next := l.items[:from], from
	for _, item := range items {
		for ; l.items[next].At != item.At; next++ {
			kept = append(kept, l.items[next])
		}
		next++
		l.bytes -= uint64(len(item.Data))
	}
	if len(kept) == 0 {
		l.items = l.items[next:]
	} else {
		l.items = append(kept, l.items[next:]...)
	}
}

func (*memoryLog) Cache(bool) {}

func (l *memoryLog) End() queue.Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

func (l *memoryLog) Waiting() queue.Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return queue.Mark{Items: uint64(len(l.items)), Bytes: l.bytes}
}

func (l *memoryLog) Peek(dst []queue.Item, from, limit queue.Mark) ([]queue.Item, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dst = dst[:0]
	var size uint64
	for _, item := range l.items[l.search(from):] {
		size += uint64(len(item.Data))
		if len(dst) > 0 && (uint64(len(dst)) >= limit.Items || size > limit.Bytes) {
			break
		}
		dst = append(dst, item)
	}
	return dst, nil
}

func (l *memoryLog) Read(_ context.Context, dst []queue.Item, from, limit queue.Mark) ([]queue.Item, func(), error) {
	items, err := l.Peek(dst, from, limit)
	return items, func() {}, err
}
