package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/queue"
)

// leases is queue.Leases and queue.Shared. A lease is a value in the state
// stream that names a node, and the number of that message fences the holder's cursors.
type leases struct {
	state  *state
	node   string
	logger *slog.Logger
	logs   heldLogs
	// flushWatchers has the store's watchers see the changes so far.
	flushWatchers func()

	wake        chan struct{}
	changed     signal        // a lease has moved, or a holder has started
	slots       chan struct{} // bounds the leases that are being taken up or transferred
	warn        rate.Sometimes
	heartbeatMu sync.RWMutex // held by heartbeats, so that none follows the node's leaving
	left        atomic.Bool

	mu       sync.Mutex // taken after the state's and a log's
	members  map[string]*member
	offered  map[string]offers // by node
	held     map[string]entry  // by job
	jobs     map[string]*job
	declared offers
	tasks    map[string]bool           // the names in the state stream that a background task is working on
	term     uint64                    // see termLocked
	renewed  atomic.Pointer[time.Time] // when the last heartbeat that was stored began; read without mu
	counted  time.Time                 // when a heartbeat was last counted against the other nodes
}

// heldLogs is what a change of holder needs of the logs.
type heldLogs interface {
	// sync learns of the latest cursors and appends, and refresh of the appends if it can.
	sync() error
	refresh()
	// flush stores the cursors under a lease.
	flush(lease string)
	// resumeTrims frees the storage that an earlier holder had settled.
	resumeTrims(lease string, fence uint64)
}

// job is one that this node competes for.
type job struct {
	name  string
	start func() (queue.Holder, error)

	mu       sync.Mutex // held while a Holder starts or closes
	released bool
	tenure   *tenure // changed under both this mu and the leases'
}

// tenure is one stretch of holding a lease.
type tenure struct {
	fence, term uint64
	ctx         context.Context
	cancel      context.CancelFunc
	serving     sync.WaitGroup // the calls

	// The leases' mu guards these.
	holder queue.Holder // nil while it starts or closes
	calls  int
	moving bool // the lease moves once the calls have ended
}

func newLeases(st *state, node string) *leases {
	return &leases{
		state: st, node: node, logger: st.stream.Logger, warn: rate.Sometimes{Interval: 10 * time.Second},
		wake: make(chan struct{}, 1), slots: make(chan struct{}, 64),
		members: map[string]*member{}, offered: map[string]offers{}, held: map[string]entry{},
		jobs: map[string]*job{}, declared: offers{}, tasks: map[string]bool{},
	}
}

// leaseOf returns the name of a log's lease.
func leaseOf(log string) string {
	lease, _, _ := strings.Cut(log, "/")
	return lease
}

// Compete implements queue.Leases.
func (l *leases) Compete(name string, start func() (queue.Holder, error)) (func(), error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.jobs[name] != nil {
		return nil, fmt.Errorf("this node already competes for %s", name)
	}
	j := &job{name: name, start: start}
	l.jobs[name] = j
	l.wakeUp()
	return sync.OnceFunc(func() {
		j.mu.Lock()
		j.released = true
		j.mu.Unlock()
		l.end(j)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.jobs, name)
		delete(l.declared, name)
		l.wakeUp()
	}), nil
}

// Declare implements queue.Shared.
func (l *leases) Declare(name, settings string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.declared[name] = settings
	l.wakeUp()
}

// Peers implements queue.Shared. A node that has offered nothing yet is still starting, and is left out.
func (l *leases) Peers(name string) map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	peers := map[string]string{}
	for node, offered := range l.offered {
		if node == l.node || l.members[node] == nil {
			continue
		}
		settings, competes := offered[name]
		if !competes {
			settings = queue.StandIn
		}
		peers[node] = settings
	}
	return peers
}

func (l *leases) leaseChanged(name string, e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.value == nil {
		delete(l.held, name)
	} else {
		l.held[name] = e
	}
	l.wakeUp()
	l.changed.fire()
}

// begin starts a job whose lease names this node.
func (l *leases) begin(j *job, fence, term uint64) error {
	// A Holder may take a log that ends before its own notes for one that has lost its end.
	if err := l.logs.sync(); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.released {
		return nil
	}
	t := &tenure{fence: fence, term: term}
	t.ctx, t.cancel = context.WithCancel(l.state.stream.ctx)
	l.setTenure(j, t, nil)
	l.logs.resumeTrims(j.name, fence)
	holder, err := j.start()
	if err != nil {
		t.cancel()
		l.setTenure(j, nil, nil)
		return fmt.Errorf("cannot start %s: %w", j.name, err)
	}
	l.setTenure(j, t, holder)
	return nil
}

// end closes a job's Holder, if it has one, and stores its cursors while they may still pass the fence.
func (l *leases) end(j *job) {
	j.mu.Lock()
	defer j.mu.Unlock()
	t := j.tenure
	if t == nil {
		return
	}
	holder := t.holder
	l.setTenure(j, t, nil)
	t.cancel()
	holder.Close()
	t.serving.Wait() // Or a command could save this Holder's cursor over the next one's.
	l.logs.flush(j.name)
	l.setTenure(j, nil, nil)
}

func (l *leases) setTenure(j *job, t *tenure, holder queue.Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	j.tenure = t
	if t != nil {
		t.holder = holder
	}
	l.changed.fire()
}

// tenureLocked returns this node's tenure of a job, if any, and whether it is still safe to act on.
func (l *leases) tenureLocked(name string) (t *tenure, safe bool) {
	j := l.jobs[name]
	if j == nil || j.tenure == nil {
		return nil, false
	}
	return j.tenure, j.tenure.term == l.termLocked() && j.tenure.fence == l.held[name].seq
}

// fence returns the fence of this node's tenure of a job, or 0, and whether it is still safe to act on.
func (l *leases) fence(name string) (fence uint64, safe bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, safe := l.tenureLocked(name)
	if t == nil {
		return 0, false
	}
	return t.fence, safe
}

// Holds reports whether this node may still act on a job's lease. A Holder is closed only some time after that ends.
func (l *leases) Holds(name string) bool {
	_, safe := l.fence(name)
	return safe
}

// fenceIsCurrent reports whether a write with this fence would be stored, as far as this node knows.
func (l *leases) fenceIsCurrent(name string, fence uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[name].seq == fence
}
