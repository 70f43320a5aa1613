// Package metrics tells monitoring systems how the daemon does: /metrics,
// /healthz and /readyz.
package metrics

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/bulkhub/bulkhub/internal/base/version"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/refusals"
	"github.com/bulkhub/bulkhub/schema"
)

// detailed bounds the queues that get every series, beside those under
// `queues:`. All series of 10,000 subscriptions would be half a million.
const detailed = 256

// Monitor is a feature.Feature. It exists before the storage and the engine, which report their timings to it.
// The rest of it works once Watch has been called.
type Monitor struct {
	*Timings
	// Refusals has the requests that this node has turned down.
	Refusals *refusals.Ledger

	engine     *engine.Engine
	logger     *slog.Logger
	rejections *rejections
	ready      *readiness
	routes     []server.Route
}

// New returns a Monitor that takes timings, but serves nothing before Watch.
func New() *Monitor { return &Monitor{Timings: newTimings(), rejections: newRejections()} }

// Watch registers the metrics of a daemon whose engine is open.
func (m *Monitor) Watch(d *feature.Daemon) {
	m.engine = d.Engine
	m.logger = d.Logger
	m.Refusals = refusals.NewLedger(d.Logger)
	m.ready = &readiness{check: d.Backend.Ready, logger: d.Logger}
	d.Metrics.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		m.rejections.publishers,
		m.rejections.evicted,
		refusalCollector{m},
		spaceCollector{d.Backend},
		&queueCollector{d.Engine, m.Timings},
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "bulkhub_ready", Help: "1 if this node can store events, as /readyz says.",
		}, func() float64 { return count(m.ready.ok()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "bulkhub_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
		}, func() float64 { return 1 }),
	)
	m.routes = []server.Route{
		{Pattern: "GET /metrics", Access: server.Metrics, Handle: newScraper(d.Metrics, d.Logger).serve},
		{Pattern: "GET /healthz", Access: server.Public, Handle: healthy},
		{Pattern: "GET /readyz", Access: server.Public, Handle: m.ready.serve},
	}
}

// Stopping makes /readyz fail from now on, and reports whether something is watching that route.
func (m *Monitor) Stopping() (watched bool) { return m.ready.stop() }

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
