package disk

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// The workload's logs. "live" is delivered at once, "down" never, "slow" in scattered parts and partly to its
// dead letters, and "brief" is emptied, removed and made again. "old" starts in format 1, with a torn end.
// "far" is like "slow" and "gone" is like "brief", but the two share a path of their own.
var crashLogs = []string{"live", "down", "slow", "slow/dead", "brief", "old", "far", "gone"}

func crashLog(root, name string) queue.LogOptions {
	if name == "far" || name == "gone" {
		return queue.LogOptions{Name: name, Path: filepath.Join(root, "path")}
	}
	return queue.LogOptions{Name: name}
}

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
	tick     time.Duration
	noSync   bool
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
	w := &workload{T: t, tick: time.Hour, random: rand.New(rand.NewPCG(seed, 0))}
	w.fates = map[placed]fate{}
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
	// The store is not in the model, so a crash must not catch it being written.
	check(t, queue.Put(store, pathKey+crashLog(dir, "far").Path, []byte{1}))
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
func persist(step func() error) (err error) {
	for range 100 {
		err = step()
		if err == nil {
			break
		}
	}
	return err
}

func (w *workload) open() {
	opts := crashOptions(w.fs.root, new(transcript))
	opts.FS, opts.tick, opts.NoSync = w.fs, w.tick, w.noSync
	check(w, persist(func() (err error) {
		w.backend, err = Open(opts)
		return err
	}))
	w.logs, w.backlogs = map[string]queue.Log{}, map[string]*queue.Backlog{}
	for _, name := range crashLogs {
		w.openLog(name)
	}
}

func (w *workload) openLog(name string) {
	var err error
	w.logs[name], w.backlogs[name], err = w.openBacklog(name)
	check(w, err)
}

func (w *workload) openBacklog(name string) (log queue.Log, backlog *queue.Backlog, err error) {
	err = persist(func() (err error) {
		log, err = w.backend.OpenLog(crashLog(w.fs.root, name))
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if log.(*handle).isMissing() {
		w.Errorf("%s is taken for missing", name)
	}
	backlog, err = queue.OpenBacklog(log, queue.BacklogEvents{
		Damaged: func(lost queue.Mark) { w.Errorf("%s lost %+v while it ran", name, lost) },
	})
	return log, backlog, err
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
			w.deliver("far", 1+n%2)
		case n < 17:
			w.reject()
		case n < 19:
			w.remove("brief")
			w.remove("gone")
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
	for _, name := range []string{"live", "down", "slow", "brief", "old", "far", "gone"} {
		if name == "down" || w.random.IntN(3) > 0 {
			write.Appends = append(write.Appends, queue.Append{Log: w.logs[name], Blocks: blocks})
			parts = append(parts, placed{name, events[0]}, placed{name, events[1]})
		}
	}
	w.promise(func() {
		w.unanswered = append(w.unanswered, parts)
		w.expect(parts, mayWait)
	})
	if !w.write(write) {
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

// write reports whether a write was acknowledged. No failure of an operation may make a path count as missing.
func (w *workload) write(write queue.Write) bool {
	_, err := w.backend.Write(write).Wait()
	if isMissing(err) {
		w.Errorf("a write was refused: %v", err)
	}
	return err == nil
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
	w.settle(w.backlogs[name], items, parts, w.random.IntN(3) == 0)
}

func (w *workload) settle(backlog *queue.Backlog, items []queue.Item, parts []placed, sync bool) {
	w.promise(func() {
		w.expect(parts, mayWait)
		// An item whose move has failed may be delivered instead.
		w.moves = slices.DeleteFunc(w.moves, func(event string) bool { return slices.Contains(parts, placed{"slow", event}) })
	})
	if _, err := backlog.Settle(queue.Spans(items), sync); err == nil && sync {
		w.promise(func() { w.expect(parts, mustNot) })
	}
}

func (w *workload) reject() {
	if items, _ := w.pick("slow", 1); len(items) > 0 {
		w.moveToDead(items[0])
	}
}

// moveToDead moves an item of "slow" to its dead letters.
func (w *workload) moveToDead(item queue.Item) {
	event := string(item.Data)
	source := []placed{{"slow", event}}
	dead := []placed{{"slow/dead", event}}
	w.promise(func() {
		w.moves = append(w.moves, event)
		w.expect(slices.Concat(source, dead), mayWait)
	})
	_, err := queuetest.Move(w.backend, w.backlogs["slow"], w.logs["slow"], w.logs["slow/dead"], []queue.Item{item})
	if err == nil {
		w.promise(func() {
			w.expect(source, mustNot)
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
