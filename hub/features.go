package hub

import (
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/inbox"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/control"
	"github.com/bulkhub/bulkhub/internal/server/dashboard"
	"github.com/bulkhub/bulkhub/internal/server/registration"
	handlersink "github.com/bulkhub/bulkhub/internal/sink/handler"
	elasticsource "github.com/bulkhub/bulkhub/internal/source/elastic"
	"github.com/bulkhub/bulkhub/internal/source/endpoint"
	jsonsource "github.com/bulkhub/bulkhub/internal/source/json"
	"github.com/bulkhub/bulkhub/internal/source/otlp"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/internal/websub"
	"github.com/bulkhub/bulkhub/schema"
)

// checks find the mistakes in a configuration that package schema cannot see.
var checks = []func(*schema.Config) schema.Problems{
	checkQueues,
	checkCredentials,
	topology.Check,
	handlersink.Check,
	inbox.Check,
	websub.Check,
}

// newFeatures returns the parts of the daemon. They close in reverse.
func (h *Hub) newFeatures() []feature.Feature {
	d := &h.daemon
	gate := func() *server.Gate { return h.applied.Load().gate }
	h.monitor.Watch(d)
	return []feature.Feature{
		h.monitor,
		jsonsource.Routes(d),
		elasticsource.Routes(d),
		endpoint.Routes(d),
		otlp.Routes(d),
		registration.Routes(d),
		feature.Routes(control.Routes(control.Daemon{
			Engine: d.Engine, Writer: d.Writer, Refusals: h.monitor.Refusals.Status,
			Reload: h.Reload, AdminToken: func() string { return gate().AdminToken },
		})),
		feature.Routes(dashboard.Routes(dashboard.Daemon{
			Gate: gate, Node: d.Backend.Node(),
			URL: func() string { return h.addresses.Load().URL }, // It is set before any route is served.
		})),
		inbox.New(*d),
		websub.New(d),
	}
}
