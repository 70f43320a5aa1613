package inbox

import (
	"context"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func (s *store) metrics() []prometheus.Collector {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	return []prometheus.Collector{
		gauge("bulkhub_inbox_records", "Records in the inbox.", func() float64 {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			n, err := s.count(ctx, "")
			if err != nil {
				return math.NaN()
			}
			return float64(n)
		}),
		gauge("bulkhub_inbox_disk_bytes", "Storage that the inbox's records take up.", func() float64 { return float64(s.log.Size()) }),
		gauge("bulkhub_inbox_max_bytes", "The inbox's max_size.", func() float64 { return float64(s.maxSize.Load()) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "bulkhub_inbox_damaged_total", Help: "Records lost to damage on disk."},
			func() float64 { return float64(s.damaged.Load()) }),
	}
}
