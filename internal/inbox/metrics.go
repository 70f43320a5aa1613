package inbox

import (
	"context"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/inbox/store"
)

func newRequestCounter() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "bulkhub_inbox_requests_total",
		Help: "Requests to /hooks by outcome: stored, unauthorized or refused. The sender is * unless senders are listed.",
	}, []string{"sender", "outcome"})
}

func storeMetrics(s *store.Store) []prometheus.Collector {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	count := func(retained bool) float64 {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		n, err := s.Count(ctx, store.Query{Range: store.Range{Retained: retained}})
		if err != nil {
			return math.NaN()
		}
		return float64(n)
	}
	damaged := prometheus.CounterOpts{Name: "bulkhub_inbox_damaged_total", Help: "Records lost to damage on disk."}
	return []prometheus.Collector{
		gauge("bulkhub_inbox_records", "Records in the inbox.", func() float64 { return count(false) }),
		gauge("bulkhub_inbox_retained_records", "Deleted records that are retained.",
			func() float64 { return count(true) }),
		gauge("bulkhub_inbox_disk_bytes", "Storage that the inbox's records take up.",
			func() float64 { return float64(s.Size()) }),
		gauge("bulkhub_inbox_max_bytes", "The inbox's max_size.", func() float64 { return float64(s.MaxSize()) }),
		prometheus.NewCounterFunc(damaged, func() float64 { return float64(s.Damaged()) }),
	}
}
