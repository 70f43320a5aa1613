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

// crashResult is what became of the events of crashUnderLoad.
type crashResult struct {
	queue  tally
	fanOut fanOutTally
	logs   string
}

// crashUnderLoad has crash end the daemon so many times, each time while publishers are at work.
// One queue has three subqueues and dead letters, and takes enough to turn the journal over. Its
// destination comes and goes, so that crashes meet both a backlog and a reader that is caught up.
// Beside it an endpoint has 50 subscribers, of which 5 are down throughout and 10 more at times.
func crashUnderLoad(
	t *testing.T, times int, settings string, crash func(*testkit.Daemon), options ...testkit.Option,
) crashResult {
	l, f := newLedger(t, 1000, 500), newFanOut(t, 50)
	d := testkit.NewDaemon(t, settings+l.config("concurrency: 3, max_size: 1GiB")+f.queues(""), options...)
	dice := rand.New(rand.NewPCG(1, 1))
	for round := range times {
		l.down.Store(round%4 == 1)
		f.down.Store(int64(5 + 10*(round/3%2)))
		d.Start()
		if round%4 == 3 {
			d.MustCtl("drain", "q")
		}
		var stop atomic.Bool
		var publishers sync.WaitGroup
		halt := func() {
			stop.Store(true)
			publishers.Wait()
		}
		t.Cleanup(halt)
		var fanOuts atomic.Int64
		for _, count := range []int{1, 7, 40, 400} {
			publishers.Go(func() {
				for !stop.Load() && l.publish(d, count).Status == http.StatusAccepted {
					continue
				}
			})
		}
		for _, count := range []int{1, 5} {
			publishers.Go(func() {
				for !stop.Load() && f.publish(d, count).Status/100 == 2 {
					fanOuts.Add(1)
				}
			})
		}
		enough := l.acks.Load() + 500 + dice.Int64N(int64(testkit.Size(3000, 12_000)))
		testkit.Eventually(t, "events to be acknowledged", func() bool {
			return l.acks.Load() >= enough && fanOuts.Load() > 2
		})
		crash(d)
		halt()
	}
	d.Start()
	result := crashResult{l.drain(d), f.drain(d), d.Logs()}
	t.Logf("%d crashes, %d repairs: %+v %+v", times, strings.Count(result.logs, "repaired"), result.queue, result.fanOut)
	return result
}

func (r crashResult) wantNothingLost(t *testing.T) {
	t.Helper()
	if r.queue.Lost+r.fanOut.Lost+r.fanOut.Partial > 0 || r.queue.Dead == 0 || strings.Contains(r.logs, "damage") {
		t.Errorf("%+v %+v; damage was logged %d times", r.queue, r.fanOut, strings.Count(r.logs, "damage"))
	}
}

func TestKillsLoseNothing(t *testing.T) {
	t.Parallel()
	kills := testkit.Size(5, 200)
	r := crashUnderLoad(t, kills, "", (*testkit.Daemon).Kill)
	r.wantNothingLost(t)
	// A kill repeats at most the batch in flight in each subqueue.
	if r.queue.Duplicates > kills*3*ledgerBatch || r.fanOut.MostDuplicates > kills*fanOutBatch {
		t.Errorf("too many duplicates: %+v %+v", r.queue, r.fanOut)
	}
}

// A killed process leaves its page cache behind, so only a power cut can show a missing sync.
func cutPowerUnderLoad(t *testing.T, times int, settings string) crashResult {
	disk := newExt4(t, []string{"128M", "1G"}[testkit.Size(0, 1)]) // A small disk has small journal files.
	return crashUnderLoad(t, times, settings, func(d *testkit.Daemon) {
		disk.cutPower(d)
		disk.remount()
	}, disk.dataDir())
}

func TestPowerCutsLoseNothing(t *testing.T) {
	t.Parallel()
	cuts := testkit.Size(4, 50)
	r := cutPowerUnderLoad(t, cuts, "")
	r.wantNothingLost(t)
	// Under load the cursors share the publishers' syncs, so far less repeats than the 4 MiB that a subqueue may.
	if r.queue.Duplicates > cuts*(4<<20)/1000 {
		t.Errorf("too many duplicates: %+v", r.queue)
	}
}

func TestPowerCutsLoseEventsWithoutFsync(t *testing.T) {
	t.Parallel()
	if r := cutPowerUnderLoad(t, testkit.Size(2, 50), "fsync: false\n"); r.queue.Lost == 0 {
		t.Errorf("nothing was lost, so these power cuts prove nothing: %+v", r.queue)
	}
}
