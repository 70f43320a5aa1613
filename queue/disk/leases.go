package disk

import (
	"context"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// leases is queue.Leases for a lone node, which wins each at once.
type leases struct{ holders sync.Map }

// Compete implements queue.Leases.
func (l *leases) Compete(name string, start func() (queue.Holder, error)) (func(), error) {
	h, err := start()
	if err != nil {
		return nil, err
	}
	l.holders.Store(name, &h)
	return sync.OnceFunc(func() {
		l.holders.CompareAndDelete(name, &h)
		h.Close()
	}), nil
}

// Call implements queue.Leases.
func (l *leases) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	h, ok := l.holders.Load(name)
	if !ok {
		return nil, fault.New(fault.Unavailable, "%s is not running; try again", name)
	}
	return (*h.(*queue.Holder)).Serve(ctx, request)
}

// Node implements queue.Leases.
func (*leases) Node() string { return "" }
