package engine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/sink"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Spec describes a queue to run.
type Spec struct {
	Config schema.Queue
	// NewSender makes what is done with the queue's batches. nil sends them to Config.URL.
	NewSender func() (batcher.Sender, error)
	// Revision is whatever else the Sender depends on. A queue whose Config and
	// Revision are unchanged keeps its Sender and its back-off.
	Revision string
}

// Change is a set of queues to start or reconfigure, and of queues to retire.
// A retired queue stays as an orphan while it holds items or dead letters.
type Change struct {
	Put    []Spec
	Retire []string
}

// Plan is a Change that is ready to take effect. Until Commit or Abort, other changes wait.
type Plan struct {
	engine *Engine
	steps  []step
	retire []string
}

type step struct {
	queue  *Queue
	setup  *setup
	growth growth
}

// Apply prepares and commits a Change.
func (e *Engine) Apply(c Change) error {
	p, err := e.Prepare(c)
	if err != nil {
		return err
	}
	return p.Commit()
}

// Prepare does all of a Change that can fail, and none that can be seen.
func (e *Engine) Prepare(c Change) (*Plan, error) {
	e.changeMu.Lock()
	p := &Plan{engine: e, retire: c.Retire}
	var errs []error
	if e.closed {
		errs = append(errs, fault.New(fault.Unavailable, "the daemon is stopping"))
		c.Put = nil
	}
	for _, spec := range c.Put {
		if err := p.add(spec); err != nil {
			errs = append(errs, fmt.Errorf("queue %s: %w", spec.Config.ID, err))
		}
	}
	if errs != nil {
		p.Abort()
		return nil, errors.Join(errs...)
	}
	return p, nil
}

func (p *Plan) add(spec Spec) (err error) {
	e, config := p.engine, &spec.Config
	encoded, err := json.Marshal(config)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(append(encoded, spec.Revision...))
	s := &setup{config: *config, fingerprint: hex.EncodeToString(sum[:]), policy: batcher.PolicyOf(config)}

	q := e.find(config.ID)
	switch {
	case q == nil:
		q = e.newQueue(config.ID)
	case q.setup != nil && q.setup.fingerprint == s.fingerprint:
		return nil
	}
	p.steps = append(p.steps, step{queue: q, setup: s})
	if spec.NewSender == nil {
		spec.NewSender = func() (batcher.Sender, error) { return sink.New(s.config) }
	}
	sender, err := spec.NewSender()
	if err != nil {
		return err
	}
	s.sender = sender
	if q.dead != nil && q.path != config.Path && !q.sealIfEmpty() {
		return fault.New(fault.Conflict, "its path cannot change while it holds items or dead letters; keep the old path until `hubctl drain %s` and `hubctl dead purge %[1]s --all` have emptied it", q.id)
	}
	p.steps[len(p.steps)-1].growth, err = q.prepareGrowth(config.Path, config.Concurrency)
	return err
}

// Abort drops the Plan.
func (p *Plan) Abort() {
	defer p.engine.changeMu.Unlock()
	for _, s := range p.steps {
		s.queue.seal(false)
		s.setup.close()
		s.growth.abandon()
	}
}

// Commit makes the Change take effect, without waiting for any delivery or pausing intake.
func (p *Plan) Commit() error {
	e := p.engine
	defer e.changeMu.Unlock()
	var errs []error
	for _, s := range p.steps {
		errs = append(errs, s.queue.grow(s.growth))
		s.queue.configure(s.setup)
	}
	for _, id := range p.retire {
		if q := e.find(id); q != nil {
			q.replaced.Store(len(p.steps) > 0)
			q.configure(nil)
		}
	}
	return errors.Join(errs...)
}

// SweepOrphans removes the orphans that hold nothing and logs the others. It
// is called once every stored queue has had its chance to be put to work.
// In a cluster, the Engine follows the other nodes from then on.
func (e *Engine) SweepOrphans() {
	defer e.followLater()
	for _, q := range e.Queues() {
		if q.Config() == nil {
			e.reshape(q)
			q.warnIfOrphaned()
		}
	}
}

func (q *Queue) warnIfOrphaned() {
	if q.orphaned() && q.engine.find(q.id) == q && !q.empty(true) {
		q.engine.Logger.Warn("the queue is not configured but still holds items; put it back, or use hubctl move, export or clear", "queue", q.id)
	}
}

// configure switches the queue to a setup, or with nil makes it an orphan.
func (q *Queue) configure(s *setup) {
	spread := q.spreadFor(s)
	q.mu.Lock()
	old := q.setup
	q.setup, q.spread, q.sealed = s, spread, false // A new path's subqueues fit only the new setup.
	q.mu.Unlock()
	var limit int64
	if s != nil {
		limit = int64(s.config.MaxSize) / int64(s.config.Concurrency)
	}
	q.dead.Limit(limit)
	q.shareRate()
	for _, sub := range q.subs {
		sub.log.Limit(limit)
		sub.declare()
		if h := sub.holder.Load(); h != nil {
			h.order()
			h.loop.Land(stopGrace) // A request that hangs on the old settings does not hold up the new.
		}
	}
	old.close()
	q.engine.reshapeLocked(q)
	q.warnIfOrphaned()
}

// timedSender reports how long each batch takes.
type timedSender struct {
	batcher.Sender
	queue *Queue
}

// Send implements batcher.Sender.
func (t timedSender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	if report := t.queue.engine.Sent; report != nil {
		defer func(began time.Time) { report(t.queue.id, time.Since(began)) }(time.Now())
	}
	return t.Sender.Send(ctx, items)
}
