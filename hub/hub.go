// Package hub puts Bulkhub's parts together. It is what hubd runs, and what a
// Go program embeds to have durable queues of its own.
package hub

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/gather"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	"github.com/bulkhub/bulkhub/internal/server/metrics"
	"github.com/bulkhub/bulkhub/internal/sink/script"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Options are what a program gives a Hub beside its configuration.
type Options struct {
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
	// Load returns the configuration for Reload. If nil, Reload reads the configuration's file again.
	Load func() (*schema.Config, error)
}

// Hub is a running engine. It delivers from Open on, and serves HTTP from Listen on.
type Hub struct {
	opts      Options
	daemon    feature.Daemon
	monitor   *metrics.Monitor
	gatherer  *gather.Gatherer
	features  []feature.Feature
	applied   atomic.Pointer[applied]
	addresses atomic.Pointer[Addresses] // nil before Listen

	stopping   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu      sync.Mutex // held by reloads, Listen and Close
	servers []*httpServer
	closed  bool
}

// Open opens the stored queues and starts delivering them. ctx ends the wait
// for a cluster's NATS servers, and has no effect once Open has returned.
func Open(ctx context.Context, config *schema.Config, opts Options) (*Hub, error) {
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	h := &Hub{opts: opts, monitor: metrics.New()}
	h.gatherer = gather.New(h.store)
	h.stopping, h.stop = context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, h.stop)()
	if err := h.open(config); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	h.background.Go(h.followSecrets)
	return h, nil
}

// open delivers nothing before its last steps, when the first topology is complete.
func (h *Hub) open(config *schema.Config) (err error) {
	d := &h.daemon
	d.Bodies = new(bodies.Budget)
	d.PublicBodies = new(bodies.Budget)
	d.Metrics = prometheus.NewRegistry()
	d.Logger = h.opts.Logger
	d.Backend, err = h.openBackend(config)
	if err != nil {
		return err
	}
	d.Engine, err = engine.Open(engine.Options{
		Backend: d.Backend, Logger: d.Logger, Requeue: h.requeue,
		Sent: h.monitor.Sent, Delivered: h.monitor.Delivered,
	})
	if err != nil {
		return err
	}
	d.Topologies, err = topology.Open(d.Engine, d.Backend, d.Logger)
	if err != nil {
		return err
	}
	d.Writer = ingest.NewWriter(d.Topologies, d.Engine, d.Logger)
	h.features = h.newFeatures()
	if err := h.apply(config); err != nil {
		return err
	}
	d.Engine.SweepOrphans()
	return nil
}

// requeue is the engine's way to the write path, which is opened after it.
// Another node's command can arrive before that.
func (h *Hub) requeue(queueID string, items []queue.Item, origin engine.Origin) error {
	if h.applied.Load() == nil {
		return fault.New(fault.Unavailable, "the node is starting; try again")
	}
	return h.daemon.Writer.Requeue(queueID, items, origin)
}

// Close answers the requests in progress, stops delivering and closes the
// storage, within 10 s. What waits is delivered after the next Open.
func (h *Hub) Close() error {
	deadline := h.announceStop()
	h.stop()
	h.mu.Lock()
	again, servers := h.closed, h.servers
	h.closed = true
	h.mu.Unlock()
	if again {
		return nil
	}
	stopServers(servers, deadline)
	h.background.Wait()
	h.gatherer.Close()
	var errs []error
	for _, f := range slices.Backward(h.features) {
		errs = append(errs, f.Close())
	}
	if h.daemon.Topologies != nil {
		h.daemon.Topologies.Close()
	}
	if h.daemon.Engine != nil {
		errs = append(errs, h.daemon.Engine.Close())
	}
	script.CloseIdle()
	if h.daemon.Backend != nil {
		errs = append(errs, h.daemon.Backend.Close())
	}
	return errors.Join(errs...)
}
