package hub

import (
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/schema"
)

// features opens each part of the daemon, in order. They close in reverse.
var features = []func(*Hub) (feature.Feature, error){
	func(h *Hub) (feature.Feature, error) {
		return feature.Routes(intake.Routes(h.daemon.Engine, h.daemon.Bodies)), nil
	},
}

// checks find the mistakes in a configuration that only a feature can see.
var checks = []func(*schema.Config) schema.Problems{checkQueues}
