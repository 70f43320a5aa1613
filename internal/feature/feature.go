// Package feature is how a part of the daemon plugs into it: what the part is
// given, and how it follows the configuration.
package feature

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Daemon is what features share.
type Daemon struct {
	Backend    queue.Backend
	Engine     *engine.Engine
	Topologies *topology.Manager
	// Writer is the only way to store events in queues.
	Writer *ingest.Writer
	// Bodies is for routes that need a token or a local caller. Public routes
	// have a budget of their own, so that strangers cannot use up the other.
	Bodies, PublicBodies *bodies.Budget
	Metrics              *prometheus.Registry
	Logger               *slog.Logger
}

// Feature is a part of the daemon.
type Feature interface {
	// Plan says what the feature would add under a configuration, at the start
	// and at each reload. It changes nothing that can be seen, since the reload may yet be refused.
	Plan(config *schema.Config) (Plan, error)
	// Close is called after the last request and before the Engine closes.
	Close() error
}

// Plan is a feature's part in a configuration. Each of its functions may be nil.
type Plan struct {
	// Queues are run until a later Plan leaves them out.
	Queues []topology.QueueSpec
	Routes []server.Route
	// Start starts work that the feature did not have before. It is the last step of a reload that can fail.
	Start func() error
	// Abort undoes Plan and Start, if the reload is refused.
	Abort func()
	// Commit is called when the new topology is in force. It cannot fail.
	Commit func()
}

// Routes is a Feature that has only routes, which depend on no setting.
type Routes []server.Route

// Plan implements Feature.
func (r Routes) Plan(*schema.Config) (Plan, error) { return Plan{Routes: r}, nil }

// Close implements Feature.
func (Routes) Close() error { return nil }
