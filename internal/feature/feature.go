// Package feature is how a part of the daemon plugs into it: what the part is
// given, and how it follows the configuration.
package feature

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Daemon is what features share.
type Daemon struct {
	Backend queue.Backend
	Engine  *engine.Engine
	Router  *routing.Router
	// Bodies is for routes that need a token or a local caller. Public routes
	// have a budget of their own, so that strangers cannot use up the other.
	Bodies, PublicBodies *server.Bodies
	Metrics              *prometheus.Registry
	Logger               *slog.Logger
}

// Feature is a part of the daemon.
type Feature interface {
	// Plan says what the feature would add under a configuration, at the start
	// and at each reload. It changes nothing, since the reload may yet be refused.
	Plan(config *schema.Config) (Plan, error)
	// Close is called after the last request and before the Engine closes.
	Close() error
}

// Plan is a feature's part in a configuration.
type Plan struct {
	// Queues are run until a later Plan leaves them out. One whose
	// Config.Subscribe is set gets the matching events.
	Queues []engine.Spec
	Routes []server.Route
	// Commit, if set, is called once the queues run and before the routes are served.
	Commit func() error
}

// Routes is a Feature that has only routes, which depend on no setting.
type Routes []server.Route

// Plan implements Feature.
func (r Routes) Plan(*schema.Config) (Plan, error) { return Plan{Routes: r}, nil }

// Close implements Feature.
func (Routes) Close() error { return nil }
