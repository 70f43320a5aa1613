package disk

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// holding returns the names of the files that hold a text.
func (f files) holding(text string) []string {
	names := slices.Sorted(maps.Keys(f))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(f[name], text) })
}

// smallJournal is a data folder as a kill left it, with three groups of two events, each on a page of its own.
type smallJournal struct {
	files
	events []string
	name   string // of the journal file
}

func (r *rig) smallJournal() (s smallJournal) {
	for range 3 {
		s.events = append(s.events, r.add(r.events(2)...)...)
	}
	s.files = r.kill()
	s.name = s.holding(s.events[0])[0]
	return s
}

// group returns the range of the journal file that a group takes up.
func (s smallJournal) group(n int) (from, to int) {
	from = firstFrameAt + n*pageSize
	return from, from + len(strings.TrimRight(s.files[s.name][from:from+pageSize], "\x00"))
}

func TestAFlippedByteInTheJournalCostsOnlyItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{fileSize: 32 << 10})
	s := r.smallJournal()
	flipped := func(at int) { r.restart(s.files, files{s.name: flip(s.files[s.name], at, 0x10)}) }
	for _, at := range []int{0, 3, 14, pageSize + 14} { // The header has a copy.
		flipped(at)
		r.wantWorking(s.events, 0)
	}
	from, to := s.group(1)
	for at := from; at < to; at += 3 {
		flipped(at)
		r.wantWorking(slices.Concat(s.events[:2], s.events[4:]), 2)
		if kept := readFiles(t, filepath.Join(r.opts.Dir, "journal", "damaged")); len(kept) != 1 {
			t.Fatalf("after a flip at %d, %d files were kept aside", at, len(kept))
		}
	}
	from, to = s.group(2)
	for at := from; at < to; at += 3 { // Nothing vouches for the last group, so it is taken for torn.
		flipped(at)
		r.want(s.events[:4], 0)
		later := r.add(r.events(1)...)
		r.restart(r.kill())
		r.wantWorking(slices.Concat(s.events[:4], later), 0)
	}
}

func TestAnEventThatLooksLikeAFrameStaysAnEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	first := r.add("settled long ago")
	now := readFiles(t, r.opts.Dir)
	name := now.holding(first[0])[0]
	copied := r.add(now[name][:firstFrameAt+pageSize]) // It has the present salt.
	last := r.add(r.events(1)...)
	left := r.kill()
	r.restart(left)
	r.want(slices.Concat(first, copied, last), 0)
	r.restart(left, files{name: flip(left[name], firstFrameAt+pageSize, 1)})
	r.want(slices.Concat(first, last), 1)
}

func TestAReusedFileBringsNothingBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{fileSize: 32 << 10})
	for range 100 {
		r.add(r.events(1)...)
		r.settle(r.peek(1), false)
		r.backend.journal.awaitFreeFile()
	}
	waiting := r.add(r.events(1)...)
	left := r.kill()
	if used := left.holding("event "); len(used) > 4 || strings.HasPrefix(used[len(used)-1], "queues") {
		t.Fatalf("events that were delivered at once took up %v", used)
	}
	r.restart(left)
	r.wantWorking(waiting, 0)
}

func TestAFanOutIsInTheJournalOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{fileSize: 1 << 20})
	var write queue.Write
	blocks := blocksOf("for everyone")
	for i := range 200 {
		log := r.openLog(queue.LogOptions{Name: fmt.Sprint(i)})
		write.Appends = append(write.Appends, queue.Append{Log: log, Blocks: blocks})
	}
	_, err := r.backend.Write(write).Wait()
	check(t, err)
	r.backend.journal.sweep(sweeping) // So little rides in the journal, and needs no folder.
	left := r.kill()
	if names := left.holding("for everyone"); len(names) != 1 || strings.Count(left[names[0]], "for everyone") != 1 {
		t.Fatalf("the event is in %v", names)
	}
	r.restart(left)
	if got := queuetest.Waiting(t, r.openLog(queue.LogOptions{Name: "199"})); len(got) != 1 {
		t.Fatalf("the last log has %q", got)
	}
}

func TestDeliveredBytesLeaveAQuietDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{tick: 500 * time.Millisecond, fileSize: 32 << 10})
		for range 40 {
			r.add("a secret")
			r.settle(r.peek(1), false)
		}
		kept := r.add("not yet delivered")
		time.Sleep(5 * time.Second)
		synctest.Wait()
		if names := readFiles(t, r.opts.Dir).holding("a secret"); len(names) > 0 {
			t.Fatalf("it is still in %v", names)
		}
		r.wantWorking(kept, 0)
	})
}

func TestDeliveredBytesLeaveOnceAFailingDiskWorks(t *testing.T) {
	for _, failing := range []string{"a new journal file", "a copy"} {
		synctest.Test(t, func(t *testing.T) {
			var broken atomic.Bool
			files := hookedFS{before: func(op, path string) error {
				hit := map[string]bool{"a new journal file": filepath.Base(path) == "journal", "a copy": op == "rename"}
				if broken.Load() && hit[failing] {
					return syscall.ENOSPC
				}
				return nil
			}}
			r := newRig(t, Options{tick: 500 * time.Millisecond, FS: files})
			r.add("a secret")
			r.settle(r.peek(1), false)
			kept := r.add(queuetest.Noise(1, 100_000))
			for _, state := range []bool{true, false} {
				broken.Store(state)
				time.Sleep(10 * time.Second)
				synctest.Wait()
			}
			if names := readFiles(t, r.opts.Dir).holding("a secret"); len(names) > 0 {
				t.Errorf("after %s had failed, it is still in %v", failing, names)
			}
			r.wantWorking(kept, 0)
		})
	}
}

func TestASegmentThatACrashLeftUnfinishedIsDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	events := r.add("waits")
	r.close()
	writeFiles(t, r.dir, files{filepath.Join(stagingFolder, segmentName(1)): "a secret"})
	r.open()
	if names := r.snapshot().holding("a secret"); len(names) > 0 {
		t.Errorf("%v is still there", names)
	}
	r.wantWorking(events, 0)
}

func TestOnlyALogThatIsBehindIsCompressedInTheJournal(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	event := strings.Repeat("much the same ", 4000)
	grows := func() int64 {
		before := r.log.Size()
		r.add(event)
		return r.log.Size() - before
	}
	if n := grows(); n < int64(len(event)) {
		t.Fatalf("the first event took %d bytes", n)
	}
	r.add(slices.Repeat([]string{event}, 20)...)
	if n := grows(); n > 1000 {
		t.Fatalf("an event behind a backlog took %d bytes", n)
	}
	r.reopen()
	if size := r.log.Size(); size > 20_000 {
		t.Fatalf("the segments take %d bytes", size)
	}
	r.want(slices.Repeat([]string{event}, 22), 0)
}

func TestAPathThatFailsOrHangsStopsOnlyItsOwnPublishers(t *testing.T) {
	for cause, fail := range map[string]func(mended <-chan struct{}) error{
		"input/output error": func(<-chan struct{}) error { return syscall.EIO },
		"has not answered": func(mended <-chan struct{}) error {
			<-mended
			return nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			path, mended := t.TempDir(), make(chan struct{})
			var broken atomic.Bool
			r := newRig(t, Options{tick: time.Second, fileSize: 32 << 10, FS: hookedFS{before: func(_, file string) error {
				if broken.Load() && strings.HasPrefix(file, path) {
					return fail(mended)
				}
				return nil
			}}})
			far := r.openLog(queue.LogOptions{Name: "far", Path: path})
			broken.Store(true)
			var both []string
			var err error
			for err == nil {
				event := queuetest.Noise(len(both), 9000)
				blocks := blocksOf(event)
				appends := []queue.Append{{Log: r.log, Blocks: blocks}, {Log: far, Blocks: blocks}}
				_, err = r.backend.Write(queue.Write{Appends: appends}).Wait()
				if err == nil {
					both = append(both, event)
				}
				synctest.Wait()
			}
			if !strings.Contains(err.Error(), cause) || r.backend.Ready() == nil || len(both) > 100 {
				t.Fatalf("after %d events: %v", len(both), err)
			}
			r.want(both, 0)
			for range 200 { // The journal turns over many times.
				r.add(queuetest.Noise(1, 9000))
				r.settle(r.peek(1000), false)
			}
			synctest.Wait()
			if names, _ := os.ReadDir(filepath.Join(r.opts.Dir, "journal")); len(names) > 3*(keptFiles+lagFiles) {
				t.Fatalf("the journal has grown to %d files", len(names))
			}

			broken.Store(false)
			close(mended)
			time.Sleep(3 * time.Second)
			check(t, r.backend.Ready())
			queuetest.Append(t, far, "mended")
			if got := queuetest.Waiting(t, far); !slices.Equal(got, append(both, "mended")) {
				t.Fatalf("%d of %d events are there", len(got), len(both)+1)
			}
		})
	}
}

func TestAFolderThatWasSwappedAfterACrashIsRefused(t *testing.T) {
	t.Parallel()
	other := newRig(t, Options{})
	theirs := other.smallLog()
	r := newRig(t, Options{})
	s := r.smallJournal()
	r.replace(r.opts.Dir, s.files)
	writeFiles(t, r.dir, theirs.stopped)
	_, err := openBackend(t, r.opts.Dir).OpenLog(queue.LogOptions{Name: "q"})
	if err == nil || !strings.Contains(err.Error(), "another log of this name") {
		t.Fatal(err)
	}
}

func TestAScanOfAPeriodReadsOnlyItsSegments(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.log.Limit(1)
	// The last segment has an old item again, as after a replay. One more is in the journal.
	for i, hour := range []int64{1, 2, 3, 4, 5, 2, 6, 2} {
		if i == 6 {
			r.reopen()
		}
		item := queue.Item{Time: hour * int64(time.Hour), Data: []byte(queuetest.Noise(i, 3000))}
		_, err := r.log.Append(queue.Encode([]queue.Item{item})).Wait()
		check(t, err)
	}
	var read []uint64
	period := queue.Period{Earliest: int64(2 * time.Hour), Latest: int64(3 * time.Hour)}
	for block, err := range r.log.(queue.PeriodScanner).ScanPeriod(0, period) {
		check(t, err)
		read = append(read, block.At.Items)
	}
	if !slices.Equal(read, []uint64{1, 2, 5, 7}) {
		t.Fatalf("it read the blocks %v", read)
	}
}

func TestATrickleMakesFewSegments(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	var events []string
	for range 20 {
		events = append(events, r.add(r.events(1)...)...)
		r.want(events, 0)
		r.reopen()
	}
	if names := r.segments(); len(names) != 1 {
		t.Fatalf("the segments are %v", names)
	}
	r.wantWorking(events, 0)
}
