package topology

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// File is the part of a Topology that comes from the configuration file.
type File struct {
	Config *schema.Config
	// Queues are all that the file calls for, the queues of its subscriptions included.
	Queues []QueueSpec
	// CompileSubscription returns a stored subscription's queue. With a problem,
	// it returns a queue that keeps the events and sends none.
	CompileSubscription func(*Record) (spec QueueSpec, problem error)
}

// Manager owns the current Topology, and is all that changes it or the Engine's queues.
type Manager struct {
	engine  *engine.Engine
	backend queue.Backend
	logger  *slog.Logger
	current atomic.Pointer[Topology]
	// behind is set while the current Topology lacks something that is stored.
	behind atomic.Bool
	stored *storedRecords

	// mu is held from the start of a build until its swap. It is taken before the Engine's locks.
	mu     sync.Mutex
	file   *File // nil before the first Topology
	failed map[recordKey]error
	retry  *time.Timer
	closed bool
}

// Open reads the stored registrations. They take effect with the first File.
func Open(e *engine.Engine, backend queue.Backend, logger *slog.Logger) (*Manager, error) {
	m := &Manager{engine: e, backend: backend, logger: logger, failed: map[recordKey]error{}}
	empty := newTopology(schema.Default())
	empty.users.Store(1)
	m.current.Store(empty)
	m.behind.Store(true)

	m.stored = newStoredRecords(logger, m.recordChanged)
	if err := m.stored.watch(backend); err != nil {
		return nil, err
	}
	return m, nil
}

// Close stops following the store.
func (m *Manager) Close() {
	m.stored.close()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if m.retry != nil {
		m.retry.Stop()
	}
}

// Current returns the Topology in force, to look at. A write must use Acquire.
func (m *Manager) Current() *Topology { return m.current.Load() }

// Acquire returns the Topology in force. All its queues take items until the caller calls its Release.
func (m *Manager) Acquire() *Topology {
	for {
		if t := m.current.Load(); t.tryAcquire() {
			return t
		}
	}
}

var errBehind = fault.New(fault.Unavailable, "this node has not put every subscription in force yet; try again")

// UpToDate returns nil if a Topology that is acquired next has every
// registration that has been answered, on any node. Otherwise a subscriber may
// be missing from it, and no event may be routed by its type.
func (m *Manager) UpToDate() error {
	if err := queue.Current(m.backend); err != nil {
		return err
	}
	if m.behind.Load() {
		return errBehind
	}
	return nil
}

// Change is a new Topology that is ready to be swapped in. Other changes wait until Commit or Abort.
type Change struct {
	manager *Manager
	builder *builder
	plan    *engine.Plan
	changed []recordKey // what the builder has taken from the store
}

// Prepare builds the Topology of a new File and of what is stored.
// It does all that can fail, and none that can be seen.
func (m *Manager) Prepare(file *File) (*Change, error) {
	m.mu.Lock()
	c := &Change{manager: m, changed: m.stored.takeChanged()}
	var err error
	c.builder, err = buildWhole(m.Current(), file, m.stored.all())
	if err == nil {
		c.plan, err = m.engine.Prepare(c.builder.change)
	}
	if err != nil {
		c.Abort()
		return nil, err
	}
	return c, nil
}

// Abort drops the Change.
func (c *Change) Abort() {
	defer c.manager.mu.Unlock()
	if c.plan != nil {
		c.plan.Abort()
	}
	c.manager.stored.markChanged(c.changed...)
}

// Commit swaps the Topology in. It calls alongside right after the swap, and before any changed queue delivers.
func (c *Change) Commit(alongside func()) {
	m := c.manager
	defer m.mu.Unlock()
	m.file = c.builder.file
	clear(m.failed)
	m.swap(c.builder, c.plan, func() {
		m.behind.Store(false)
		alongside()
	})
	m.applyChanged()
}

func (m *Manager) swap(b *builder, plan *engine.Plan, alongside func()) {
	old, next := m.Current(), b.next
	for _, target := range b.compiled {
		target.Queue = plan.Queue(target.ID)
	}
	for _, id := range b.change.Retire {
		old.retired = append(old.retired, old.Target(id).Queue.Pin())
	}
	old.replaceWith(next)
	plan.Commit(func() {
		m.current.Store(next)
		old.Release()
		alongside()
	})
	for _, s := range b.newProblems {
		m.logger.Error("a subscription cannot run here; its events are kept in its queue", "queue", s.ID, "error", s.Problem)
	}
}

// retryEvery is how often a registration that could not be put in force is tried again.
const retryEvery = time.Second

// recordChanged hears of each change to a stored Record. In a cluster it acts
// at once, because the node that made the change answers its caller only when
// this call has returned. A lone node's store allows no write from here, and a
// change may make one, so there Update acts when its own write has returned.
func (m *Manager) recordChanged() {
	if _, shared := m.backend.(queue.Shared); shared {
		m.catchUp()
	}
}

func (m *Manager) catchUp() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.applyChanged()
}

// applyChanged swaps in a Topology for each Record that has changed in the store.
func (m *Manager) applyChanged() {
	if m.file == nil || m.closed {
		return
	}
	for key := range m.failed {
		m.stored.markChanged(key)
	}
	for _, key := range m.stored.takeChanged() {
		err := m.applyRecord(key)
		if err == nil {
			delete(m.failed, key)
			continue
		}
		if m.failed[key] == nil && key.kind == SubscriptionKind {
			m.logger.Error("a subscription's queue cannot be opened; it is tried again every second",
				"queue", key.id, "error", err)
		}
		m.failed[key] = err
	}
	m.behind.Store(len(m.failed) > 0)
	if len(m.failed) > 0 {
		if m.retry != nil {
			m.retry.Stop()
		}
		m.retry = time.AfterFunc(retryEvery, m.catchUp)
	}
}

func (m *Manager) applyRecord(key recordKey) error {
	b := &builder{old: m.Current(), next: m.Current().clone(), file: m.file}
	b.setStored(key, m.stored.get(key))
	plan, err := m.engine.Prepare(b.change)
	if err != nil {
		return err
	}
	m.swap(b, plan, func() {})
	return nil
}

// Update replaces a stored Record with what change makes of it, where nil
// stands for none. It returns once the result is durable and in force, on every
// node. If it cannot be put in force, the old Record is put back.
func (m *Manager) Update(kind Kind, id string, change func(old *Record) (*Record, error)) error {
	key := recordKey{kind, id}
	undo, err := updateStored(m.backend, key, change)
	if undo == nil {
		return err
	}
	err = errors.Join(err, m.enforce(key))
	if err != nil && undo() == nil {
		_ = m.enforce(key) // The first error says more.
	}
	return err
}

// enforce returns once the changes so far are in force, or why the one to key is not.
func (m *Manager) enforce(key recordKey) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.applyChanged()
	return m.failed[key]
}
