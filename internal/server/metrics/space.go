package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/queue"
)

var (
	freeBytes = prometheus.NewDesc("bulkhub_storage_free_bytes",
		"Room that is left where queues are stored.", []string{"path"}, nil)
	totalBytes = prometheus.NewDesc("bulkhub_storage_total_bytes",
		"Size of the file system, or limit of the stream, where queues are stored.", []string{"path"}, nil)
)

// spaceCollector asks the storage at each scrape how full it is.
type spaceCollector struct{ backend queue.Backend }

// Describe implements prometheus.Collector.
func (spaceCollector) Describe(out chan<- *prometheus.Desc) {
	out <- freeBytes
	out <- totalBytes
}

// Collect implements prometheus.Collector.
func (c spaceCollector) Collect(out chan<- prometheus.Metric) {
	for _, space := range queue.Spaces(c.backend) {
		if space.Total == 0 { // Its size is not known, and 0 free bytes would raise an alarm.
			continue
		}
		out <- prometheus.MustNewConstMetric(freeBytes, prometheus.GaugeValue, float64(space.Free), space.Name)
		out <- prometheus.MustNewConstMetric(totalBytes, prometheus.GaugeValue, float64(space.Total), space.Name)
	}
}
