package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/refusals"
)

var refusalsByKind = counter("refusals", "Requests that were refused, by queue or route, caller and code.",
	"caller", "code")

// rejections counts what the listeners turn away.
type rejections struct {
	publishers  *prometheus.CounterVec
	evicted     *prometheus.CounterVec
	logEviction rate.Sometimes
}

func newRejections() *rejections {
	r := &rejections{
		publishers: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "bulkhub_publish_refusals_total",
			Help: "Publishers' requests that were refused, by the error's code.",
		}, []string{"code"}),
		evicted: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "bulkhub_connections_evicted_total",
			Help: "Idle or stalled connections that were closed to make room for others.",
		}, []string{"listener"}),
		logEviction: rate.Sometimes{Interval: time.Minute},
	}
	// A counter's first rise is seen only if it was there at 0.
	for _, code := range []fault.Code{
		fault.Invalid, fault.Unauthorized, fault.Forbidden, fault.NotFound, fault.TooLarge,
		fault.QueueFull, fault.Overloaded, fault.Unavailable, fault.Internal,
	} {
		r.publishers.WithLabelValues(string(code))
	}
	return r
}

// Refused is a server.Gate's Refused.
func (m *Monitor) Refused(refusal refusals.Refusal) {
	if !m.isLabel(refusal.Queue) {
		refusal.Queue = server.QueuesArea
	}
	if refusal.Publisher {
		m.rejections.publishers.WithLabelValues(string(refusal.Code)).Inc()
	}
	m.Refusals.Add(refusal)
}

// isLabel reports whether a refusal's Queue is a route or a queue that exists. No stranger may choose a label.
func (m *Monitor) isLabel(target string) bool {
	if strings.HasPrefix(target, "/") {
		return true
	}
	_, err := m.engine.Queue(target)
	return err == nil
}

// EvictionsAt returns the function that counts the connections that a listener closes to make room.
// key is the listener's key in the configuration.
func (m *Monitor) EvictionsAt(key string, capacity int) func(count int) {
	evicted := m.rejections.evicted.WithLabelValues(key)
	return func(count int) {
		evicted.Add(float64(count))
		m.rejections.logEviction.Do(func() {
			m.logger.Warn("idle or stalled connections are being closed to make room; if they are not an attack, "+
				"raise the limit on open files", "listener", key, "max_connections", capacity)
		})
	}
}

// refusalCollector reads the ledger at each scrape.
type refusalCollector struct{ monitor *Monitor }

// Describe implements prometheus.Collector.
func (refusalCollector) Describe(out chan<- *prometheus.Desc) { out <- refusalsByKind.desc }

// Collect implements prometheus.Collector.
func (c refusalCollector) Collect(out chan<- prometheus.Metric) {
	for kind, count := range c.monitor.Refusals.Counts() {
		if kind.Queue == refusals.Other || c.monitor.isLabel(kind.Queue) { // A queue's series go when it does.
			report{out: out, id: kind.Queue}.send(refusalsByKind, float64(count), kind.Caller, string(kind.Code))
		}
	}
}
