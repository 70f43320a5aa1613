package engine

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Queue is a set of subqueues with one destination and one log of dead letters.
// It stays the same value for as long as its id is in use.
type Queue struct {
	engine     *Engine
	id         string
	count      counters
	roundRobin atomic.Uint64 // the items that have been partitioned
	pins       atomic.Int32  // see Pin
	capacityMu sync.Mutex    // held from a check of max_size until the append
	mismatch   mismatchLog

	// Changes hold Engine.changeMu as well as mu, except that of openDeadLog.
	mu       sync.RWMutex
	storage  Storage   // an orphan keeps its last, for the writes that are under way
	delivery *delivery // nil for an orphan
	paused   bool      // a Change is half way, so no batch may start
	layout
}

func (e *Engine) newQueue(id string) *Queue {
	return &Queue{engine: e, id: id, storage: Storage{Concurrency: 1}, layout: layout{keyPartitions: 1}}
}

// ID returns the queue's id.
func (q *Queue) ID() string { return q.id }

// Configured reports whether this node has settings for the queue. One that has none is an orphan.
func (q *Queue) Configured() bool {
	_, d := q.settings()
	return d != nil
}

// Pin keeps the queue from being removed, even as an empty orphan, until unpin is called.
func (q *Queue) Pin() (unpin func()) {
	q.pins.Add(1)
	return func() { q.pins.Add(-1) }
}

// Subqueues returns the subqueues in order, with those that only drain.
func (q *Queue) Subqueues() []*Subqueue {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.subs
}

// settings returns the present settings. The delivery is nil for an orphan.
func (q *Queue) settings() (Storage, *delivery) {
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.storage, q.delivery
}

// activeDelivery returns nil while no batch may start.
func (q *Queue) activeDelivery() *delivery {
	q.mu.RLock()
	defer q.mu.RUnlock()
	if q.paused {
		return nil
	}
	return q.delivery
}

func (q *Queue) setStorage(s Storage) {
	keyPartitions := q.storedKeyPartitions(s)
	q.mu.Lock()
	q.storage, q.keyPartitions = s, keyPartitions
	q.sealed = false // The subqueues under a new path fit only the new settings.
	q.mu.Unlock()

	q.deadLog().Limit(s.logLimit())
	for _, sub := range q.subs {
		for _, log := range sub.allLogs() {
			log.Limit(s.logLimit())
		}
	}
}

// logLimit is one log's share of MaxSize.
func (s *Storage) logLimit() int64 { return s.MaxSize / int64(s.Concurrency) }

// setDelivery replaces the delivery, or with nil makes the queue an orphan. It returns the old one.
func (q *Queue) setDelivery(d *delivery) (old *delivery) {
	q.mu.Lock()
	old, q.delivery = q.delivery, d
	q.mu.Unlock()

	q.shareRateLimit()
	for _, sub := range q.subs {
		sub.declare()
		if w := sub.worker.Load(); w != nil {
			w.settingsChanged()
		}
	}
	return old
}

func (q *Queue) setPaused(paused bool) {
	q.mu.Lock()
	q.paused = paused
	q.mu.Unlock()

	for _, sub := range q.subs {
		if w := sub.worker.Load(); w != nil {
			w.configureLoop()
		}
	}
}

func (q *Queue) errOrphaned() error {
	return fault.New(fault.Conflict, "%s is orphaned: it is not in the configuration; "+
		"put it back and reload, or use `hubctl move`, `export` or `clear`", q.id)
}

// warn logs a failure that no caller waits to hear of. err may be nil.
func (q *Queue) warn(message string, err error) {
	if err != nil && !errors.Is(err, queue.ErrNotEmpty) {
		q.engine.Logger.Warn(message, "queue", q.id, "error", err)
	}
}

func (q *Queue) close() error {
	q.setSealed(true)
	var wg sync.WaitGroup
	for _, sub := range q.subs {
		wg.Go(sub.releaseLease)
	}
	wg.Wait()

	errs := []error{q.deadLog().Close()}
	for _, sub := range q.subs {
		for _, log := range sub.allLogs() {
			errs = append(errs, log.Close())
		}
	}
	q.delivery.close()
	return errors.Join(errs...)
}
