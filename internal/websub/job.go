package websub

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// job is one verification, fetch or delivery: a batcher.Loop over a single
// item. The Loop is made only once the first try has a slot, so a job that
// waits for its turn is small.
type job struct {
	host string
	// The first try passes through first, and the others through again.
	first, again *limiter
	// since is when the retryFor that it has began.
	since time.Time
	try   func(context.Context) batcher.Result
	// done is called once, unless the job is cancelled. why is nil after a success.
	done func(why *queue.Rejection)

	runner *runner

	mu      sync.Mutex
	ticket  *ticket // for the next try
	hasSlot bool    // the ticket has its slot
	loop    *batcher.Loop
	over    bool
}

// runner runs jobs until it is closed.
type runner struct {
	mu     sync.Mutex
	loops  map[*batcher.Loop]struct{}
	closed bool
}

// A line for each failing job would let strangers fill the log.
var silent = slog.New(slog.DiscardHandler)

// start returns j, and calls none of its functions before it does.
func (c *runner) start(j *job) *job {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.runner, j.ticket = c, j.first.acquire(j.host, j.admitted)
	return j
}

func (j *job) admitted() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.hasSlot = true
	if j.loop != nil {
		j.loop.Wake()
		return
	}
	j.runner.mu.Lock()
	defer j.runner.mu.Unlock()
	if j.over || j.runner.closed {
		return
	}
	j.loop = batcher.NewLoop(j, silent)
	j.runner.loops[j.loop] = struct{}{}
	one := queue.Mark{Items: 1, Bytes: math.MaxUint64}
	policy := batcher.Policy{Least: one, Most: one, Backoff: backoff, MaxAge: retryFor}
	j.loop.Configure(batcher.Settings{Sender: j, Policy: policy})
}

// close gives the requests in flight some time to end, and waits for them.
func (c *runner) close() {
	c.mu.Lock()
	c.closed = true
	loops := c.loops
	c.loops = nil
	c.mu.Unlock()
	for loop := range loops {
		loop.Configure(batcher.Settings{})
		loop.CancelAfter(closeGrace) // The grace of all begins now.
	}
	for loop := range loops {
		loop.Close(closeGrace)
	}
}

// cancel ends the job, and cuts a try short. It does not wait, and j may be nil.
func (j *job) cancel() {
	if j == nil {
		return
	}
	if loop := j.end(nil); loop != nil {
		loop.CancelAfter(0)
	}
}

// end returns the job's Loop if it had one and was not over.
func (j *job) end(then func()) *batcher.Loop {
	j.mu.Lock()
	over, loop, ticket := j.over, j.loop, j.ticket
	j.over, j.ticket = true, nil
	j.mu.Unlock()
	if ticket != nil {
		ticket.release()
	}
	if over || loop == nil {
		return nil
	}
	loop.Configure(batcher.Settings{})
	if then != nil {
		then()
	}
	j.runner.mu.Lock()
	defer j.runner.mu.Unlock()
	delete(j.runner.loops, loop)
	return loop
}

// Send implements batcher.Sender.
func (j *job) Send(ctx context.Context, _ []queue.Item) batcher.Result {
	j.mu.Lock()
	ticket := j.ticket
	j.ticket, j.hasSlot = nil, false
	j.mu.Unlock()
	admitted := make(chan struct{})
	if ticket == nil { // The back-off ended just after Waiting looked.
		ticket = j.again.acquire(j.host, func() { close(admitted) })
	} else {
		close(admitted)
	}
	defer ticket.release()
	select {
	case <-admitted:
		return j.try(ctx)
	case <-ctx.Done():
		return batcher.Result{}
	}
}

// End implements batcher.Log.
func (j *job) End() queue.Mark { return queue.Mark{Items: 1} }

// Waiting implements batcher.Log. From the end of a back-off until the retry
// has a slot, the item is hidden, so that the Loop keeps no goroutine meanwhile.
func (j *job) Waiting() queue.Mark {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.over:
	case j.hasSlot || j.loop.Status().RetryAt.After(time.Now()):
		return j.End()
	case j.ticket == nil:
		j.ticket = j.again.acquire(j.host, j.admitted)
	}
	return queue.Mark{}
}

// Peek implements batcher.Log.
func (j *job) Peek(dst []queue.Item, _, _ queue.Mark) ([]queue.Item, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.over {
		return dst[:0], nil
	}
	return append(dst[:0], queue.Item{Time: j.since.UnixNano()}), nil
}

// Read implements batcher.Log.
func (j *job) Read(_ context.Context, dst []queue.Item, from, limit queue.Mark) ([]queue.Item, func(), error) {
	items, err := j.Peek(dst, from, limit)
	return items, func() {}, err
}

// Cache implements batcher.Log.
func (*job) Cache(bool) {}

// Log implements batcher.Store. A job is its own main log, and has no other.
func (j *job) Log(place batcher.Place) (batcher.Log, error) {
	if place != batcher.MainLog {
		return nil, nil
	}
	return j, nil
}

// Delivered implements batcher.Store.
func (j *job) Delivered(batcher.Place, []queue.Item) { j.end(func() { j.done(nil) }) }

// Reject implements batcher.Store.
func (j *job) Reject(_ batcher.Place, items []queue.Item) error {
	j.end(func() { j.done(items[0].Meta.Rejection) })
	return nil
}

// Defer implements batcher.Store. A job's policy defers nothing.
func (*job) Defer(_, _ batcher.Place, _ []queue.Item) (batcher.Log, error) {
	return nil, errors.ErrUnsupported
}

// Gone implements batcher.Store. A job's policy takes that verdict for a passing failure.
func (*job) Gone(batcher.Outcome, string) {}
