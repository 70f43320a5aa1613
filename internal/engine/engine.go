// Package engine runs queues. It partitions items over their subqueues' logs,
// gives each subqueue a worker on the node that holds its lease, and carries
// out operators' commands. It is the same on every queue.Backend.
//
// Locks are taken in this order: Engine.changeMu, Queue.capacityMu, Queue.mu,
// and last Engine.mu or a subqueue's list of side logs.
package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Options configures an Engine.
type Options struct {
	Backend queue.Backend
	Logger  *slog.Logger
	// Requeue is the write path for items that a command takes from one place
	// and stores in a queue. It returns nil once they are durable there.
	Requeue func(queueID string, items []queue.Item, origin Origin) error
	// Sent, if set, is told how long each attempt to deliver a batch took.
	Sent func(queueID string, took time.Duration)
	// Delivered, if set, is told of items as they are delivered. It must be quick, and must not keep them.
	Delivered func(queueID string, items []queue.Item)
}

// Engine is the set of open queues.
type Engine struct {
	Options
	shared queue.Shared // nil on a lone node

	stopSweeper func()
	keyLayouts  keyLayouts

	// changeMu is held while the set of queues, or a queue's settings or logs, change.
	changeMu    sync.Mutex
	toResize    map[*Queue]struct{} // the queues whose logs do not fit their settings yet
	resizeTimer *time.Timer
	followTimer *time.Timer
	closed      bool

	mu     sync.RWMutex
	queues map[string]*Queue
}

// Open opens every stored queue as an orphan, which delivers nothing until a Change gives it a Spec.
func Open(opts Options) (*Engine, error) {
	e := &Engine{Options: opts, queues: map[string]*Queue{}, toResize: map[*Queue]struct{}{}}
	e.shared, _ = opts.Backend.(queue.Shared)
	e.stopSweeper = e.startSweeper()
	err := e.watchKeyLayouts()
	if err == nil {
		err = e.removeEmptyPlaces()
	}
	if err == nil {
		err = e.openStoredLogs()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// openStoredLogs opens the stored logs that are not open yet.
func (e *Engine) openStoredLogs() error {
	logs, err := e.Backend.Logs()
	if err != nil {
		return err
	}
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	if e.closed {
		return nil
	}
	for _, stored := range logs {
		if err := e.openStoredLog(stored); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) openStoredLog(stored queue.LogOptions) error {
	name := parseLogName(stored.Name)
	if name.queue == "" {
		return nil
	}
	q := e.find(name.queue)
	if q == nil {
		q = e.newQueue(name.queue)
	} else if q.path != stored.Path {
		return fmt.Errorf(`the queue %s is stored in two places, %q and %q ("" is the data folder); move one of them away`,
			q.id, q.path, stored.Path)
	}
	if name.subqueue > len(q.subs) {
		if err := q.growTo(stored.Path, name.subqueue); err != nil {
			return err
		}
	}
	if name.suffix == deadSuffix {
		_, err := q.openDeadLog()
		return err
	}
	return q.subs[name.subqueue-1].openStored(name)
}

func (e *Engine) find(id string) *Queue {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.queues[id]
}

// Queues returns every queue, orphans too, sorted by id.
func (e *Engine) Queues() []*Queue {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.SortedFunc(maps.Values(e.queues), func(a, b *Queue) int { return strings.Compare(a.id, b.id) })
}

// Queue returns a queue, which may be an orphan.
func (e *Engine) Queue(id string) (*Queue, error) {
	if q := e.find(id); q != nil {
		return q, nil
	}
	if whole, _ := splitSubqueueName(id); e.find(whole) != nil {
		return nil, fault.New(fault.NotFound, "%q names a subqueue; use the whole queue, %q", id, whole)
	}
	return nil, fault.New(fault.NotFound, "there is no queue %q; `hubctl status` lists the queues", id)
}

// Subqueue returns the subqueue with a name such as "id" or "id.2".
func (e *Engine) Subqueue(name string) (*Subqueue, error) {
	id, number := splitSubqueueName(name)
	q, err := e.Queue(id)
	if err != nil {
		return nil, err
	}
	subs := q.Subqueues()
	if number > len(subs) {
		return nil, fault.New(fault.NotFound, "there is no subqueue %q: the queue %q has %d", name, id, len(subs))
	}
	return subs[number-1], nil
}

// Close stops delivering and closes every log. It leaves the Backend open.
func (e *Engine) Close() error {
	e.stopSweeper()
	defer e.keyLayouts.close()
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	e.closed = true
	for _, timer := range []*time.Timer{e.resizeTimer, e.followTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	queues := e.Queues()
	errs := make([]error, len(queues))
	var wg sync.WaitGroup
	for i, q := range queues {
		wg.Go(func() { errs[i] = q.close() })
	}
	wg.Wait()
	return errors.Join(errs...)
}
