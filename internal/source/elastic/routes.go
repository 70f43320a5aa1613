// Package elasticsource makes /queues/{id} and /publish/{id} look like an Elasticsearch cluster to a shipper. It
// takes _bulk requests and single documents, and answers the probes that come before them.
package elasticsource

import (
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/schema"
)

// source is what the routes share.
type source struct {
	daemon  *feature.Daemon
	logger  *slog.Logger
	refused *prometheus.CounterVec

	logRefusal, logLookup rate.Sometimes
}

// request is a request to a queue or an endpoint that the caller may publish to.
type request struct {
	*http.Request
	write *ingest.Write
	route *ingest.Route
}

type (
	handler func(http.ResponseWriter, request) error
	// router finds the route for the id in a path.
	router func(write *ingest.Write, caller *auth.Caller, id string) (*ingest.Route, error)
)

// Routes returns the routes.
func Routes(daemon *feature.Daemon) feature.Routes {
	s := &source{
		daemon: daemon, logger: daemon.Logger,
		refused: promauto.With(daemon.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "bulkhub_bulk_actions_refused_total",
			Help: "Actions that a _bulk route refused one by one, and so never stored.",
		}, []string{"queue"}),
		logRefusal: rate.Sometimes{Interval: 10 * time.Second},
		logLookup:  rate.Sometimes{Interval: time.Hour},
	}
	routes := feature.Routes{s.route("GET /queues/{id}", toQueue, describe)}
	routes = append(routes, s.routesUnder("/queues/{id}", toQueue)...)
	return append(routes, s.routesUnder("/publish/{id}", toEndpoint)...)
}

func (s *source) routesUnder(base string, find router) (routes feature.Routes) {
	add := func(method, path string, h handler) {
		routes = append(routes, s.route(method+" "+base+path, find, h))
	}
	for _, method := range []string{http.MethodPost, http.MethodPut} {
		for _, path := range []string{"/_bulk", "/_bulk/{$}", "/{index}/_bulk", "/{index}/_bulk/{$}"} {
			add(method, path, s.bulk)
		}
		add(method, "/{index}/_doc/{doc}", s.indexDocument)
		add(method, "/{index}/_create/{doc}", s.createDocument)
	}
	add(http.MethodPost, "/{index}/_doc", s.indexDocument)
	add(http.MethodPost, "/{index}/_doc/{$}", s.indexDocument)
	add(http.MethodGet, "/{$}", describe)
	add("", "/{api}", s.probe)
	add("", "/{api}/{rest...}", s.probe)
	return routes
}

var product = []string{"Elasticsearch"}

func (s *source) route(pattern string, find router, h handler) server.Route {
	serve := func(w http.ResponseWriter, r *http.Request) error {
		caller := server.CallerOf(w)
		write := s.daemon.Writer.Begin(caller)
		defer write.Close()
		route, err := find(write, caller, r.PathValue("id"))
		if err != nil {
			return err
		}
		return h(w, request{r, write, route})
	}
	return server.Route{
		Pattern: strings.TrimSpace(pattern),
		Access:  server.Publish,
		Handle: func(w http.ResponseWriter, r *http.Request) error {
			w.Header()["X-Elastic-Product"] = product // The official clients refuse a reply without it.
			if err := serve(w, r); err != nil {
				writeError(w, err)
			}
			return nil
		},
	}
}

func toQueue(write *ingest.Write, _ *auth.Caller, id string) (*ingest.Route, error) {
	route, err := write.Queue(id)
	if err == nil && !route.Input().Bulk {
		return nil, fault.New(fault.Invalid, "the queue %[1]s does not stand in for Elasticsearch: "+
			"publish with POST /queues/%[1]s, or give it format: elasticsearch", id)
	}
	return route, err
}

// toEndpoint needs the right even for a secret id. That id is given to strangers, and an action can delete.
func toEndpoint(write *ingest.Write, caller *auth.Caller, id string) (*ingest.Route, error) {
	if err := caller.Allow(auth.Publish, id); err != nil {
		return nil, err
	}
	return write.Endpoint(id)
}

// bulkQueues returns the settings of the bulk queues that the request leads to.
func (r request) bulkQueues() (queues []*schema.Queue) {
	for _, target := range r.route.Targets {
		if target.Input.Bulk {
			queues = append(queues, target.Input.Settings)
		}
	}
	return queues
}

// label names the request's queue or endpoint in logs and metrics. An endpoint's id may be a secret.
func (r request) label() string {
	if r.route.Endpoint != nil {
		return "type:" + r.route.Topic().Type
	}
	return r.PathValue("id")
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
	if f.Code == fault.QueueFull || f.Code == fault.Overloaded {
		status = http.StatusTooManyRequests // Some shippers retry nothing else.
	}
	why := cause{Type: "bulkhub_" + string(f.Code), Reason: f.Message}
	why.RootCause = []cause{why}
	server.WriteJSON(w, status, struct {
		Code    fault.Code `json:"code"`
		Message string     `json:"message"`
		Error   cause      `json:"error"`
		Status  int        `json:"status"`
	}{f.Code, f.Message, why, status})
}
