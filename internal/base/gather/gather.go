// Package gather joins what many goroutines publish into batches, so that they
// share requests, blocks and syncs, and gives each its own result.
package gather

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// MaxParts is the most parts in a batch.
	MaxParts = 8192
	// batchBytes is the room in a batch, about one block's. A larger part goes alone.
	batchBytes = 240 << 10
	// maxWorkers is how many batches of one queue may be on their way.
	maxWorkers = 4
	// plainWait is how long a batch's callers may overlook a cancellation. Most
	// batches are stored by then, and waiting on two channels costs far more than on one.
	plainWait = 25 * time.Millisecond
)

// ErrClosed is the result of a call that comes too late.
var ErrClosed = fault.New(fault.Unavailable, "cannot publish after Close")

// Store stores a batch in a queue. It may rewrite a part, but keeps none. Its
// context ends when no caller waits any more, or at Close.
type Store func(ctx context.Context, queue string, batch []byte) (Receipt, error)

// Gatherer never waits for company: a part goes at once if its queue is idle,
// and otherwise with those that arrive while the batch before is being stored.
type Gatherer struct {
	store   Store
	closing context.Context
	close   context.CancelCauseFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	queues map[string]*pendingQueue // of the queues that have a worker
	closed bool
}

type pendingQueue struct {
	pending []*batch // the last may still grow
	workers int
}

type batch struct {
	buffer  *[]byte
	parts   int
	waiting int                // callers
	cancel  context.CancelFunc // set once a worker has it

	plainWaitEnd  time.Time
	plainWaitOver chan struct{} // closed at plainWaitEnd, or after done if that is sooner
	timer         *time.Timer

	finished atomic.Bool // as done, but read without a lock
	done     chan struct{}
	errs     []error // by part, or nil if all are stored; read after done
}

func newBatch(buffer *[]byte) *batch {
	b := &batch{
		buffer: buffer, done: make(chan struct{}),
		plainWaitEnd: time.Now().Add(plainWait), plainWaitOver: make(chan struct{}),
	}
	if buffer == nil {
		b.buffer = buffers.Get().(*[]byte)
	}
	b.timer = time.AfterFunc(plainWait, func() { close(b.plainWaitOver) })
	return b
}

// wait reports whether the batch was done before the context.
func (b *batch) wait(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); !ok || deadline.After(b.plainWaitEnd) {
		<-b.plainWaitOver
		if b.finished.Load() {
			return true
		}
	}
	select {
	case <-b.done:
		return true
	case <-ctx.Done():
		return false
	}
}

func (b *batch) finish() {
	b.finished.Store(true)
	close(b.done)
	if b.timer.Stop() {
		close(b.plainWaitOver)
	}
}

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, batchBytes)) }}

// New returns a Gatherer, which has no goroutine while it is idle.
func New(store Store) *Gatherer {
	g := &Gatherer{store: store, queues: map[string]*pendingQueue{}}
	g.closing, g.close = context.WithCancelCause(context.Background())
	return g
}

// Publish copies data into a batch and waits until that is stored. If the
// context ends first, the data may still be stored.
func (g *Gatherer) Publish(ctx context.Context, queue string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b, part := g.join(queue, data)
	if b == nil {
		return ErrClosed
	}
	if !b.wait(ctx) {
		g.leave(queue, b)
		return ctx.Err()
	}
	if b.errs == nil {
		return nil
	}
	return b.errs[part]
}

func (g *Gatherer) join(queue string, data []byte) (b *batch, part int) {
	size := len(data) + maxDigits + 1
	var alone *[]byte
	if size > batchBytes { // Others need not wait for a long copy.
		alone = new(Append(make([]byte, 0, size), data))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, 0
	}
	l := g.queues[queue]
	if l == nil {
		l = new(pendingQueue)
		g.queues[queue] = l
	}
	if n := len(l.pending); n > 0 {
		b = l.pending[n-1]
	}
	if b == nil || b.parts == MaxParts || len(*b.buffer)+size > batchBytes {
		if l.workers == 0 || l.workers < maxWorkers && (b != nil || alone != nil) {
			l.workers++
			g.workers.Go(func() { g.work(queue, l) })
		}
		b = newBatch(alone)
		l.pending = append(l.pending, b)
	}
	if alone == nil {
		*b.buffer = Append(*b.buffer, data)
	}
	b.parts++
	b.waiting++
	return b, b.parts - 1
}

// leave gives a batch up once nobody waits for it, so that an outage piles nothing up.
func (g *Gatherer) leave(queue string, b *batch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	b.waiting--
	if b.waiting > 0 {
		return
	}
	if b.cancel != nil {
		b.cancel()
		return
	}
	l := g.queues[queue]
	l.pending = slices.DeleteFunc(l.pending, func(other *batch) bool { return other == b })
}

func (g *Gatherer) work(queue string, l *pendingQueue) {
	for {
		ctx, b := g.take(queue, l)
		if b == nil {
			return
		}
		g.storeParts(ctx, queue, b, *b.buffer, 0, b.parts)
		b.cancel()
		if cap(*b.buffer) == batchBytes {
			*b.buffer = (*b.buffer)[:0]
			buffers.Put(b.buffer)
		}
		b.finish()
	}
}

// take returns the next batch, or retires the worker.
func (g *Gatherer) take(queue string, l *pendingQueue) (ctx context.Context, b *batch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(l.pending) == 0 {
		l.workers--
		if l.workers == 0 {
			delete(g.queues, queue)
		}
		return nil, nil
	}
	b = l.pending[0]
	l.pending = slices.Delete(l.pending, 0, 1)
	ctx, b.cancel = context.WithCancel(g.closing)
	return ctx, b
}

// storeParts stores the n parts of b from first on, which are in data. What is too
// large goes in halves, so that only a part that is too large by itself fails.
func (g *Gatherer) storeParts(ctx context.Context, queue string, b *batch, data []byte, first, n int) {
	receipt, err := g.store(ctx, queue, data)
	if n > 1 && fault.Is(err, fault.TooLarge) {
		rest := data
		for range n / 2 {
			_, rest, _ = Cut(rest) // Append wrote it.
		}
		g.storeParts(ctx, queue, b, data[:len(data)-len(rest)], first, n/2)
		g.storeParts(ctx, queue, b, rest, first+n/2, n-n/2)
		return
	}
	if b.errs == nil && (err != nil || len(receipt.Refused) > 0) {
		b.errs = make([]error, b.parts)
	}
	for _, r := range receipt.Refused {
		if r.Part < 0 || r.Part >= n {
			err = fault.New(fault.Internal, "the receipt refuses part %d of a batch of %d", r.Part, n)
			break
		}
		b.errs[first+r.Part] = &fault.Error{Code: r.Code, Message: r.Message}
	}
	for i := 0; err != nil && i < n; i++ {
		b.errs[first+i] = err
	}
}

// Close refuses further calls, ends the context of every Store, and waits for their results.
func (g *Gatherer) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.close(ErrClosed)
	g.workers.Wait()
}
