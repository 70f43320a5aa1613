//go:build linux

package e2e

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// crashUnderLoad has crash end the daemon so many times, each time while publishers are at
// work, and sums up. The queue has three subqueues and dead letters, and its destination comes
// and goes, so that crashes meet both a backlog and a reader that is caught up.
func crashUnderLoad(t *testing.T, times int, settings string, crash func(*testkit.Daemon), options ...testkit.Option) tally {
	l := newLedger(t, 1000, 500)
	d := testkit.NewDaemon(t, settings+l.config("concurrency: 3, max_size: 1GiB"), options...)
	dice := rand.New(rand.NewPCG(1, 1))
	for round := range times {
		l.down.Store(round%4 == 1)
		if d.Start(); round%4 == 3 {
			d.MustCtl("drain", "q")
		}
		var stop atomic.Bool
		var publishers sync.WaitGroup
		halt := func() { stop.Store(true); publishers.Wait() }
		t.Cleanup(halt)
		for _, count := range []int{1, 1, 7, 40, 40, 400} {
			publishers.Go(func() {
				for !stop.Load() {
					if status := l.publish(d, count).Status; status != http.StatusAccepted {
						return
					}
				}
			})
		}
		enough := l.acks.Load() + 500 + dice.Int64N(int64(testkit.Size(3000, 12_000)))
		testkit.Eventually(t, "events to be acknowledged", func() bool { return l.acks.Load() >= enough })
		crash(d)
		halt()
	}
	d.Start()
	sum := l.drain(d)
	logs := d.Logs()
	t.Logf("%d crashes, %d repairs: %+v", times, strings.Count(logs, "repaired"), sum)
	if settings == "" && (sum.Lost > 0 || sum.Dead == 0 || strings.Contains(logs, "damage")) {
		t.Errorf("%+v; damage was logged %d times", sum, strings.Count(logs, "damage"))
	}
	return sum
}

func TestKillsLoseNothing(t *testing.T) {
	t.Parallel()
	crashUnderLoad(t, testkit.Size(5, 200), "", (*testkit.Daemon).Kill)
}

// A killed process leaves its page cache behind, so only a power cut can show a missing sync.
func cutPowerUnderLoad(t *testing.T, times int, settings string) tally {
	disk := newExt4(t, "1G")
	return crashUnderLoad(t, times, settings, func(d *testkit.Daemon) {
		disk.cutPower(d)
		disk.remount()
	}, disk.dataDir())
}

func TestPowerCutsLoseNothing(t *testing.T) {
	t.Parallel()
	cutPowerUnderLoad(t, testkit.Size(4, 50), "")
}

func TestPowerCutsLoseEventsWithoutFsync(t *testing.T) {
	t.Parallel()
	if sum := cutPowerUnderLoad(t, testkit.Size(2, 50), "fsync: false\n"); sum.Lost == 0 {
		t.Errorf("nothing was lost, so these power cuts prove nothing: %+v", sum)
	}
}
