package hub

import (
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/inbox"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/control"
	"github.com/bulkhub/bulkhub/internal/server/dashboard"
	elasticsource "github.com/bulkhub/bulkhub/internal/source/elastic"
	"github.com/bulkhub/bulkhub/internal/source/endpoint"
	"github.com/bulkhub/bulkhub/internal/subscription"
	"github.com/bulkhub/bulkhub/internal/websub"
	"github.com/bulkhub/bulkhub/schema"
)

// checks find the mistakes in a configuration that only a feature can see.
var checks = []func(*schema.Config) schema.Problems{checkQueues, checkCredentials, endpoint.Check, subscription.Check, inbox.Check, websub.Check}

// openFeatures opens each part of the daemon. They close in reverse.
func (h *Hub) openFeatures() error {
	d := &h.daemon
	gate := func() *server.Gate { return h.applied.Load().gate }
	h.monitor.Watch(d)
	h.features = []feature.Feature{
		h.monitor,
		feature.Routes(intake.Routes(d.Engine, d.Bodies)),
		feature.Routes{intake.BatchRoute(d.Engine, d.Bodies)},
		elasticsource.Routes(d),
		feature.Routes(control.Routes(control.Daemon{
			Engine: d.Engine, Reload: h.Reload, AdminToken: func() string { return gate().AdminToken },
		})),
		feature.Routes(dashboard.Routes(dashboard.Daemon{
			Gate: gate, Node: d.Backend.Node(),
			URL: func() string { return h.addresses.Load().URL }, // It is set before any route is served.
		})),
		inbox.New(*d),
		websub.New(d),
	}
	endpoints, err := endpoint.Open(d)
	if err != nil {
		return err
	}
	h.features = append(h.features, endpoints)
	subscriptions, err := subscription.Open(d)
	if err != nil {
		return err
	}
	h.features = append(h.features, subscriptions)
	return nil
}
