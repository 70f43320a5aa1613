// Package elasticsource makes /queues/{id} look like an Elasticsearch cluster to a
// shipper: it takes _bulk requests, and answers the probes that come before them.
package elasticsource

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/schema"
)

// door is what the routes share.
type door struct {
	writer  *ingest.Writer
	bodies  *server.Bodies
	logger  *slog.Logger
	refused *prometheus.CounterVec

	logRefusal, logSetup rate.Sometimes
}

// target is a bulk queue, with its settings at the start of a request.
type target struct {
	write  *ingest.Write
	route  *ingest.Route
	config *schema.Queue
}

type handler func(http.ResponseWriter, *http.Request, target) error

// Routes returns the routes.
func Routes(daemon *feature.Daemon) feature.Routes {
	d := &door{
		writer: daemon.Writer, bodies: daemon.Bodies, logger: daemon.Logger,
		refused: promauto.With(daemon.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "bulkhub_bulk_actions_refused_total",
			Help: "Actions that a _bulk route refused one by one, and so never stored.",
		}, []string{"queue"}),
		logRefusal: rate.Sometimes{Interval: 10 * time.Second},
		logSetup:   rate.Sometimes{Interval: time.Hour},
	}
	var routes feature.Routes
	add := func(pattern string, h handler) {
		routes = append(routes, server.Route{Pattern: pattern, Access: server.Publish, Handle: d.serve(h)})
	}
	for _, method := range []string{http.MethodPost, http.MethodPut} {
		for _, path := range []string{"/_bulk", "/_bulk/{$}", "/{index}/_bulk", "/{index}/_bulk/{$}"} {
			add(method+" /queues/{id}"+path, d.bulk)
		}
	}
	add("GET /queues/{id}", describe)
	add("GET /queues/{id}/{$}", describe)
	add("/queues/{id}/{api}", d.probe)
	add("/queues/{id}/{api}/{rest...}", d.probe)
	return routes
}

var product = []string{"Elasticsearch"}

func (d *door) serve(h handler) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		w.Header()["X-Elastic-Product"] = product // The official clients refuse a reply without it.
		write := d.writer.Begin(server.CallerOf(w))
		defer write.Close()
		route, err := write.Queue(r.PathValue("id"))
		if err == nil && !route.Input().Bulk {
			err = fault.New(fault.Invalid, "the queue %[1]s does not stand in for Elasticsearch: publish with POST /queues/%[1]s, "+
				"or give it format: elasticsearch", r.PathValue("id"))
		}
		if err == nil {
			err = h(w, r, target{write, route, route.Input().Settings})
		}
		if err != nil {
			writeError(w, err)
		}
		return nil
	}
}

// cause is an error as Elasticsearch writes it.
type cause struct {
	Type      string  `json:"type"`
	Reason    string  `json:"reason"`
	RootCause []cause `json:"root_cause,omitempty"`
}

// writeError answers in both shapes at once: hubd's own, and the one that shippers log.
func writeError(w http.ResponseWriter, err error) {
	f, status := fault.From(err), server.Status(w, err)
	why := cause{Type: "bulkhub_" + string(f.Code), Reason: f.Message}
	why.RootCause = []cause{why}
	server.WriteJSON(w, status, struct {
		Code    fault.Code `json:"code"`
		Message string     `json:"message"`
		Error   cause      `json:"error"`
		Status  int        `json:"status"`
	}{f.Code, f.Message, why, status})
}
