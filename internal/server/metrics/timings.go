package metrics

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// other labels the times of queues past the limit, and of logs that are no queue. No id is spelt so.
const other = "(other)"

// Timings holds the histograms of each queue. An observation allocates nothing.
type Timings struct {
	rest *histograms

	mu         sync.RWMutex
	byQueue    map[string]*histograms
	configured map[string]bool // replaced, never changed in place
}

type histograms struct{ syncs, requests, deliveries prometheus.Histogram }

func newTimings() *Timings {
	return &Timings{rest: newHistograms(other), byQueue: map[string]*histograms{}}
}

func newHistograms(id string) *histograms {
	labels := prometheus.Labels{"queue": id}
	return &histograms{
		prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "bulkhub_sync_seconds", Help: "How long a sync to disk takes.", ConstLabels: labels,
			Buckets: []float64{.00025, .001, .0025, .005, .01, .025, .1, .25, 1, 5},
		}),
		prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "bulkhub_request_seconds", Help: "How long an attempt to deliver a batch takes.", ConstLabels: labels,
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120},
		}),
		prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "bulkhub_delivery_seconds", ConstLabels: labels,
			Help:    "Time from arrival to delivery, of the oldest item of each delivered batch.",
			Buckets: []float64{.005, .025, .1, .5, 2.5, 10, 60, 300, 1800, 7200, 86400},
		}),
	}
}

// Synced records a sync of a log.
func (t *Timings) Synced(log string, took time.Duration) {
	t.of(engine.QueueOf(log)).syncs.Observe(took.Seconds())
}

// Sent records an attempt to deliver a batch.
func (t *Timings) Sent(queueID string, took time.Duration) {
	t.of(queueID).requests.Observe(took.Seconds())
}

// Delivered records how long the oldest of some delivered items waited. One observation
// for each batch costs next to nothing. An item that was queued again counts from then.
func (t *Timings) Delivered(queueID string, items []queue.Item) {
	if len(items) == 0 {
		return
	}
	oldest := int64(math.MaxInt64)
	for i := range items {
		oldest = min(oldest, batcher.QueuedAt(&items[i]))
	}
	waited := max(time.Since(time.Unix(0, oldest)), 0) // Another node's clock may be ahead.
	t.of(queueID).deliveries.Observe(waited.Seconds())
}

func (t *Timings) of(id string) *histograms {
	t.mu.RLock()
	h := t.find(id)
	t.mu.RUnlock()
	if h != nil {
		return h
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h = t.find(id)
	if h == nil {
		h = newHistograms(id)
		t.byQueue[id] = h
	}
	return h
}

// find returns nil for a queue that is due histograms of its own but has none yet.
func (t *Timings) find(id string) *histograms {
	h := t.byQueue[id]
	if h == nil && (id == "" || len(t.byQueue) >= detailed && !t.configured[id]) {
		return t.rest
	}
	return h
}

// prefer names the queues that get every series however many others there are.
func (t *Timings) prefer(queues []schema.Queue) {
	configured := make(map[string]bool, len(queues))
	for i := range queues {
		configured[queues[i].ID] = true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.configured = configured
}

func (t *Timings) preferred() map[string]bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.configured
}

// collect sends the histograms, and forgets those of queues that are gone.
func (t *Timings) collect(out chan<- prometheus.Metric, exists map[string]bool) {
	all := []*histograms{t.rest}
	t.mu.Lock()
	maps.DeleteFunc(t.byQueue, func(id string, _ *histograms) bool { return !exists[id] })
	for _, h := range t.byQueue {
		all = append(all, h)
	}
	t.mu.Unlock()
	for _, h := range all {
		out <- h.syncs
		out <- h.requests
		out <- h.deliveries
	}
}
