// Package metrics tells monitoring systems how the daemon does: /metrics,
// /healthz and /readyz.
package metrics

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/version"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	// detailed bounds the queues that get every series, beside those under
	// `queues:`. All series of 10,000 subscriptions would be half a million.
	detailed = 256
	// maxScrapes bounds the memory of the scrapes in progress.
	maxScrapes = 4
)

// Monitor is a feature.Feature. It exists before the storage and the engine, which report to it.
type Monitor struct {
	*Timings
	refusals *prometheus.CounterVec
	routes   []server.Route
}

// New returns a Monitor that takes reports, but serves nothing before Watch.
func New() *Monitor {
	m := &Monitor{Timings: newTimings(), refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "bulkhub_publish_refusals_total", Help: "Publishers' requests that were refused, by the error's code.",
	}, []string{"code"})}
	// A counter's first rise is seen only if it was there at 0.
	for _, code := range []fault.Code{fault.Invalid, fault.Unauthorized, fault.NotFound, fault.TooLarge, fault.QueueFull, fault.Overloaded, fault.Unavailable, fault.Internal} {
		m.refusals.WithLabelValues(string(code))
	}
	return m
}

// Refused counts a publisher's request that was refused.
func (m *Monitor) Refused(code fault.Code) { m.refusals.WithLabelValues(string(code)).Inc() }

// Watch registers the metrics of a daemon whose engine is open.
func (m *Monitor) Watch(d *feature.Daemon) {
	ready := &readiness{check: d.Backend.Ready, logger: d.Logger}
	d.Metrics.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		m.refusals, &queueCollector{d.Engine, m.Timings},
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "bulkhub_ready", Help: "1 if this node can store events, as /readyz says.",
		}, func() float64 { return count(ready.ok()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "bulkhub_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
		}, func() float64 { return 1 }),
	)
	scrape := promhttp.HandlerFor(d.Metrics, promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError, // One queue's trouble must not hide the others.
		ErrorLog:            slog.NewLogLogger(d.Logger.Handler(), slog.LevelWarn),
		MaxRequestsInFlight: maxScrapes,
		OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	})
	m.routes = []server.Route{
		{Pattern: "GET /metrics", Access: server.Publish, Handle: func(w http.ResponseWriter, r *http.Request) error {
			scrape.ServeHTTP(w, r)
			return nil
		}},
		{Pattern: "GET /healthz", Access: server.Public, Handle: healthy},
		{Pattern: "GET /readyz", Access: server.Public, Handle: ready.serve},
	}
}

// Plan implements feature.Feature.
func (m *Monitor) Plan(config *schema.Config) (feature.Plan, error) {
	return feature.Plan{Routes: m.routes, Commit: func() { m.prefer(config.Queues) }}, nil
}

// Close implements feature.Feature.
func (*Monitor) Close() error { return nil }

func count(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
