package hub

import (
	"github.com/bulkhub/bulkhub/internal/control"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/schema"
)

// features opens each part of the daemon, in order. They close in reverse.
var features = []func(*Hub) (feature.Feature, error){
	func(h *Hub) (feature.Feature, error) {
		return feature.Routes(intake.Routes(h.daemon.Engine, h.daemon.Bodies)), nil
	},
	func(h *Hub) (feature.Feature, error) {
		token := func() string { return h.applied.Load().gate.AdminToken }
		return feature.Routes(control.Routes(control.Daemon{Engine: h.daemon.Engine, Reload: h.Reload, AdminToken: token})), nil
	},
}

// checks find the mistakes in a configuration that only a feature can see.
var checks = []func(*schema.Config) schema.Problems{checkQueues}
