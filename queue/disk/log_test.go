package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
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
	"github.com/bulkhub/bulkhub/queue"
)

func (r *rig) wantRefused(c queue.Commit, cause string) {
	r.Helper()
	if _, err := c.Wait(); !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), cause) {
		r.Fatalf("the append gave %v, want a refusal with %q", err, cause)
	}
}

func TestAFailedSyncIsRefusedAndCutOff(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	r := newRig(t, Options{sync: func(*os.File) error {
		if broken.Load() {
			return syscall.EIO
		}
		return nil
	}})
	r.log.Limit(1)
	var events []string
	// The failure meets an empty log, a tail with room, and segments that turn over within the group.
	for _, blocks := range []int{1, 1, 40, 3, 40} {
		var doomed []*queue.Block
		for range blocks {
			doomed = append(doomed, blocksOf(r.events(30)...)...)
		}
		broken.Store(true)
		r.wantRefused(r.log.Append(doomed), "input/output error")
		r.wantRefused(r.log.Append(doomed), "input/output error")
		r.want(events, 0)
		r.wantSizeKnown()
		broken.Store(false)
		events = append(events, r.add(r.events(30)...)...)
	}
	if !r.logs.has("cannot store events") || !r.logs.has("works again") {
		t.Errorf("the log has %s", r.logs.text.String())
	}
	r.reopen()
	r.wantWorking(events, 0)
}

// A limit on the size of files makes writes fail part of the way through. It holds for
// the whole process, so the test runs in one of its own.
func TestAFailedWriteIsRefusedAndCutOff(t *testing.T) {
	t.Parallel()
	if os.Getenv("BULKHUB_TEST_ALONE") == "" {
		child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "BULKHUB_TEST_ALONE=1")
		if out, _ := child.CombinedOutput(); !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%s", out)
		}
		return
	}
	r := newRig(t, Options{})
	events := r.add(r.events(20)...)
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	for _, room := range []uint64{0, 1, 20, 60} {
		low := syscall.Rlimit{Cur: uint64(r.log.Size()) + room, Max: limit.Max}
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &low))
		commit := r.log.Append(blocksOf(r.events(20)...))
		_, _ = commit.Wait()
		unready := r.backend.Ready()
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
		if r.wantRefused(commit, "file too large"); unready == nil {
			t.Fatal("Ready saw nothing wrong")
		}
		check(t, r.backend.Ready())
		events = append(events, r.add(r.events(2)...)...)
		r.want(events, 0)
	}
	r.reopen()
	r.wantWorking(events, 0)
}

func TestOneOfSeveralOverlappingSyncsFails(t *testing.T) {
	for failing := range maxSyncs {
		synctest.Test(t, func(t *testing.T) {
			started := make(chan chan error, maxSyncs)
			var held atomic.Bool
			r := newRig(t, Options{sync: func(*os.File) error {
				time.Sleep(slowSync)
				if !held.Load() {
					return nil
				}
				result := make(chan error)
				started <- result
				return <-result
			}})
			r.log.Limit(1)
			var events []string
			for range slowAfter {
				events = append(events, r.add(r.events(1)...)...)
			}
			held.Store(true)
			var commits []queue.Commit
			var results []chan error
			stored := len(events)
			for i := range maxSyncs {
				var blocks []*queue.Block
				for range 5 {
					batch := r.events(50)
					if blocks = append(blocks, blocksOf(batch...)...); i < failing {
						events = append(events, batch...)
					}
				}
				commits = append(commits, r.log.Append(blocks))
				results = append(results, <-started)
			}
			held.Store(false)
			for i, result := range slices.Backward(results) { // The later syncs end first.
				r.want(events[:stored], 0)
				if i == failing {
					result <- syscall.EIO
				} else {
					result <- nil
				}
				synctest.Wait()
			}
			for i, c := range commits {
				if _, err := c.Wait(); (err == nil) != (i < failing) {
					t.Fatalf("sync %d failed, and append %d gave %v", failing, i, err)
				}
			}
			r.wantSizeKnown()
			r.wantWorking(events, 0)
		})
	}
}

func TestWaitingAppendsShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int32
		gate := make(chan struct{})
		r := newRig(t, Options{sync: func(*os.File) error {
			syncs.Add(1)
			<-gate
			return nil
		}})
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
		r.reopen() // Closing finishes them.
		for i, c := range commits {
			if at, err := c.Wait(); at.Items != uint64(i) || err != nil {
				t.Fatalf("append %d is at %+v: %v", i, at, err)
			}
		}
		if r.want(events, 0); syncs.Load() != 2 {
			t.Fatalf("%d syncs, want 2", syncs.Load())
		}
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

func TestAnIdleLogHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{idle: time.Second})
		if _, err := os.Stat(r.dir); err == nil {
			t.Fatal("a log that was never written has a folder")
		}
		held := func() (int, bool) {
			stacks := make([]byte, 1<<20)
			return descriptors(t, r.dir), strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "(*committer).run")
		}
		events := r.fill(3)
		if n, running := held(); n != 1 || !running {
			t.Fatalf("a busy log has %d descriptors, and a goroutine: %v", n, running)
		}
		r.settle(r.peek(5), false)
		time.Sleep(3 * time.Second)
		synctest.Wait()
		if n, running := held(); n != 0 || running {
			t.Fatalf("an idle log has %d descriptors, and a goroutine: %v", n, running)
		}
		r.wantWorking(events[5:], 0)
	})
}

func TestDiskIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{idle: time.Second})
		events := r.fill(5)
		names := r.segments()
		r.settle(r.peek(len(events))[1:], true)
		if got := r.segments(); !slices.Equal(got, []string{names[0], names[len(names)-1]}) {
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
		if r.reopen(); r.log.End() != end {
			t.Fatalf("the end went from %+v to %+v", end, r.log.End())
		}
		r.wantWorking(nil, 0)

		r.settle(r.peek(2), false)
		check(t, r.log.Remove())
		if logs, err := r.backend.Logs(); len(logs) > 0 || err != nil || len(readFiles(t, filepath.Dir(r.dir))) > 0 {
			t.Fatalf("after Remove there is %v, %v", logs, err)
		}
	})
}

// Publishers, a reader, failing syncs, turnover and a writer that keeps coming to rest, all at once.
func TestAppendsAndDeliveryRace(t *testing.T) {
	t.Parallel()
	const publishers, each = 4, 250
	var syncs atomic.Int64
	r := newRig(t, Options{idle: 200 * time.Microsecond, sync: func(*os.File) error {
		n := syncs.Add(1)
		if n/20%2 == 1 {
			time.Sleep(slowSync)
		}
		if n%17 == 0 {
			return syscall.EIO
		}
		return nil
	}})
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
					time.Sleep(2 * time.Millisecond) // Long enough for the writer to rest.
				}
			}
		})
	}
	go func() { wg.Wait(); close(done) }()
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
	if r.reopen(); slices.Min(next[:]) != each || r.log.Size() != 0 || r.logs.has("damaged") {
		t.Fatalf("delivered %v, with %d bytes left\n%s", next, r.log.Size(), r.logs.text.String())
	}
}
