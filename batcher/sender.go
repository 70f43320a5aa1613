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
	//
	// It may put several items of one key in a request. If it reports one of them
	// as delivered, it must not ask for an earlier one to be sent again.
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
	// Retry blames the destination as a whole: it is down, overloaded or badly
	// configured. The items wait where they are, and no attempt is counted.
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
	// Failed is a failure that may be an item's own, and may pass. For one item
	// it counts as an attempt, and a queue that is not ordered defers the item.
	// A whole batch that keeps failing is halved until the item stands alone.
	Failed
	// Blocked means that a part of the destination, which Outcome.Group names,
	// cannot take the item until an operator mends it. No attempt is counted. A
	// queue that is not ordered defers the item.
	Blocked
	// Gone means that the destination wants no more. The items are kept, and the
	// queue stops until an operator starts it.
	Gone
	// NotTried means that the items were not sent, or must be sent in another
	// form. The Loop looks at them again at once, and counts and logs nothing, so
	// the Sender must make sure that its next answer is a different one.
	NotTried
)

// Outcome is a verdict with its cause. Reason is shown to operators and
// stored, so it is short and holds no secret.
type Outcome struct {
	Verdict Verdict
	// FollowsRejected, with Delivered, says that the item has replaced what an earlier, Rejected item of
	// the request would have written. Unless that one becomes a dead letter, this one is sent again after it.
	FollowsRejected bool

	Status int // the HTTP status, or 0 if there was none
	Reason string
	// Group, with Blocked, names what is blocked, such as an index and the kind
	// of its error. One item is retried on behalf of its whole group, so the
	// items of a group must be ones that will work again at the same time.
	Group string
}

// Result is what a Sender reports.
type Result struct {
	// Outcome holds for every item taken, unless Each is set. It is then that
	// of the first item which was not delivered.
	Outcome
	// Taken is how many of the first items were tried. 0 means all of them.
	Taken int
	// Each, if not nil, has an outcome for each item taken: Delivered, Rejected,
	// Retry, Failed, Blocked or NotTried.
	Each []Outcome
	// RetryAfter is the least wait that the destination asked for.
	RetryAfter time.Duration
	// Requests lists the requests that were made. There are several if the batch
	// went from one node of the destination to the next.
	Requests []Request
	// Notice, if set, is logged as a warning.
	Notice string
	// Diverted is how many of the delivered items the destination set aside, as in a failure store.
	Diverted int
}

// Request is one request to a destination, as operators see it.
type Request struct {
	Began time.Time
	Took  time.Duration
	// URL has its secrets masked.
	URL string
	// Status is 0 if there was no answer, and Reason is empty after a success.
	Status int
	Reason string
}

// Node is the state of one of the nodes of a destination.
type Node struct {
	// URL has its secrets masked.
	URL string
	// Failures counts the node's failures in a row, and Reason is the latest.
	Failures int
	Reason   string
	// RestsUntil is when a node that has failed is tried again.
	RestsUntil time.Time
}

// NodeLister is a Sender whose destination may have several nodes.
type NodeLister interface {
	// Nodes returns nil for a destination with one node.
	Nodes() []Node
}
