// Package endpoint serves /publish/{id}, which gives an endpoint's type and
// tags to whatever is published there, and the routes that manage endpoints.
package endpoint

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/registry"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/schema"
)

// Set is the daemon's endpoints. It is a feature.Feature.
type Set struct {
	daemon  *feature.Daemon
	records *registry.Registry
}

// Open reads the registered endpoints.
func Open(d *feature.Daemon) (*Set, error) {
	records, err := registry.Open(d, registry.Kind{Noun: "endpoint", Check: checkNew, Show: func(r *registry.Record) any { return show(r) }})
	if err != nil {
		return nil, err
	}
	d.Metrics.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "bulkhub_unrouted_total", Help: "Events that matched no subscription, and so were not stored."},
		func() float64 { return float64(d.Router.Unrouted()) }))
	return &Set{d, records}, nil
}

// Check finds the mistakes in the configured endpoints.
func Check(config *schema.Config) (problems schema.Problems) {
	for i, e := range config.Endpoints {
		if err := routing.CheckTopic(schema.Topic{Type: e.Type, Tags: e.Tags}); err != nil {
			problems = append(problems, config.Problem([]string{"endpoints", strconv.Itoa(i)}, err))
		}
	}
	return problems
}

func checkNew(r *registry.Record) error {
	if r.Handler != nil {
		return fault.New(fault.Invalid, "an endpoint has no handler; for a subscription, use POST /subscription")
	}
	return nil
}

func show(r *registry.Record) ctl.Endpoint {
	if r.Configured {
		return ctl.Endpoint{Registered: r.Shown()}
	}
	return ctl.Endpoint{Registered: r.Shown(), Created: new(r.Created)}
}

// list leaves only enough of a secret id to tell endpoints apart, unless it is asked to reveal them.
func (s *Set) list(w http.ResponseWriter, r *http.Request) error {
	all := registry.List(s.records, show)
	if r.URL.Query().Get("reveal") != "true" {
		for i, e := range all {
			if isSecret(e.ID) {
				all[i].ID = e.ID[:len("01234567-")] + redact.Mask
			}
		}
	}
	return server.Reply(w, all, nil)
}

// Plan implements feature.Feature.
func (s *Set) Plan(config *schema.Config) (feature.Plan, error) {
	var configured []*registry.Record
	for _, e := range config.Endpoints {
		configured = append(configured, &registry.Record{
			ID: e.ID, Configured: true, Registration: ctl.Registration{Type: e.Type, Tags: e.Tags, Description: e.Description},
		})
	}
	return feature.Plan{
		Routes: append(s.records.Routes(),
			server.Route{Pattern: "GET /api/endpoints", Handle: s.list},
			server.Route{Pattern: "GET /publish/{id}", AccessFor: accessFor, Handle: s.publish},
			server.Route{Pattern: "POST /publish/{id}", AccessFor: accessFor, Handle: s.publish},
		),
		Commit: func() error { s.records.Configure(configured); return nil },
	}, nil
}

// Close implements feature.Feature.
func (s *Set) Close() error {
	s.records.Close()
	return nil
}
