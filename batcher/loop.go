package batcher

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// linger is how long a Loop with nothing to do keeps its goroutine and buffers.
const linger = time.Second

// Source is the items that a Loop delivers. *queue.Backlog describes the first four methods.
type Source interface {
	End() queue.Mark
	Waiting() queue.Mark
	Peek(dst []queue.Item, from, limit queue.Mark) ([]queue.Item, error)
	Cache(on bool)
	// Delivered settles items.
	Delivered(items []queue.Item)
	// Bury settles items, each with its Meta.Rejection, once they are durable as dead letters.
	Bury(items []queue.Item) error
}

// Orders is what a Loop is told to do.
type Orders struct {
	// Sender is nil for a Loop that has nowhere to send.
	Sender Sender
	Policy Policy
	Mode   queue.Mode
}

func (o *Orders) sending() bool { return o.Sender != nil && o.Mode != queue.Stopped }

// Status is what a Loop is doing and has done.
type Status struct {
	// SendingSince is set while a batch is in flight, and RetryAt during a back-off.
	SendingSince, RetryAt time.Time
	// Failing is set from a failure that holds items up until the next success.
	Failing                                 bool
	LastFailure                             Outcome
	LastFailureAt                           time.Time
	RequestsSent, RequestsFailed, ItemsSent uint64
}

// Loop delivers a Source's items in order, with one batch in flight. It is the
// only delivery loop: queues, handlers and subscribers differ in their Sender.
// It has a goroutine only while there is something to do.
type Loop struct {
	source Source
	logger *slog.Logger
	wake   chan struct{}
	worker sync.WaitGroup

	mu       sync.Mutex
	orders   Orders
	status   Status
	progress *progress // nil until the first attempt under these orders
	flush    uint64    // items numbered below this are due
	flight   *flight
	running  bool
	alarm    *time.Timer
}

// flight is a batch, from its peek until it is settled.
type flight struct {
	cancel context.CancelFunc
	landed chan struct{}
}

// NewLoop returns a Loop that waits for its first orders.
func NewLoop(source Source, logger *slog.Logger) *Loop {
	return &Loop{source: source, logger: logger, wake: make(chan struct{}, 1)}
}

// Order replaces the orders and ends any back-off. A batch in flight is left to land.
func (l *Loop) Order(o Orders) {
	l.mu.Lock()
	l.orders, l.progress, l.status.RetryAt = o, nil, time.Time{}
	l.disarm()
	l.mu.Unlock()
	l.Wake()
}

// Flush makes everything that waits now due, however little it is.
func (l *Loop) Flush() {
	end := l.source.End().Items
	l.mu.Lock()
	l.flush = end
	l.mu.Unlock()
	l.Wake()
}

// Wake tells the Loop that its Source has new items. It does not block.
func (l *Loop) Wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.running && l.orders.sending() {
		l.running = true
		l.worker.Go(l.run)
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Land cancels the batch that is in flight now if it takes longer than grace.
// The channel is closed once that batch is settled.
func (l *Loop) Land(grace time.Duration) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flight == nil {
		landed := make(chan struct{})
		close(landed)
		return landed
	}
	time.AfterFunc(grace, l.flight.cancel)
	return l.flight.landed
}

// Close stops the Loop, giving a batch in flight some time to land.
func (l *Loop) Close(grace time.Duration) {
	l.Order(Orders{})
	<-l.Land(grace)
	l.worker.Wait()
}

// Status returns the present status.
func (l *Loop) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

func (l *Loop) run() {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	var a attempt
	for {
		next, idle := l.step(&a)
		if !idle && !next.After(time.Now()) {
			continue
		}
		if !idle && time.Until(next) < linger {
			l.sleep(timer, time.Until(next))
			continue
		}
		if l.sending() && l.sleep(timer, linger) {
			continue
		}
		a = attempt{}
		l.source.Cache(false)
		if l.retire(next, idle) {
			return
		}
	}
}

func (l *Loop) sending() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.orders.sending()
}

// sleep reports whether it was woken early.
func (l *Loop) sleep(timer *time.Timer, d time.Duration) bool {
	timer.Reset(d)
	select {
	case <-l.wake:
		return true
	case <-timer.C:
		return false
	}
}

// retire reports whether the goroutine may end, which it may not if it was
// woken meanwhile. Unless it is idle, an alarm brings it back.
func (l *Loop) retire(next time.Time, idle bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.wake:
	default:
		l.running = false
		if l.disarm(); !idle {
			l.alarm = time.AfterFunc(time.Until(next), l.Wake)
		}
	}
	return !l.running
}

func (l *Loop) disarm() {
	if l.alarm != nil {
		l.alarm.Stop()
	}
}

// step makes one attempt if one is due. It returns when to look again, or idle
// if only a Wake can bring work.
func (l *Loop) step(a *attempt) (next time.Time, idle bool) {
	waiting := l.source.Waiting()
	l.mu.Lock()
	if waiting.Items == 0 {
		l.status.Failing, l.status.RetryAt = false, time.Time{}
	}
	if retryAt := l.status.RetryAt; !l.orders.sending() || waiting.Items == 0 || retryAt.After(time.Now()) {
		idle := !l.orders.sending() || waiting.Items == 0
		l.mu.Unlock()
		return retryAt, idle
	}
	if l.progress == nil {
		l.progress = new(progress)
	}
	l.progress.dueBelow = max(l.progress.dueBelow, l.flush)
	ctx, cancel := context.WithCancel(context.Background())
	f := &flight{cancel, make(chan struct{})}
	l.flight, l.status.RetryAt = f, time.Time{}
	a.Loop, a.Orders, a.progress = l, l.orders, l.progress
	l.mu.Unlock()

	next, idle = a.run(ctx, waiting)

	cancel()
	l.mu.Lock()
	l.flight, l.status.SendingSince = nil, time.Time{}
	l.mu.Unlock()
	close(f.landed)
	return next, idle
}

func (l *Loop) update(change func(*Status)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.status)
}
