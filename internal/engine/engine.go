// Package engine runs queues: it deals what is published to their subqueues'
// logs, gives each subqueue a delivery loop on the node that holds its lease,
// and carries out operators' commands. It is the same on every queue.Backend.
package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// deadSuffix follows a queue's id in the name of its log of dead letters.
const deadSuffix = "/dead"

// Options configures an Engine.
type Options struct {
	Backend queue.Backend
	Logger  *slog.Logger
	// Sent, if set, is told how long each attempt to deliver a batch took.
	Sent func(queueID string, took time.Duration)
}

// Engine is the set of open queues.
type Engine struct {
	Options
	shared queue.Shared // nil on a lone node

	changeMu  sync.Mutex          // held while the set or the shape of a queue changes
	unsettled map[*Queue]struct{} // queues that wait to be reshaped
	reshaper  *time.Timer
	follower  *time.Timer
	closed    bool

	mu     sync.RWMutex
	queues map[string]*Queue
}

// Open opens every stored queue as an orphan, until a Change puts it to work.
func Open(opts Options) (*Engine, error) {
	e := &Engine{Options: opts, queues: map[string]*Queue{}, unsettled: map[*Queue]struct{}{}}
	e.shared, _ = opts.Backend.(queue.Shared)
	if err := e.adopt(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// adopt opens the stored logs that are not open yet.
func (e *Engine) adopt() error {
	logs, err := e.Backend.Logs()
	if err != nil {
		return err
	}
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	for _, stored := range logs {
		id, number := ownerOf(stored.Name)
		if id == "" || e.closed {
			continue
		}
		q := e.find(id)
		if q != nil && q.path != stored.Path {
			return fmt.Errorf("the queue %s is stored in two places, %q and %q (\"\" is the data folder); move one of them away", id, q.path, stored.Path)
		}
		if q == nil {
			q = e.newQueue(id)
		} else if number <= len(q.subs) {
			continue
		}
		growth, err := q.prepareGrowth(stored.Path, number)
		if err != nil {
			return err
		}
		if err := q.grow(growth); err != nil {
			return err
		}
	}
	return nil
}

// ownerOf returns the queue and the subqueue that a log belongs to, or "" if it belongs to none.
func ownerOf(log string) (id string, number int) {
	if strings.HasPrefix(log, ".") {
		return "", 0
	}
	return splitName(strings.TrimSuffix(log, deadSuffix))
}

// splitName turns "id" into id and 1, and "id.2" into id and 2.
func splitName(name string) (id string, number int) {
	if dot := strings.LastIndexByte(name, '.'); dot > 0 {
		if n, err := strconv.ParseUint(name[dot+1:], 10, 16); err == nil && n > 0 {
			return name[:dot], int(n)
		}
	}
	return name, 1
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
	if whole, _ := splitName(id); e.find(whole) != nil {
		return nil, fault.New(fault.NotFound, "%q names a subqueue; use the whole queue, %q", id, whole)
	}
	return nil, fault.New(fault.NotFound, "there is no queue %q; `hubctl status` lists the queues", id)
}

// Subqueue returns the subqueue with a name such as "id" or "id.2".
func (e *Engine) Subqueue(name string) (*Subqueue, error) {
	id, number := splitName(name)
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
	e.changeMu.Lock()
	defer e.changeMu.Unlock()
	e.closed = true
	for _, timer := range []*time.Timer{e.reshaper, e.follower} {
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
