package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// Time is simulated, so a publish that waits for nothing takes none.
func TestASlowPathHoldsUpOnlyItsOwnPublishers(t *testing.T) {
	for name, farSize := range map[string]int{"a flood": 9000, "a trickle": 10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { publishBesideASlowPath(t, farSize) })
		})
	}
}

func publishBesideASlowPath(t *testing.T, farSize int) {
	path := t.TempDir()
	var slow atomic.Bool
	files := hookedFS{before: func(op, file string) error {
		if slow.Load() && op == "sync" && strings.HasPrefix(file, path) {
			time.Sleep(700 * time.Millisecond)
		}
		return nil
	}}
	r := newRig(t, Options{tick: 500 * time.Millisecond, fileSize: 32 << 10, FS: files})
	far := r.openLog(queue.LogOptions{Name: "far", Path: path})
	slow.Store(true)

	var publisher sync.WaitGroup
	var stored []string
	var refusal error
	until := time.Now().Add(20 * time.Second)
	publisher.Go(func() {
		for n := 0; time.Now().Before(until); n++ {
			event := queuetest.Noise(n, farSize)
			if _, err := far.Append(blocksOf(event)).Wait(); err != nil {
				refusal = err
			} else {
				stored = append(stored, event)
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	var longestWait time.Duration
	var mostFiles int
	for time.Now().Before(until) {
		began := time.Now()
		r.add(queuetest.Noise(1, 9000))
		r.settle(r.peek(1), false)
		longestWait = max(longestWait, time.Since(began))
		names, _ := os.ReadDir(filepath.Join(r.opts.Dir, "journal"))
		mostFiles = max(mostFiles, len(names))
		time.Sleep(50 * time.Millisecond)
	}
	publisher.Wait()
	slow.Store(false)
	if longestWait > 0 || mostFiles > 3*(keptFiles+lagFiles) {
		t.Errorf("another log's publisher waited for %v, and the journal grew to %d files", longestWait, mostFiles)
	}
	if farSize > 1000 && (refusal == nil || !strings.Contains(refusal.Error(), path+" is too slow")) {
		t.Errorf("the slow log's publisher got %v", refusal)
	}

	time.Sleep(5 * time.Second)
	queuetest.Append(t, far, "fast again")
	r.restart(r.kill())
	got := queuetest.Waiting(t, r.openLog(queue.LogOptions{Name: "far", Path: path}))
	if !slices.Equal(got, append(stored, "fast again")) {
		t.Fatalf("%d of %d events are there", len(got), len(stored)+1)
	}
}
