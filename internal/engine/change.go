package engine

import (
	"errors"
	"fmt"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Change is a set of queues to start or reconfigure, and of queues to retire.
// A retired queue stays as an orphan while it holds items or dead letters.
type Change struct {
	Put    []Spec
	Retire []string
}

// Plan is a Change that is ready to take effect. Other changes wait until Commit or Abort.
type Plan struct {
	engine  *Engine
	queues  map[string]*Queue
	updates []update
	retired []*Queue
	found   map[string]map[string][]logName // the stored logs, by path and then by queue; see logsUnder
}

// update is what a Plan does to one queue.
type update struct {
	queue    *Queue
	storage  Storage
	delivery *delivery
	logs     newLogs
}

// Prepare does all of a Change that can fail, and none that can be seen.
func (e *Engine) Prepare(c Change) (*Plan, error) {
	e.changeMu.Lock()
	p := &Plan{engine: e, queues: make(map[string]*Queue, len(c.Put)), found: map[string]map[string][]logName{}}
	if e.closed {
		p.Abort()
		return nil, fault.New(fault.Unavailable, "the daemon is stopping")
	}
	var errs []error
	for i := range c.Put {
		if err := p.add(&c.Put[i]); err != nil {
			errs = append(errs, fmt.Errorf("queue %s: %w", c.Put[i].ID, err))
		}
	}
	if errs != nil {
		p.Abort()
		return nil, errors.Join(errs...)
	}
	for _, id := range c.Retire {
		if q := e.find(id); q != nil {
			p.retired = append(p.retired, q)
		}
	}
	return p, nil
}

func (p *Plan) add(spec *Spec) error {
	q := p.engine.find(spec.ID)
	if q == nil {
		q = p.engine.newQueue(spec.ID)
	}
	p.queues[spec.ID] = q
	if q.delivery != nil && q.delivery.revision == spec.Revision {
		return nil
	}
	d, err := newDelivery(spec)
	if err != nil {
		return err
	}
	p.updates = append(p.updates, update{queue: q, storage: spec.Storage, delivery: d})

	pathChanges := q.deadLog() != nil && q.path != spec.Storage.Path
	if pathChanges && !q.sealIfEmpty() {
		return fault.New(fault.Conflict, "its path cannot change while it holds items or dead letters; "+
			"keep the old path until `hubctl drain %s` and `hubctl dead purge %[1]s --all` have emptied it, "+
			"and with `retain` also `hubctl remove %[1]s --delivered --all`", q.id)
	}
	logs, err := q.openLogs(spec.Storage.Path, spec.Storage.Concurrency)
	if err == nil && logs.dead != nil {
		err = p.openMovedLogs(q, &logs)
	}
	p.updates[len(p.updates)-1].logs = logs
	return err
}

// Queue returns a queue that the Change puts. It takes items from Commit on.
func (p *Plan) Queue(id string) *Queue { return p.queues[id] }

// Abort drops the Plan.
func (p *Plan) Abort() {
	defer p.engine.changeMu.Unlock()
	for _, u := range p.updates {
		u.queue.setSealed(false)
		u.delivery.close()
		u.logs.close()
	}
}

// Commit makes the Change take effect, without waiting for any delivery or
// pausing intake. It calls switchRoutes at the moment when the old queues and
// the new ones all take items, and none of those that change starts a batch.
func (p *Plan) Commit(switchRoutes func()) {
	defer p.engine.changeMu.Unlock()
	var replaced []*delivery
	for _, q := range p.retired {
		replaced = append(replaced, q.setDelivery(nil))
	}
	for _, u := range p.updates {
		u.queue.setPaused(true)
		u.queue.warn("cannot put the queue's new logs to use", u.queue.addLogs(u.logs))
		u.queue.setStorage(u.storage)
		if p.engine.shared == nil { // Once publishers can reach a new queue, it may never be empty again.
			u.queue.repartitionKeys(u.storage.Concurrency)
		}
		replaced = append(replaced, u.queue.setDelivery(u.delivery))
	}

	switchRoutes()

	for _, u := range p.updates {
		u.queue.setPaused(false)
		p.engine.resizeLocked(u.queue)
	}
	for _, q := range p.retired {
		p.engine.resizeLocked(q)
		q.warnIfOrphaned()
	}
	for _, d := range replaced {
		d.close()
	}
}

// SweepOrphans removes the orphans that hold nothing and logs the others. It
// is called once, after the first Change. In a cluster, the Engine follows the
// other nodes from then on.
func (e *Engine) SweepOrphans() {
	for _, q := range e.Queues() {
		if !q.Configured() {
			e.resize(q)
			q.warnIfOrphaned()
		}
	}
	e.followLater()
}

func (q *Queue) warnIfOrphaned() {
	if q.orphaned() && q.engine.find(q.id) == q && q.holdsAnything() {
		const advice = "put it back, or use hubctl move, export or clear"
		q.engine.Logger.Warn("the queue is not configured but still holds items; "+advice, "queue", q.id)
	}
}
