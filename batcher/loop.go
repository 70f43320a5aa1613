package batcher

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// linger is how long a Loop with nothing to do keeps its goroutine and buffers. One that had
// been at rest for longer ends at once, so that thousands of quiet queues keep no stacks.
const linger = time.Second

// Settings is what a Loop is told to do.
type Settings struct {
	// Sender is nil for a Loop that has nowhere to send.
	Sender Sender
	Policy Policy
	Mode   queue.Mode
	// Key, if set, returns an item's ordering key. While an item is deferred,
	// later items with its key wait behind it.
	Key func(*queue.Item) (key []byte, found bool)
	// Revision must change whenever Key does.
	Revision string
}

func (s *Settings) sending() bool { return s.Sender != nil && s.Mode != queue.Stopped }

// Status is what a Loop is doing and has done.
type Status struct {
	// SendingSince is set while a batch is in flight, and RetryAt during a back-off.
	SendingSince, RetryAt time.Time
	// Failing is set from a failure that holds up the main log until the next success.
	Failing       bool
	LastFailure   Outcome
	LastFailureAt time.Time
	// LastDeferral is the latest failure that deferred an item, or kept one deferred.
	LastDeferral Outcome

	RequestsSent, RequestsFailed, ItemsSent, ItemsDiverted uint64
}

// Loop delivers a Store's items, with one batch in flight. It is the only
// delivery loop: queues, handlers and subscribers differ in their Sender. It has
// a goroutine only while there is something to do.
//
// This file starts, stops and wakes that goroutine. The goroutine repeats
// dispatcher.step, which chooses a batch, sends it and acts on the result.
type Loop struct {
	store     Store
	logger    *slog.Logger
	wake      chan struct{}
	goroutine sync.WaitGroup
	// dispatcher belongs to the goroutine. It may be nil between steps; see rest.
	dispatcher *dispatcher
	skipMu     sync.Mutex

	mu       sync.Mutex
	settings Settings
	status   Status
	changes  changes
	heads    *[2]headFailure // of the held log and the main log; nil until one fails
	pauses   int
	current  *runningStep
	running  bool
	restedAt time.Time // when the goroutine last ended
	alarm    *time.Timer
}

// changes is what callers have done since the last step.
type changes struct {
	configured   bool
	itemsRemoved bool
	flushBelow   uint64 // the items numbered below this are due
}

// runningStep lasts from the choice of a batch until the batch is settled.
type runningStep struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// NewLoop returns a Loop that sends nothing until it is configured.
func NewLoop(store Store, logger *slog.Logger) *Loop {
	return &Loop{store: store, logger: logger, wake: make(chan struct{}, 1)}
}

// Configure replaces the settings and ends any back-off. A batch in flight is left to finish.
func (l *Loop) Configure(s Settings) {
	l.mu.Lock()
	l.settings, l.changes.configured, l.status.RetryAt = s, true, time.Time{}
	l.stopAlarm()
	l.mu.Unlock()
	l.Wake()
}

// Flush makes everything that waits now due, however little it is.
func (l *Loop) Flush() {
	main, err := l.store.Log(MainLog)
	if err != nil {
		return // The next step reports it.
	}
	end := main.End().Items
	l.mu.Lock()
	l.changes.flushBelow = end
	l.mu.Unlock()
	l.Wake()
}

// Wake tells the Loop that its Store has new items. It does not block.
func (l *Loop) Wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.running && l.settings.sending() {
		l.running = true
		busy := time.Since(l.restedAt) < linger
		l.goroutine.Go(func() { l.run(busy) })
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// CancelAfter cancels the batch that is in flight now if it takes longer than
// grace. The channel is closed once that batch is settled.
func (l *Loop) CancelAfter(grace time.Duration) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		done := make(chan struct{})
		close(done)
		return done
	}
	time.AfterFunc(grace, l.current.cancel)
	return l.current.done
}

// Pause returns once nothing is in flight. Until resume is called, no item is
// sent or moves between logs, so the caller may settle any. Back-offs go on running.
func (l *Loop) Pause(grace time.Duration) (resume func()) {
	l.mu.Lock()
	l.pauses++
	l.mu.Unlock()
	<-l.CancelAfter(grace)
	return func() {
		l.mu.Lock()
		l.pauses--
		l.changes.itemsRemoved = true
		l.mu.Unlock()
		l.Wake()
	}
}

// Close stops the Loop, and gives a batch in flight some time to finish.
func (l *Loop) Close(grace time.Duration) {
	l.Configure(Settings{})
	<-l.CancelAfter(grace)
	l.goroutine.Wait()
}

// Status returns the present status.
func (l *Loop) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

func (l *Loop) updateStatus(change func(*Status)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.status)
}

func (l *Loop) run(busy bool) {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	var buffer []queue.Item
	for {
		next := l.step(&buffer)
		wait := time.Until(next)
		if wait <= 0 {
			continue
		}
		if wait < linger {
			l.sleep(timer, wait)
			continue
		}
		if busy && l.shouldLinger() && l.sleep(timer, linger) {
			continue
		}
		buffer = nil
		l.rest()
		if l.retire(next) {
			return
		}
	}
}

// shouldLinger reports whether new items would be sent soon.
func (l *Loop) shouldLinger() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.settings.sending() && !(l.status.Failing && l.status.RetryAt.After(time.Now()))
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
// woken meanwhile. An alarm starts it again for the next step.
func (l *Loop) retire(next time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.wake:
		return false
	default:
	}
	l.running, l.restedAt = false, time.Now()
	l.stopAlarm()
	if !next.Equal(never) {
		l.alarm = time.AfterFunc(time.Until(next), l.Wake)
	}
	return true
}

func (l *Loop) stopAlarm() {
	if l.alarm != nil {
		l.alarm.Stop()
	}
}

// step makes one request if one is due, and returns when to look again.
func (l *Loop) step(buffer *[]queue.Item) (next time.Time) {
	l.mu.Lock()
	if !l.settings.sending() || l.pauses > 0 {
		l.mu.Unlock()
		return never
	}
	ctx, cancel := context.WithCancel(context.Background())
	current := &runningStep{cancel, make(chan struct{})}
	l.current = current
	if l.dispatcher == nil {
		l.dispatcher = newDispatcher(l, l.settings)
	}
	d := l.dispatcher
	changed := l.changes
	l.changes = changes{}
	if changed.configured {
		d.Settings = l.settings
	}
	l.mu.Unlock()

	d.buffer = *buffer
	next, retryAt := d.step(ctx, changed)
	clear(d.buffer)
	*buffer, d.buffer = d.buffer[:0], nil
	cancel()

	l.mu.Lock()
	l.current, l.status.SendingSince = nil, time.Time{}
	if !l.changes.configured {
		l.status.RetryAt = retryAt
	}
	l.mu.Unlock()
	close(current.done)
	return next
}
