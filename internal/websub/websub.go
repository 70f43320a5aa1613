// Package websub is a WebSub hub. Each update is stored once, in one log that
// any node may append to, and a subscriber is a position in that log. One
// lease's holder keeps the subscriptions and runs every verification, fetch and
// delivery, each as a job on the batcher's loop; the routes call that holder.
package websub

import (
	"errors"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Feature is the hub as a part of the daemon. It runs while the configuration has a websub section.
type Feature struct {
	daemon  *feature.Daemon
	running atomic.Pointer[service]
}

// service is the hub on one node, from when it is turned on until it is turned off.
type service struct {
	backend queue.Backend
	logger  *slog.Logger
	metrics *metrics
	// log has the updates, and latestLog each topic's latest push.
	log, latestLog queue.Log
	release        func()
	settings       atomic.Pointer[settings]
	holder         atomic.Pointer[holder] // set while this node has the lease

	measureWeight rate.Sometimes
	weight        atomic.Int64 // of the updates in the log, lately
}

// New returns a hub that is off.
func New(d *feature.Daemon) *Feature { return &Feature{daemon: d} }

// Plan implements feature.Feature.
func (f *Feature) Plan(config *schema.Config) (feature.Plan, error) {
	if config.WebSub == nil {
		return feature.Plan{Routes: f.apiRoutes(), Commit: f.stop}, nil
	}
	at, err := hubPattern(config.WebSub.URL)
	if err != nil {
		return feature.Plan{}, err
	}
	plan := feature.Plan{Routes: append(f.apiRoutes(), f.hubRoutes(at)...)}
	s := f.running.Load()
	if s == nil {
		plan.Start = func() error { return f.start(*config.WebSub) }
		plan.Abort = f.stop
		return plan, nil
	}
	if reflect.DeepEqual(s.settings.Load().WebSub, *config.WebSub) {
		return plan, nil
	}
	next, err := newSettings(*config.WebSub)
	if err != nil {
		return feature.Plan{}, err
	}
	// Closing settings only gives up idle connections.
	plan.Commit = func() { _ = s.settings.Swap(next).close() }
	plan.Abort = func() { _ = next.close() }
	return plan, nil
}

func (f *Feature) stop() {
	if err := f.Close(); err != nil {
		f.daemon.Logger.Warn("the WebSub hub did not stop cleanly", "error", err)
	}
}

func (f *Feature) start(config schema.WebSub) error {
	next, err := newSettings(config)
	if err != nil {
		return err
	}
	s := &service{backend: f.daemon.Backend, logger: f.daemon.Logger}
	s.measureWeight.Interval = time.Second
	s.settings.Store(next)
	s.metrics = newMetrics(func() (sum ctl.WebSub) {
		if h := s.holder.Load(); h != nil {
			sum = h.summary()
		}
		return sum
	})
	s.log, err = s.backend.OpenLog(queue.LogOptions{Name: logName})
	if err != nil {
		return err
	}
	s.latestLog, err = s.backend.OpenLog(queue.LogOptions{Name: latestName})
	if err != nil {
		return errors.Join(err, s.log.Close())
	}
	s.log.Limit(stepLimit)
	s.latestLog.Limit(latestStepLimit)
	s.release, err = s.backend.Compete(logName, s.hold)
	if err != nil {
		return errors.Join(err, s.latestLog.Close(), s.log.Close())
	}
	f.running.Store(s)
	return f.daemon.Metrics.Register(s.metrics)
}

// Close implements feature.Feature. What is stored stays, for when the hub is on again.
func (f *Feature) Close() error {
	s := f.running.Swap(nil)
	if s == nil {
		return nil
	}
	f.daemon.Metrics.Unregister(s.metrics)
	s.release()
	return errors.Join(s.settings.Load().close(), s.latestLog.Close(), s.log.Close())
}

func (f *Feature) service() (*service, error) {
	if s := f.running.Load(); s != nil {
		return s, nil
	}
	return nil, fault.New(fault.NotFound, "the WebSub hub is off; a websub section in the configuration turns it on")
}
