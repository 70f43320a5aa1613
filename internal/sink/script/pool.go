package script

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	maxChildren = 4
	// slowFor is how long a script counts as slow after a slow call.
	slowFor = 30 * time.Second
)

var shared = newPool(defaultLimits, 30*time.Second)

// semaphore admits its waiters in the order in which they came.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

// pool holds the children, which serve any script.
type pool struct {
	limits      limits
	idleTime    time.Duration
	slots, slow semaphore

	mu   sync.Mutex
	idle []*process // used from the end, so that spare ones expire
}

func newPool(l limits, idleTime time.Duration) *pool {
	return &pool{limits: l, idleTime: idleTime, slots: make(semaphore, maxChildren), slow: make(semaphore, maxChildren/2)}
}

// call returns at least one output, or an error. The caller holds a slot.
func (p *pool) call(ctx context.Context, req *request) ([]Output, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req.Limits = p.limits
	// A child that dies for no known reason may have been killed from outside, so
	// the event gets a second, new one. It gets no third, or it could block its queue.
	for child, again := p.take(), false; ; child, again = nil, true {
		if child == nil {
			var err error
			child, err = startProcess(ctx)
			if err != nil {
				return nil, cmp.Or(ctx.Err(), fault.New(fault.Unavailable, "cannot start the process that runs scripts: %v", err))
			}
		}
		outputs, state := child.exchange(ctx, req)
		if state == reusable {
			p.put(child)
			return outputs, nil
		}
		child.stop()
		if state == spent {
			return outputs, nil
		}
		if failure := child.breach(p.limits); failure != "" {
			return append(outputs, Output{Failure: failure}), nil
		}
		switch {
		case len(outputs) > 0:
			return outputs, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case again:
			const failure = "the script's process ended twice on this event (%v); the machine may be short of memory"
			return []Output{{Failure: fmt.Sprintf(failure, child.cmd.ProcessState)}}, nil
		}
	}
}

func (p *pool) take() *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := len(p.idle)
	if n == 0 {
		return nil
	}
	child := p.idle[n-1]
	p.idle = slices.Delete(p.idle, n-1, n)
	child.expiry.Stop()
	return child
}

func (p *pool) put(child *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, child)
	child.expiry = time.AfterFunc(p.idleTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, child); i >= 0 {
			p.idle = slices.Delete(p.idle, i, i+1)
			child.stop()
		}
	})
}

func (p *pool) closeIdle() {
	for child := p.take(); child != nil; child = p.take() {
		child.stop()
	}
}
