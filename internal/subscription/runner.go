package subscription

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/registry"
	"github.com/bulkhub/bulkhub/queue"
)

// retryEvery is how often a queue that could not be opened is tried again.
const retryEvery = time.Second

var errTaken = errors.New("a queue in the configuration has this id, and runs in its place")

// runner keeps the Engine and the Router in step with the registered
// subscriptions. A change is only noted when the store reports it, because
// acting on it may write to the store.
type runner struct {
	daemon  *feature.Daemon
	records *registry.Registry
	wake    chan struct{}
	closing chan struct{}
	worker  sync.WaitGroup

	applyMu sync.Mutex       // held while the Engine is changed, and guards the next two
	taken   map[string]bool  // the ids of configured queues and subscriptions; nil before the first configuration
	failed  map[string]error // why a change is not in force yet

	mu       sync.Mutex
	pending  map[string]bool
	problems map[string]error
}

func newRunner(d *feature.Daemon) *runner {
	return &runner{
		daemon: d, wake: make(chan struct{}, 1), closing: make(chan struct{}),
		failed: map[string]error{}, pending: map[string]bool{}, problems: map[string]error{},
	}
}

func (r *runner) changed(id string) {
	r.mu.Lock()
	r.pending[id] = true
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// heard takes the store's report of a change. In a cluster it acts at once, because
// the node that made the change answers its caller only when this one has returned.
func (r *runner) heard(id string) {
	r.changed(id)
	if _, shared := r.daemon.Backend.(queue.Shared); !shared {
		return
	}
	r.applyMu.Lock()
	defer r.applyMu.Unlock()
	if r.taken != nil {
		r.applyPending()
	}
}

// enforce returns once the changes noted so far are in force, or why that to id is not.
func (r *runner) enforce(id string) error {
	r.applyMu.Lock()
	defer r.applyMu.Unlock()
	r.applyPending()
	return r.failed[id]
}

// configure lets the configuration take over a registered subscription's id and queue, and give them back.
// The first call fails if a queue cannot be opened, since its events would go unrouted.
func (r *runner) configure(records []*registry.Record, taken map[string]bool) error {
	r.applyMu.Lock()
	defer r.applyMu.Unlock()
	r.records.Configure(records)
	starting := r.taken == nil
	if starting {
		r.worker.Go(r.follow)
	}
	for _, record := range registry.List(r.records, func(record *registry.Record) *registry.Record { return record }) {
		if taken[record.ID] != r.taken[record.ID] {
			r.changed(record.ID)
		}
	}
	r.taken = taken
	if r.applyPending(); !starting {
		return nil
	}
	return errors.Join(slices.Collect(maps.Values(r.failed))...)
}

// follow acts on what other nodes register and delete.
func (r *runner) follow() {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-r.closing:
			return
		case <-r.wake:
		case <-retry:
		}
		r.applyMu.Lock()
		if r.applyPending(); len(r.failed) > 0 {
			retry = time.After(retryEvery)
		}
		r.applyMu.Unlock()
	}
}

func (r *runner) close() {
	close(r.closing)
	r.worker.Wait()
}

func (r *runner) applyPending() {
	r.mu.Lock()
	ids := r.pending
	r.pending = map[string]bool{}
	r.mu.Unlock()
	for id := range r.failed {
		ids[id] = true
	}
	for id := range ids {
		err := r.apply(id)
		if err == nil {
			delete(r.failed, id)
			continue
		}
		if r.failed[id] == nil {
			r.daemon.Logger.Error("a subscription's queue cannot be opened; it is tried again every second", "queue", id, "error", err)
		}
		r.failed[id] = err
		r.setProblem(id, err)
	}
}

func (r *runner) apply(id string) error {
	record, _ := r.records.Find(id)
	switch {
	case r.taken[id] && record != nil && !record.Configured:
		r.setProblem(id, errTaken)
		return nil
	case r.taken[id]:
		r.setProblem(id, nil)
		return nil
	case record == nil:
		r.setProblem(id, nil)
		r.daemon.Router.Subscribe(id, nil)
		return r.daemon.Engine.Apply(engine.Change{Retire: []string{id}})
	}
	sub := subscriptionOf(record, r.daemon.Router)
	spec, problem := sub.Spec()
	if problem = inOneLine(problem); problem != nil { // It was registered with another program, or another version.
		r.daemon.Logger.Error("a subscription cannot run here; its events are kept in its queue", "queue", id, "error", problem)
		spec = sub.Holding(problem)
	}
	r.setProblem(id, problem)
	lazy := &lazySender{build: spec.NewSender}
	spec.NewSender = func() (batcher.Sender, error) { return lazy, nil }
	r.daemon.Router.Subscribe(id, spec.Config.Subscribe)
	return r.daemon.Engine.Apply(engine.Change{Put: []engine.Spec{spec}})
}

func (r *runner) setProblem(id string, problem error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.problems[id] = problem; problem == nil {
		delete(r.problems, id)
	}
}

// problem returns why a registered subscription does not run, or nil.
func (r *runner) problem(id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problems[id]
}

// lazySender makes its Sender when there is first something to send. So a start
// compiles no script, and a handler that cannot be made holds up its queue only.
type lazySender struct {
	build func() (batcher.Sender, error)

	mu     sync.Mutex
	sender batcher.Sender
	closed bool
}

// Send implements batcher.Sender.
func (l *lazySender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	sender, err := l.get()
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Reason: inOneLine(err).Error()}}
	}
	return sender.Send(ctx, items)
}

func (l *lazySender) get() (_ batcher.Sender, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.sender != nil:
	case l.closed:
		err = errors.New("the subscription has ended")
	default:
		l.sender, err = l.build()
	}
	return l.sender, err
}

// Close implements io.Closer.
func (l *lazySender) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if closer, ok := l.sender.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
