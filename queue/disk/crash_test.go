package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
)

// verifyAll verifies each crash, and then a power cut after the workload's end. It replaces the workload's folder.
func (w *workload) verifyAll(context string, all []aftermath) {
	w.Helper()
	all = append(all, aftermath{"a power cut after the stop", w.fs.image(powerCut, nil), w.promises})
	for _, a := range all {
		verify(w.T, w.fs.root, context+a.what, a.left, a.promises)
	}
}

// verify opens what a crash left, checks it against the promises, and does so again after more work and a clean stop.
func verify(t *testing.T, dir, what string, left files, p promises) {
	t.Helper()
	check(t, os.RemoveAll(dir))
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
		err = errors.Join(err, b.Close(), p.keptBy(found))
		if err != nil || logs.has("damage") {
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
		log, err := b.OpenLog(crashLog(b.opts.Dir, name))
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
			step := testkit.Size(7, 1)
			all := w.crashAfter(func(n int) bool { return n%step == 0 })
			w.run(48)
			w.verifyAll("", *all)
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
			for first, reached := 1, true; reached; first += testkit.Size(41, 1) {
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
	w.verifyAll(fmt.Sprintf("%v from operation %d at %q, ", cause, first, failed), *all)
	return len(failed) > 0
}
