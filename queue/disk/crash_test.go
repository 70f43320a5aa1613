package disk

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// The workload's logs. "live" is delivered at once, "down" never, "slow" in scattered parts and partly to its
// dead letters, and "brief" is emptied, removed and made again. "old" starts in format 1, with a torn end.
var crashLogs = []string{"live", "down", "slow", "slow/dead", "brief", "old"}

// fate is what is known of one event in one log.
type fate int

const (
	mayWait  fate = iota // Its write was not acknowledged, or its settling is not known to be durable.
	mustWait             // It was acknowledged.
	mustNot              // It was settled with a sync, or its write was refused before a later one succeeded.
)

type placed struct{ log, event string }

// promises is what the back end has told its callers so far.
type promises struct {
	fates map[placed]fate
	// unanswered has the writes that were not acknowledged. Of each, all must wait or none.
	unanswered [][]placed
	// moves has the events that leave "slow" for its dead letters. Each must be in exactly one of the two.
	moves []string
}

func (p promises) clone() promises {
	return promises{maps.Clone(p.fates), slices.Clone(p.unanswered), slices.Clone(p.moves)}
}

// workload is a seeded run of everything that a Backend does, on journal files so small that they turn over often.
type workload struct {
	*testing.T
	fs       *crashFS
	random   *rand.Rand
	backend  *Backend
	logs     map[string]queue.Log
	backlogs map[string]*queue.Backlog
	made     int

	mu sync.Mutex
	promises
}

func crashOptions(dir string, logs *transcript) Options {
	return Options{Dir: dir, Logger: slog.New(slog.NewTextHandler(logs, nil)), tick: time.Hour, fileSize: 32 << 10}
}

func newWorkload(t *testing.T, seed uint64) *workload {
	w := &workload{T: t, random: rand.New(rand.NewPCG(seed, 0)), promises: promises{fates: map[placed]fate{}}}
	dir := t.TempDir()
	old := (&rig{T: t}).smallLogInFormat1()
	writeFiles(t, dir, files{"format": "1\n"})
	writeFiles(t, QueueFolder(dir)+"/old", old.killed)
	writeFiles(t, QueueFolder(dir)+"/old", files{old.name: old.bytes + old.bytes[:50]})
	for _, event := range old.events {
		w.fates[placed{"old", event}] = mustWait
	}
	store, err := openStore(durable.Files{FS: hookedFS{}}, dir+"/store.db", false)
	check(t, err)
	check(t, store.db.Close())
	w.fs = newCrashFS(dir)
	return w
}

func (w *workload) promise(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// persist repeats a step that an injected failure may hit.
func (w *workload) persist(step func() error) {
	w.Helper()
	var err error
	for range 20 {
		if err = step(); err == nil {
			return
		}
	}
	w.Fatal(err)
}

func (w *workload) open() {
	w.persist(func() (err error) {
		opts := crashOptions(w.fs.root, new(transcript))
		opts.FS = w.fs
		w.backend, err = Open(opts)
		return err
	})
	w.logs, w.backlogs = map[string]queue.Log{}, map[string]*queue.Backlog{}
	for _, name := range crashLogs {
		w.openLog(name)
	}
}

func (w *workload) openLog(name string) {
	w.persist(func() (err error) {
		w.logs[name], err = w.backend.OpenLog(queue.LogOptions{Name: name})
		return err
	})
	w.backlogs[name], _ = queue.OpenBacklog(w.logs[name], queue.BacklogEvents{
		Damaged: func(lost queue.Mark) { w.Errorf("%s lost %+v while it ran", name, lost) },
	})
}

// close stops cleanly, or else as a kill does: with no checkpoint.
func (w *workload) close(clean bool) {
	for _, log := range w.logs {
		_ = log.Close()
	}
	if !clean {
		w.backend.journal.writeMu.Lock()
		w.backend.journal.changed = false
		w.backend.journal.writeMu.Unlock()
	}
	_ = w.backend.Close()
}

func (w *workload) run(steps int) {
	w.open()
	for i := range steps {
		switch n := w.random.IntN(20); {
		case i == steps/2 || i == 3*steps/4:
			w.close(i == steps/2)
			w.open()
		case n < 10:
			w.publish()
		case n < 13:
			w.deliver("live", 1)
		case n < 15:
			w.deliver([]string{"slow", "old"}[n%2], 3)
		case n < 17:
			w.reject()
		case n < 19:
			w.remove("brief")
		default:
			w.backend.journal.retryFailures()
		}
	}
	w.close(true)
}

// publish writes two events to several logs.
func (w *workload) publish() {
	var blocks []*queue.Block
	var events []string
	for range 2 {
		w.made++
		size := []int{10, 10, 900, 5000, 14_000}[w.random.IntN(5)]
		events = append(events, fmt.Sprintf("%d:%s", w.made, queuetest.Noise(w.made, size)))
		blocks = append(blocks, blocksOf(events[len(events)-1])...)
	}
	var write queue.Write
	var parts []placed
	for _, name := range []string{"live", "down", "slow", "brief", "old"} {
		if name == "down" || w.random.IntN(3) > 0 {
			write.Appends = append(write.Appends, queue.Append{Log: w.logs[name], Blocks: blocks})
			parts = append(parts, placed{name, events[0]}, placed{name, events[1]})
		}
	}
	w.promise(func() {
		w.unanswered = append(w.unanswered, parts)
		w.expect(parts, mayWait)
	})
	if _, err := w.backend.Write(write).Wait(); err != nil {
		return
	}
	w.promise(func() {
		for _, refused := range w.unanswered {
			w.expect(refused, mustNot)
		}
		w.unanswered = nil
		w.expect(parts, mustWait)
	})
}

func (w *workload) expect(parts []placed, f fate) {
	for _, p := range parts {
		w.fates[p] = f
	}
}

// pick returns about one in so many of a log's waiting items.
func (w *workload) pick(name string, oneIn int) (items []queue.Item, parts []placed) {
	all, err := w.backlogs[name].Peek(nil, queue.Mark{}, queue.Mark{Items: 1 << 30, Bytes: 1 << 40})
	check(w, err)
	for _, it := range all {
		p := placed{name, string(it.Data)}
		if f, known := w.fates[p]; !known || f == mustNot {
			w.Fatalf("%s has %.10q, which should not wait", name, it.Data)
		}
		// A refused write that a restart has brought back is left alone, so that it can be checked as a whole.
		if w.fates[p] == mustWait && w.random.IntN(oneIn) == 0 {
			items, parts = append(items, it), append(parts, p)
		}
	}
	return items, parts
}

func (w *workload) deliver(name string, oneIn int) {
	items, parts := w.pick(name, oneIn)
	sync := w.random.IntN(3) == 0
	w.promise(func() { w.expect(parts, mayWait) })
	if _, err := w.backlogs[name].Settle(queue.Spans(items), sync); err == nil && sync {
		w.promise(func() { w.expect(parts, mustNot) })
	}
}

// reject moves an item to the dead letters.
func (w *workload) reject() {
	items, parts := w.pick("slow", 1)
	if len(items) == 0 {
		return
	}
	event := parts[0].event
	dead := []placed{{"slow/dead", event}}
	w.promise(func() {
		w.moves = append(w.moves, event)
		w.expect(append(dead, parts[0]), mayWait)
	})
	to := queue.Append{Log: w.logs["slow/dead"], Blocks: blocksOf(event)}
	if _, err := w.backlogs["slow"].Move(w.backend, queue.Spans(items[:1]), to); err == nil {
		w.promise(func() {
			w.expect(parts[:1], mustNot)
			w.expect(dead, mustWait)
		})
	}
}

func (w *workload) remove(name string) {
	w.deliver(name, 1)
	if err := w.logs[name].Remove(); !errors.Is(err, queue.ErrNotEmpty) {
		w.openLog(name)
	}
}

// verify opens what a crash left, checks it against the promises, and does so again after more work and a clean stop.
func verify(t *testing.T, what string, left files, p promises) {
	t.Helper()
	dir, err := os.MkdirTemp("", "crash")
	check(t, err)
	defer os.RemoveAll(dir)
	writeFiles(t, dir, left)
	var logs transcript
	opts := crashOptions(dir, &logs)
	opts.FS = hookedFS{}
	for restart := range 2 {
		b, err := Open(opts)
		if err != nil {
			t.Fatalf("%s: %v", what, err)
		}
		found, err := appendAndList(b, fmt.Sprint("after ", restart))
		if err = errors.Join(err, b.Close(), p.keptBy(found)); err != nil || logs.has("damage") {
			t.Fatalf("%s, start %d: %v\n%s", what, restart+1, err, logs.text.String())
		}
		p = promises{fates: map[placed]fate{}}
		for part := range found {
			p.fates[part] = mustWait
		}
	}
}

// appendAndList appends an event to each log, and returns all that waits.
func appendAndList(b *Backend, event string) (map[placed]bool, error) {
	found := map[placed]bool{}
	for _, name := range crashLogs {
		log, err := b.OpenLog(queue.LogOptions{Name: name})
		if err != nil {
			return nil, err
		}
		defer log.Close()
		if _, err := log.Append(blocksOf(event)).Wait(); err != nil {
			return nil, err
		}
		var last string
		var count uint64
		for it, err := range queue.Items(log, 0) {
			last = string(it.Data)
			if err != nil || found[placed{name, last}] {
				return nil, fmt.Errorf("%s has %.10q twice, or gave %w", name, last, err)
			}
			found[placed{name, last}] = true
			count++
		}
		if waiting, _ := queue.Waiting(log); waiting.Items != count || last != event {
			return nil, fmt.Errorf("%s counts %d items, but has %d and ends in %.10q", name, waiting.Items, count, last)
		}
	}
	return found, nil
}

func (p promises) keptBy(found map[placed]bool) error {
	for part, f := range p.fates {
		if f == mustWait && !found[part] || f == mustNot && found[part] {
			return fmt.Errorf("in %s, %.10q waits: %v", part.log, part.event, found[part])
		}
	}
	for part := range found {
		if _, known := p.fates[part]; !known && !strings.HasPrefix(part.event, "after ") {
			return fmt.Errorf("%s has %.10q, which it was never given", part.log, part.event)
		}
	}
	for _, parts := range p.unanswered {
		if slices.ContainsFunc(parts, func(part placed) bool { return found[part] != found[parts[0]] }) {
			return fmt.Errorf("only a part of the write of %.10q is stored", parts[0].event)
		}
	}
	for _, event := range p.moves {
		if found[placed{"slow", event}] == found[placed{"slow/dead", event}] {
			return fmt.Errorf("%.10q, which was being moved, is in both logs or in neither", event)
		}
	}
	return nil
}

// aftermath is what a crash left, with what had been promised by then.
type aftermath struct {
	what string
	left files
	promises
}

// crashAfter records a crash after each operation that wanted picks.
func (w *workload) crashAfter(wanted func(n int) bool) *[]aftermath {
	var all []aftermath
	random := rand.New(rand.NewPCG(w.random.Uint64(), 1))
	w.fs.after = func(n int, op, path string) {
		if !wanted(n) {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		how := []crash{powerCut, tornCut, tornCut, kill}[random.IntN(4)]
		what := fmt.Sprintf("crash %d after operation %d, %s %s", how, n, op, strings.TrimPrefix(path, w.fs.root))
		all = append(all, aftermath{what, w.fs.image(how, random), w.clone()})
	}
	return &all
}

func TestACrashAfterEachOperationKeepsEveryPromise(t *testing.T) {
	for seed := range uint64(testkit.Size(1, 12)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorkload(t, seed)
			defer w.fs.close()
			step := testkit.Size(5, 1)
			all := w.crashAfter(func(n int) bool { return n%step == 0 })
			w.run(48)
			for _, a := range *all {
				verify(t, a.what, a.left, a.promises)
			}
			t.Logf("%d operations, %d crashes", w.fs.count, len(*all))
		})
	}
}

// Each run fails one operation, or a few in a row, goes on, and crashes soon afterwards and at its end.
func TestAFailureOfEachOperationKeepsEveryPromise(t *testing.T) {
	for seed := range uint64(testkit.Size(1, 3)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			runs := 0
			for first, reached := 1, true; reached; first += testkit.Size(23, 1) {
				reached = failAndCrash(t, seed, first)
				runs++
			}
			t.Logf("%d runs", runs)
		})
	}
}

// failAndCrash reports whether the workload got as far as the operation that was to fail first.
func failAndCrash(t *testing.T, seed uint64, first int) (reached bool) {
	w := newWorkload(t, seed)
	defer os.RemoveAll(w.fs.root)
	defer w.fs.close()
	count, cause := []int{1, 1, 2, 6}[first%4], []error{syscall.EIO, syscall.ENOSPC, syscall.EIO}[first%3]
	var failed []string
	w.fs.fail = func(n int, op, path string) error {
		if n < first || n >= first+count {
			return nil
		}
		failed = append(failed, op+" "+strings.TrimPrefix(path, w.fs.root))
		return cause
	}
	all := w.crashAfter(func(n int) bool { return n == first+count-1 || n == first+count+first%16 })
	w.run(32)
	*all = append(*all, aftermath{"a power cut after the stop", w.fs.image(powerCut, nil), w.promises})
	for _, a := range *all {
		verify(t, fmt.Sprintf("%v from operation %d at %q, %s", cause, first, failed, a.what), a.left, a.promises)
	}
	return len(failed) > 0
}
