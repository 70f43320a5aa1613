package hub

import (
	"crypto/tls"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/sink"
	handlersink "github.com/bulkhub/bulkhub/internal/sink/handler"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// applied is what the listeners need of the configuration in force.
type applied struct {
	config      *schema.Config
	gate        *server.Gate
	handlers    *server.Handlers
	certificate *tls.Certificate
}

// apply puts a configuration in force, wholly or not at all. It does everything
// that can fail before anything that can be seen.
func (h *Hub) apply(config *schema.Config) error {
	if err := Check(config); err != nil {
		return err
	}
	plans, err := h.plan(config)
	if err != nil {
		return err
	}
	next, change, err := h.prepare(config, plans)
	if err != nil {
		plans.abort()
		return err
	}
	change.Commit(func() { h.applied.Store(next) })
	h.daemon.Bodies.SetLimit(int64(config.MaxRequestSize))
	h.daemon.PublicBodies.SetLimit(int64(config.MaxRequestSize))
	plans.commit()
	h.daemon.Engine.ApplyCaps()
	h.logNotices(config)
	return nil
}

func (h *Hub) prepare(config *schema.Config, plans featurePlans) (*applied, *topology.Change, error) {
	next, err := h.newApplied(config, plans.routes())
	if err != nil {
		return nil, nil, err
	}
	file, err := h.topologyFile(config, plans)
	if err != nil {
		return nil, nil, err
	}
	change, err := h.daemon.Topologies.Prepare(file)
	if err != nil {
		return nil, nil, err
	}
	if err := plans.start(); err != nil {
		change.Abort()
		return nil, nil, err
	}
	return next, change, nil
}

func (h *Hub) newApplied(config *schema.Config, routes []server.Route) (*applied, error) {
	gate, err := h.gateFor(config)
	if err != nil {
		return nil, err
	}
	certificate, err := loadCertificate(config.TLS)
	if err != nil {
		return nil, err
	}
	handlers, err := server.NewHandlers(routes, gate)
	if err != nil {
		return nil, err
	}
	return &applied{config: config, gate: gate, handlers: handlers, certificate: certificate}, nil
}

// topologyFile gathers the queues of `queues`, of `subscriptions` and of the features.
func (h *Hub) topologyFile(config *schema.Config, plans featurePlans) (*topology.File, error) {
	handlers := handlersink.Compiler{Config: config, Writer: h.daemon.Writer}
	queues, err := handlers.Configured()
	if err != nil {
		return nil, err
	}
	for _, q := range config.Queues {
		newSender := func(string) (batcher.Sender, error) { return sink.New(q) }
		queues = append(queues, topology.QueueSpec{Settings: q, NewSender: newSender})
	}
	for _, plan := range plans {
		queues = append(queues, plan.Queues...)
	}
	for i := range queues {
		queues[i].Settings.Path = storedPath(config, queues[i].Settings.Path)
	}
	return &topology.File{Config: config, Queues: queues, CompileSubscription: handlers.Stored}, nil
}

// featurePlans has each feature's part in one configuration.
type featurePlans []feature.Plan

func (h *Hub) plan(config *schema.Config) (featurePlans, error) {
	var plans featurePlans
	for _, f := range h.features {
		plan, err := f.Plan(config)
		if err != nil {
			plans.abort()
			return nil, err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func (plans featurePlans) routes() (all []server.Route) {
	for _, plan := range plans {
		all = append(all, plan.Routes...)
	}
	return all
}

func (plans featurePlans) start() error {
	for _, plan := range plans {
		if plan.Start == nil {
			continue
		}
		if err := plan.Start(); err != nil {
			return err
		}
	}
	return nil
}

func (plans featurePlans) abort() {
	for _, plan := range plans {
		if plan.Abort != nil {
			plan.Abort()
		}
	}
}

func (plans featurePlans) commit() {
	for _, plan := range plans {
		if plan.Commit != nil {
			plan.Commit()
		}
	}
}
