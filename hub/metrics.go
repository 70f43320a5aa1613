package hub

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/monitor"
)

func init() {
	features = append(features, func(h *Hub) (feature.Feature, error) {
		h.timings.monitor.Watch(&h.daemon)
		return h.timings.monitor, nil
	})
}

// timings is what the storage, the engine and the gate report to.
type timings struct{ monitor *monitor.Monitor }

func newTimings(*prometheus.Registry) *timings { return &timings{monitor.New()} }

func (t *timings) synced(log string, took time.Duration) { t.monitor.Synced(log, took) }

func (t *timings) sent(queueID string, took time.Duration) { t.monitor.Sent(queueID, took) }

func (t *timings) refused(code fault.Code) { t.monitor.Refused(code) }
