package disk

import (
	"context"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// leases is queue.Leases for a lone node, which wins each at once.
type leases struct {
	mu   sync.Mutex
	held map[string]*heldLease
}

type heldLease struct {
	holder   queue.Holder
	released sync.Once
}

// Compete implements queue.Leases.
func (l *leases) Compete(name string, start func() (queue.Holder, error)) (func(), error) {
	holder, err := start()
	if err != nil {
		return nil, err
	}
	lease := &heldLease{holder: holder}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[string]*heldLease{}
	}
	l.held[name] = lease
	return func() { l.release(name, lease) }, nil
}

// release may be called more than once, and after the name has a new holder.
func (l *leases) release(name string, lease *heldLease) {
	l.mu.Lock()
	if l.held[name] == lease {
		delete(l.held, name)
	}
	l.mu.Unlock()
	lease.released.Do(lease.holder.Close)
}

// Call implements queue.Leases.
func (l *leases) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	l.mu.Lock()
	lease := l.held[name]
	l.mu.Unlock()
	if lease == nil {
		return nil, fault.New(fault.Unavailable, "%s is not running; try again", name)
	}
	return lease.holder.Serve(ctx, request)
}

// Node implements queue.Leases.
func (*leases) Node() string { return "" }
