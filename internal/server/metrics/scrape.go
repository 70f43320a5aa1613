package metrics

import (
	"log/slog"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/sync/semaphore"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
)

// maxScrapes bounds the memory of the scrapes in progress.
const maxScrapes = 4

// scraper serves /metrics.
type scraper struct {
	all     prometheus.Gatherer
	opts    promhttp.HandlerOpts
	running *semaphore.Weighted
}

func newScraper(all prometheus.Gatherer, logger *slog.Logger) *scraper {
	return &scraper{all: all, running: semaphore.NewWeighted(maxScrapes), opts: promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError, // One queue's trouble must not hide the others.
		ErrorLog:            slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	}}
}

func (s *scraper) serve(w http.ResponseWriter, r *http.Request) error {
	if !s.running.TryAcquire(1) {
		return fault.New(fault.Overloaded, "%d scrapes are in progress; try again", maxScrapes)
	}
	defer s.running.Release(1)
	gatherer := s.all
	if caller := server.CallerOf(w); caller.Limited() {
		gatherer = visibleTo(caller, s.all)
	}
	promhttp.HandlerFor(gatherer, s.opts).ServeHTTP(w, r)
	return nil
}

// visibleTo leaves out the series of the queues and senders that lie outside a token's ids.
func visibleTo(caller *auth.Caller, all prometheus.Gatherer) prometheus.GathererFunc {
	isForeign := func(label *dto.LabelPair) bool {
		named := label.GetName() == "queue" || label.GetName() == "sender"
		return named && !caller.May(auth.Metrics, label.GetValue())
	}
	return func() ([]*dto.MetricFamily, error) {
		families, err := all.Gather()
		for _, family := range families {
			family.Metric = slices.DeleteFunc(family.Metric, func(metric *dto.Metric) bool {
				return slices.ContainsFunc(metric.Label, isForeign)
			})
		}
		return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool { return len(family.Metric) == 0 }), err
	}
}
