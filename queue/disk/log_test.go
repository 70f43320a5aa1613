package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
)

func (r *rig) wantRefused(c queue.Commit, cause string) {
	r.Helper()
	if _, err := c.Wait(); !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), cause) {
		r.Fatalf("the append gave %v, want a refusal with %q", err, cause)
	}
}

// onJournalSync returns a file system that calls a function in place of each sync of a journal file.
func onJournalSync(sync func() error) hookedFS {
	return hookedFS{before: func(op, path string) error {
		if op == "sync" && strings.HasSuffix(path, journalSuffix) {
			return sync()
		}
		return nil
	}}
}

// chargedButNotStored returns the part of the log's size that is in neither a segment nor the journal.
// Unlike Size, it does not change when a checkpoint copies entries to a segment in the background.
func (r *rig) chargedButNotStored() int64 {
	l := r.log.(*handle).log
	l.mu.Lock()
	defer l.mu.Unlock()
	stored := storedSizeOf(l.entries)
	for _, seg := range l.segments {
		stored += seg.size
	}
	return l.size.Load() - stored
}

func TestAFailedSyncIsRefusedAndCutOff(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	r := newRig(t, Options{FS: onJournalSync(func() error {
		if broken.Load() {
			return syscall.EIO
		}
		return nil
	})})
	var events []string
	for _, blocks := range []int{1, 1, 40, 3, 600} { // The last is larger than a journal file.
		var doomed []*queue.Block
		for range blocks {
			doomed = append(doomed, blocksOf(r.events(30)...)...)
		}
		broken.Store(true)
		r.wantRefused(r.log.Append(doomed), "input/output error")
		r.wantRefused(r.log.Append(doomed), "input/output error")
		r.want(events, 0)
		if r.backend.Ready() == nil {
			t.Fatal("Ready saw nothing wrong")
		}
		broken.Store(false)
		testkit.Eventually(t, "the disk to be ready", func() bool { return r.backend.Ready() == nil })
		if excess := r.chargedButNotStored(); excess != 0 {
			t.Fatalf("the refused appends count for %d bytes", excess)
		}
		events = append(events, r.add(r.events(30)...)...)
	}
	if !r.logs.has("cannot store events") || !r.logs.has("works again") {
		t.Errorf("the log has %s", r.logs.text.String())
	}
	r.reopen()
	r.wantWorking(events, 0)
}

func TestWaitingAppendsShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int32
		gate := make(chan struct{})
		r := newRig(t, Options{FS: onJournalSync(func() error {
			syncs.Add(1)
			<-gate
			return nil
		})})
		events := r.events(20)
		var commits []queue.Commit
		for _, e := range events {
			commits = append(commits, r.log.Append(blocksOf(e)))
			synctest.Wait()
		}
		r.want(nil, 0)
		if err := r.log.Remove(); !errors.Is(err, queue.ErrNotEmpty) {
			t.Fatalf("removing a log with appends in progress gave %v", err)
		}
		close(gate)
		closed := r.log
		check(t, closed.Close()) // That finishes them.
		if syncs.Load() != 2 {
			t.Fatalf("%d syncs, want 2", syncs.Load())
		}
		r.reopen()
		for i, c := range commits {
			if at, err := c.Wait(); at.Items != uint64(i) || err != nil {
				t.Fatalf("append %d is at %+v: %v", i, at, err)
			}
		}
		r.want(events, 0)
		r.wantRefused(closed.Append(blocksOf("late")), "closing")
	})
}

// descriptors counts the open files under a folder.
func descriptors(t *testing.T, dir string) (n int) {
	if runtime.GOOS != "linux" {
		t.Skip("descriptors are listed through /proc")
	}
	links, err := filepath.Glob("/proc/self/fd/*")
	check(t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target+"/", dir+"/") {
			n++
		}
	}
	return n
}

func TestALogHoldsNoDescriptor(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	if _, err := os.Stat(r.dir); err == nil {
		t.Fatal("a log that was never written has a folder")
	}
	r.fill(3)
	for _, err := range r.log.Scan(0) {
		check(t, err)
		if n := descriptors(t, r.dir); n != 0 {
			t.Fatalf("a log that is being scanned has %d descriptors", n)
		}
	}
}

func TestDiskIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{tick: time.Second})
		events := r.fill(5)
		names := r.segments()
		r.settle(r.peek(len(events))[1:], true)
		if got := r.segments(); !slices.Equal(got, names[:1]) {
			t.Fatalf("with one item waiting, %v are left of %v", got, names)
		}
		r.wantSizeKnown()
		r.reopen()
		r.want(events[:1], 0)
		end := r.log.End()
		r.settle(r.peek(1), false)
		time.Sleep(3 * time.Second)
		synctest.Wait()
		if got := r.segments(); len(got) > 0 || r.log.Size() != 0 {
			t.Fatalf("a drained log has %v and a Size of %d", got, r.log.Size())
		}
		r.reopen()
		if r.log.End() != end {
			t.Fatalf("the end went from %+v to %+v", end, r.log.End())
		}
		r.wantWorking(nil, 0)

		r.settle(r.peek(2), false)
		check(t, r.log.Remove())
		logs, err := r.backend.Logs()
		if len(logs) > 0 || err != nil || len(readFiles(t, filepath.Dir(r.dir))) > 0 {
			t.Fatalf("after Remove there is %v, %v", logs, err)
		}
	})
}

// Publishers, a reader, failing syncs, checkpoints and sweeps, all at once.
func TestAppendsAndDeliveryRace(t *testing.T) {
	t.Parallel()
	const publishers, each = 4, 250
	var syncs atomic.Int64
	var stopping atomic.Bool
	r := newRig(t, Options{tick: 200 * time.Microsecond, fileSize: 32 << 10, FS: onJournalSync(func() error {
		if syncs.Add(1)%17 == 0 && !stopping.Load() {
			return syscall.EIO
		}
		return nil
	})})
	r.log.Limit(1)
	appended, done := make(chan struct{}, 1), make(chan struct{})
	backlog, err := queue.OpenBacklog(r.log, queue.BacklogEvents{
		Damaged: func(lost queue.Mark) { t.Errorf("lost %+v", lost) },
		Appended: func() {
			select {
			case appended <- struct{}{}:
			default:
			}
		},
	})
	check(t, err)
	var wg sync.WaitGroup
	for p := range publishers {
		wg.Go(func() {
			for n := 0; n < each; {
				if _, err := r.log.Append(blocksOf(fmt.Sprintf("%d %d %300s", p, n, ""))).Wait(); err == nil {
					n++
				}
				if n%25 == 0 {
					time.Sleep(2 * time.Millisecond) // Long enough for a sweep.
				}
			}
		})
	}
	go func() {
		wg.Wait()
		close(done)
	}()
	defer wg.Wait()
	var next [publishers]int
	random := rand.New(rand.NewPCG(1, 1))
	for last := false; !last; {
		select {
		case <-appended:
		case <-done:
			last = true
		}
		for backlog.Waiting().Items > 0 {
			backlog.Cache(random.IntN(2) == 0)
			items, err := backlog.Peek(nil, queue.Mark{}, queue.Mark{Items: 7, Bytes: 1 << 20})
			check(t, err)
			for _, it := range items {
				var p, n int
				if _, err := fmt.Sscan(string(it.Data), &p, &n); err != nil || n != next[p] {
					t.Fatalf("got %.10q after %v", it.Data, next)
				}
				next[p]++
			}
			_, err = backlog.Settle(queue.Spans(items), random.IntN(10) == 0)
			check(t, err)
		}
	}
	backlog.Close()
	stopping.Store(true)
	r.reopen()
	if slices.Min(next[:]) != each || r.log.Size() != 0 || r.logs.has("damaged") {
		t.Fatalf("delivered %v, with %d bytes left\n%s", next, r.log.Size(), r.logs.text.String())
	}
}
