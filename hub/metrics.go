package hub

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// timings are the histograms that the storage and the engine report to.
type timings struct{ syncs, requests prometheus.Histogram }

func newTimings(registry *prometheus.Registry) *timings {
	t := &timings{
		prometheus.NewHistogram(prometheus.HistogramOpts{Name: "bulkhub_sync_seconds", Help: "How long syncs take."}),
		prometheus.NewHistogram(prometheus.HistogramOpts{Name: "bulkhub_request_seconds", Help: "How long deliveries take."}),
	}
	registry.MustRegister(t.syncs, t.requests)
	return t
}

func (t *timings) synced(_ string, took time.Duration) { t.syncs.Observe(took.Seconds()) }

func (t *timings) sent(_ string, took time.Duration) { t.requests.Observe(took.Seconds()) }
