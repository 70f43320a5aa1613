// Package batcher delivers items. Loop decides when a batch is due and what
// follows from its outcome; a Sender does something with the batch. It knows no files.
package batcher

import (
	"context"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// Sender is what is done with a batch: an HTTP request, a script, a handler.
// The subqueues of a queue share one, so Send is called concurrently. A Sender
// that is also an io.Closer is closed when it is replaced; a Send that is then
// in progress must still run to its end.
type Sender interface {
	// Send tries to deliver one or more of the first items, and returns soon
	// after ctx ends. It must not keep or change the slice.
	Send(ctx context.Context, items []queue.Item) Result
}

// SenderFunc makes a function a Sender.
type SenderFunc func(ctx context.Context, items []queue.Item) Result

// Send calls f.
func (f SenderFunc) Send(ctx context.Context, items []queue.Item) Result { return f(ctx, items) }

// Verdict is what became of a batch or of one item.
type Verdict uint8

// The verdicts. The zero value keeps the items.
const (
	// Retry keeps the items for another try after the back-off.
	Retry Verdict = iota
	// Delivered settles the items.
	Delivered
	// Rejected makes dead letters of the items.
	Rejected
	// Invalid blames some of the items without saying which. The batch is
	// halved until they stand alone, and they are then rejected.
	Invalid
	// TooLarge is Invalid, and also lowers the size of later batches.
	TooLarge
)

// Outcome is a verdict with its cause. Reason is shown to operators and
// stored, so it is short and holds no secret.
type Outcome struct {
	Verdict Verdict
	Status  int // the HTTP status, or 0 if there was none
	Reason  string
}

// Result is what a Sender reports.
type Result struct {
	// Outcome holds for every item taken, unless Each is set.
	Outcome
	// Taken is how many of the first items were tried. 0 means all of them.
	Taken int
	// Each, if not nil, has an outcome for each item taken: Delivered, Rejected or Retry.
	Each []Outcome
	// RetryAfter is the least wait that the destination asked for.
	RetryAfter time.Duration
}
