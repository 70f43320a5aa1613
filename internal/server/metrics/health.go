package metrics

import (
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// verdictLasts bounds the work that callers can cause: a check may write to the disk.
	verdictLasts = time.Second
	// checkPatience is how long a check may take before the storage counts as stuck.
	checkPatience = 2 * time.Second
	// watchedFor is how long after a call of /readyz another is expected.
	watchedFor = time.Minute
)

func healthy(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "ok\n") // The caller has gone.
	return nil
}

// readiness shares one check of the storage among all who ask.
type readiness struct {
	check  func() error
	logger *slog.Logger

	mu      sync.Mutex
	running chan struct{} // set during a check, and closed at its end
	since   time.Time     // of the check's start, or else of the last one's end
	failing bool

	lastAsked time.Time
	stopping  bool
}

// stop makes the daemon unready for good, and reports whether /readyz was called lately.
func (r *readiness) stop() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping = true
	return time.Since(r.lastAsked) < watchedFor
}

// serve gives no reason, since that may name paths and servers. The log has it.
func (r *readiness) serve(w http.ResponseWriter, req *http.Request) error {
	r.mu.Lock()
	r.lastAsked = time.Now()
	stopping := r.stopping
	r.mu.Unlock()
	if stopping {
		return fault.New(fault.Unavailable, "hubd is stopping; send events to another node, or again once it is back")
	}
	if !r.ok() {
		return fault.New(fault.Unavailable, "events cannot be stored now; the daemon's log says why")
	}
	return healthy(w, req)
}

func (r *readiness) ok() bool {
	r.mu.Lock()
	if r.running == nil && time.Since(r.since) >= verdictLasts {
		r.running = make(chan struct{})
		r.since = time.Now()
		go r.run()
	}
	running, deadline := r.running, r.since.Add(checkPatience)
	r.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-time.After(time.Until(deadline)):
			return false
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.failing && !r.stopping
}

func (r *readiness) run() {
	slow := time.AfterFunc(checkPatience, func() { r.logger.Error("not ready: the storage does not answer") })
	err := r.check()
	slow.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && !r.failing {
		r.logger.Error("not ready: events cannot be stored", "error", err)
	} else if err == nil && r.failing {
		r.logger.Info("ready again")
	}
	close(r.running)
	r.running = nil
	r.since = time.Now()
	r.failing = err != nil
}
