package hub

import (
	"github.com/bulkhub/bulkhub/internal/dashboard"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/web"
)

func init() {
	features = append(features, func(h *Hub) (feature.Feature, error) {
		return feature.Routes(dashboard.Routes(dashboard.Daemon{
			Gate: func() *web.Gate { return h.applied.Load().gate },
			URL:  func() string { return h.addresses.Load().URL }, // It is set before any route is served.
			Node: h.daemon.Backend.Node(),
		})), nil
	})
}
