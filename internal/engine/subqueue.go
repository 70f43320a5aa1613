package engine

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// Subqueue is one partition of a queue: a log, with one request in flight. Any
// node may read it and append to it. Only its worker moves its cursors.
type Subqueue struct {
	queue *Queue
	index int
	name  string
	path  string
	log   queue.Log

	releaseLease func()
	worker       atomic.Pointer[worker] // set while this node has the lease
	writers      atomic.Int32           // the transactions that may still append to it

	// Side logs are named "NAME/SUFFIX", and hold items that have left the main log.
	sideMu  sync.Mutex
	side    map[string]queue.Log // by suffix
	removed bool
}

func openSubqueue(q *Queue, index int, path string) (*Subqueue, error) {
	name := subqueueName(q.id, index)
	log, err := q.engine.Backend.OpenLog(queue.LogOptions{Name: name, Path: path})
	if err != nil {
		return nil, err
	}
	return &Subqueue{queue: q, index: index, name: name, path: path, log: log, releaseLease: func() {}}, nil
}

// Name is "id" for the first subqueue and "id.2" for the second.
func (s *Subqueue) Name() string { return s.name }

// Queue returns the queue that it belongs to.
func (s *Subqueue) Queue() *Queue { return s.queue }

func (s *Subqueue) competeForLease() error {
	if err := s.openSharedDeferredLogs(); err != nil {
		return err
	}
	s.declare()
	release, err := s.queue.engine.Backend.Compete(s.name, s.startWorker)
	if err != nil {
		return err
	}
	s.releaseLease = release
	return nil
}

// sideLog returns the side log with a suffix, and opens it the first time.
func (s *Subqueue) sideLog(suffix string) (queue.Log, error) {
	storage, _ := s.queue.settings()
	s.sideMu.Lock()
	defer s.sideMu.Unlock()
	if s.removed {
		return nil, fault.New(fault.Unavailable, "%s has just been removed; try again", s.name)
	}
	if log := s.side[suffix]; log != nil {
		return log, nil
	}
	log, err := s.queue.engine.Backend.OpenLog(queue.LogOptions{Name: s.name + "/" + suffix, Path: s.path})
	if err != nil {
		return nil, err
	}
	log.Limit(storage.logLimit())
	if s.side == nil {
		s.side = map[string]queue.Log{}
	}
	s.side[suffix] = log
	return log, nil
}

// openStored opens one of the subqueue's stored logs, unless it is the main log or that of the dead letters.
func (s *Subqueue) openStored(name logName) error {
	if name.suffix == "" || name.suffix == deadSuffix {
		return nil
	}
	_, err := s.sideLog(name.suffix)
	return err
}

// logsWith returns the main log, and then the open side logs whose suffix has a prefix, by name.
func (s *Subqueue) logsWith(prefix string) []queue.Log {
	s.sideMu.Lock()
	defer s.sideMu.Unlock()
	logs := []queue.Log{s.log}
	for _, suffix := range slices.Sorted(maps.Keys(s.side)) {
		if strings.HasPrefix(suffix, prefix) {
			logs = append(logs, s.side[suffix])
		}
	}
	return logs
}

func (s *Subqueue) allLogs() []queue.Log { return s.logsWith("") }

// waitingLogs returns the logs whose items wait for delivery. Items move from
// the first to the others, and among those.
func (s *Subqueue) waitingLogs() []queue.Log { return s.logsWith(deferredPrefix) }

func (s *Subqueue) size() int64 {
	s.sideMu.Lock()
	defer s.sideMu.Unlock()
	size := s.log.Size()
	for _, log := range s.side {
		size += log.Size()
	}
	return size
}

// hasWaiting reports whether items wait for delivery, or are on their way in.
func (s *Subqueue) hasWaiting() bool {
	// The main log is read before the side logs are listed, as an item may open one on its way out.
	return s.writers.Load() > 0 || holdsItems(s.log) || s.hasDeferred()
}

// inUse reports whether any of the logs holds items, or is about to.
func (s *Subqueue) inUse() bool { return s.hasWaiting() || s.hasSideItems() }

// hasSideItems reports whether any of the side logs holds items.
func (s *Subqueue) hasSideItems() bool { return slices.ContainsFunc(s.allLogs()[1:], holdsItems) }

// busy reports whether items are on their way in or out.
func (s *Subqueue) busy() bool {
	w := s.worker.Load()
	return s.writers.Load() > 0 || w != nil && w.sending()
}

// exists reports whether the subqueue is still part of a queue that the Engine has.
func (s *Subqueue) exists() bool {
	q := s.queue
	q.engine.changeMu.Lock() // A removal that is under way ends first.
	defer q.engine.changeMu.Unlock()
	return q.engine.find(q.id) == q && slices.Contains(q.Subqueues(), s)
}

func (s *Subqueue) remove() error {
	s.releaseLease()
	s.sideMu.Lock()
	s.removed = true
	s.sideMu.Unlock()

	var errs []error
	for _, log := range slices.Backward(s.allLogs()) {
		errs = append(errs, removeLog(log))
	}
	return errors.Join(errs...)
}
