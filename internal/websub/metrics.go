package websub

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/ctl"
)

// metrics has no label that a stranger's topic or callback could multiply.
type metrics struct {
	verifications, fetches, updates, deliveries *prometheus.CounterVec
	pings, failures                             prometheus.Counter
	// summary is zero on a node that does not do the hub's work.
	summary func() ctl.WebSub
}

const metricPrefix = "bulkhub_websub_"

func newMetrics(summary func() ctl.WebSub) *metrics {
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: metricPrefix + name + "_total", Help: help}
	}
	byOutcome := func(name, help string, outcomes ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(counter(name, help), []string{"outcome"})
		for _, outcome := range outcomes {
			vec.WithLabelValues(outcome)
		}
		return vec
	}
	return &metrics{
		verifications: byOutcome("verifications", "Requests to subscribe or unsubscribe that were dealt with.",
			"verified", "failed", "denied"),
		fetches: byOutcome("fetches", "Fetches of topics, and pings that were given up.",
			"changed", "unchanged", "failed", "abandoned"),
		updates: byOutcome("updates", "Updates that were stored, or lost to damage.",
			"fetched", "pushed", "damaged"),
		deliveries: byOutcome("deliveries", "What became of each update for each subscriber.",
			"delivered", "expired", "unsubscribed", "damaged"),
		pings:    prometheus.NewCounter(counter("pings", "Pings that were accepted.")),
		failures: prometheus.NewCounter(counter("delivery_failures", "Requests to subscribers that failed.")),
		summary:  summary,
	}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, out) }

// Collect implements prometheus.Collector. In a cluster the gauges are 0 on all nodes but one, so they can be summed.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	counters := []prometheus.Collector{m.verifications, m.fetches, m.updates, m.deliveries, m.pings, m.failures}
	for _, c := range counters {
		c.Collect(out)
	}
	sum := m.summary()
	gauge := func(name, help string, value int64) {
		description := prometheus.NewDesc(metricPrefix+name, help, nil, nil)
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value))
	}
	gauge("subscribers", "Subscriptions in force.", int64(sum.Subscribers))
	gauge("failing_subscribers", "Subscribers whose last delivery failed.", int64(sum.Failing))
	gauge("waiting_verifications", "Requests that are yet to be verified.", int64(sum.Verifying))
	gauge("waiting_fetches", "Topics that were pinged and are yet to be fetched.", int64(sum.Fetching))
	gauge("waiting_deliveries", "Deliveries that are yet to be made.", int64(sum.Waiting))
	gauge("stored_bytes", "Storage that updates take up.", sum.StoredBytes)
}
