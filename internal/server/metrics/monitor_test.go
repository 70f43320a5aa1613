package metrics

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

func TestReadinessIsCheapAndDiscreet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var checks atomic.Int64
		var log strings.Builder
		r := &readiness{logger: slog.New(slog.NewTextHandler(&log, nil)), check: func() error {
			if checks.Add(1) == 1 {
				return errors.New("/private/path is full")
			}
			return nil
		}}
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				err := r.serve(httptest.NewRecorder(), nil)
				if !fault.Is(err, fault.Unavailable) || strings.Contains(err.Error(), "private") {
					t.Errorf("got %v", err)
				}
			})
		}
		callers.Wait()
		if checks.Load() != 1 || strings.Count(log.String(), "/private/path") != 1 {
			t.Errorf("%d checks, and the log is %q", checks.Load(), log.String())
		}
		time.Sleep(verdictLasts)
		if !r.ok() {
			t.Error("it did not recover")
		}
	})
}

func TestStorageThatHangsIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan error)
		r := &readiness{logger: slog.New(slog.DiscardHandler), check: func() error { return <-answer }}
		began := time.Now()
		for range 3 {
			if r.ok() || time.Since(began) != checkPatience {
				t.Errorf("it was ready, or took %v to say no", time.Since(began))
			}
		}
		answer <- nil
		synctest.Wait()
		if !r.ok() {
			t.Error("it did not recover")
		}
	})
}

func TestHistogramsAreBounded(t *testing.T) {
	timings := newTimings()
	timings.prefer([]schema.Queue{{ID: "logs"}})
	for i := range 10_000 {
		timings.Sent(fmt.Sprint("s", i), time.Millisecond)
	}
	logs := []string{"logs", "logs.2", "logs/dead", ".inbox", "s9999"}
	if n := testing.AllocsPerRun(10, func() {
		for _, log := range logs {
			timings.Synced(log, time.Millisecond)
		}
	}); n != 0 {
		t.Errorf("observing allocates %v times", n)
	}
	if len(timings.byQueue) != detailed+1 || timings.byQueue["logs"] == nil {
		t.Errorf("%d queues have histograms; logs has %v", len(timings.byQueue), timings.byQueue["logs"])
	}
	out := make(chan prometheus.Metric, 4*detailed)
	timings.collect(out, map[string]bool{"logs": true})
	if len(out) != 6 || timings.of("s9999") == timings.rest {
		t.Errorf("queues that are gone keep their places: %d histograms were sent", len(out))
	}
}

func TestANodeReportsOnlyWhatItHolds(t *testing.T) {
	for _, c := range []struct {
		held        []ctl.Subqueue
		items, dead bool
	}{{nil, false, false}, {[]ctl.Subqueue{{Name: "q.2"}}, true, false}, {[]ctl.Subqueue{{Name: "q"}}, true, true}} {
		out := make(chan prometheus.Metric, 100)
		report{out: out, id: "q"}.queue(&ctl.Queue{ID: "q", Subqueues: c.held})
		close(out)
		sent := map[*prometheus.Desc]bool{}
		for metric := range out {
			sent[metric.Desc()] = true
		}
		if !sent[published.desc] || sent[waitingItems.desc] != c.items || sent[deadLetters.desc] != c.dead {
			t.Errorf("holding %v, it sent %v", c.held, sent)
		}
	}
}
