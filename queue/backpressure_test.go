package queue_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

func TestPublishersWaitOnlyForAFastReaderThatIsFallingBehind(t *testing.T) {
	const longest = 20 * time.Millisecond
	for _, c := range []struct {
		name            string
		waitingMiB      int
		batchTook, idle time.Duration // for the last batch, of 1 MiB, and since then
		want            time.Duration
	}{
		{"falling behind", 10, 5 * time.Millisecond, 0, longest},
		{"keeping up", 2, 5 * time.Millisecond, 0, 0},
		{"far behind", 30, 5 * time.Millisecond, 0, 0},
		{"slow destination", 10, 50 * time.Millisecond, 0, 0},
		{"destination gone", 10, 5 * time.Millisecond, time.Second, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := backlogOfMiB(t, c.waitingMiB+2)
				settleMiB(t, b, 0)
				time.Sleep(c.batchTook)
				settleMiB(t, b, 1)
				time.Sleep(c.idle)

				began := time.Now()
				b.AwaitReader(began.Add(longest))
				if waited := time.Since(began); waited != c.want {
					t.Fatalf("waited %v, want %v", waited, c.want)
				}
			})
		})
	}
}

func TestTheWaitEndsOnceTheReaderHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := backlogOfMiB(t, 9)
		settleMiB(t, b, 0)
		settleMiB(t, b, 1)
		time.AfterFunc(4500*time.Microsecond, func() { settleMiB(t, b, 2) })
		began := time.Now()
		b.AwaitReader(began.Add(time.Second))
		if waited := time.Since(began); waited != 5*time.Millisecond {
			t.Fatalf("waited %v", waited)
		}
	})
}

// hungLog is a log whose cursor is saved only once resume is closed.
type hungLog struct {
	memoryLog
	saving, resume chan struct{}
}

func (l *hungLog) SaveCursor(*queue.Cursor, bool) error {
	close(l.saving)
	<-l.resume
	return nil
}

func TestPublishersDoNotWaitForACursorToBeSaved(t *testing.T) {
	log := &hungLog{memoryLog{end: markAtMiB(10)}, make(chan struct{}), make(chan struct{})}
	b := openBacklog(t, log, new(queue.Mark))
	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(log.resume)
	calls.Go(func() { settleMiB(t, b, 0) })
	<-log.saving

	returned := make(chan struct{})
	calls.Go(func() {
		b.AwaitReader(time.Now().Add(time.Millisecond))
		close(returned)
	})
	select {
	case <-returned:
	case <-time.After(10 * time.Second):
		t.Fatal("a publisher waits past its deadline")
	}
}

func TestSmallRequestsGetNoBackpressureAndLargeOnesLittle(t *testing.T) {
	if small, huge := queue.MaxBackpressure(4<<10), queue.MaxBackpressure(1<<30); small != 0 || huge > time.Second/10 {
		t.Fatalf("a small request may wait %v, and a huge one %v", small, huge)
	}
}

// backlogOfMiB returns a backlog of so many items of 1 MiB, which cannot be read.
func backlogOfMiB(t *testing.T, items int) *queue.Backlog {
	return openBacklog(t, &memoryLog{end: markAtMiB(items)}, new(queue.Mark))
}

func markAtMiB(n int) queue.Mark { return queue.Mark{Items: uint64(n), Bytes: uint64(n) << 20} }

func settleMiB(t *testing.T, b *queue.Backlog, item int) {
	_, err := b.Settle([]queue.Span{{From: markAtMiB(item), To: markAtMiB(item + 1)}}, false)
	check(t, err)
}
