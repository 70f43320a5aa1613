package engine

import (
	"io"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// Spec describes a queue to run.
type Spec struct {
	ID string
	// Revision is a hash of all the settings, in hexadecimal. A queue whose
	// Revision is unchanged keeps its Sender and its back-off.
	Revision string
	Storage  Storage
	Batching batcher.Policy
	Sink     Sink
}

// Storage says where a queue's items are kept, and how many.
type Storage struct {
	// Path is the parent folder of the queue's logs. Empty is the back end's default.
	Path string
	// Concurrency is the number of subqueues.
	Concurrency int
	// Key returns an item's partition key, if it has one. Items with the same
	// key go to the same subqueue. Key is nil for a queue whose items have none.
	Key func(*queue.Item) (key []byte, found bool)
	// KeyPath is the queue's `key`. KeyAt returns what Key would be with another one, which a cluster may have in force.
	KeyPath string
	KeyAt   func(path string) func(*queue.Item) (key []byte, found bool)
	// MaxSize caps the bytes in storage. 0 is no cap.
	MaxSize int64
	// DropOldest makes room at MaxSize, where publishers would otherwise be refused.
	DropOldest bool
	// Retain is how long delivered items are kept.
	Retain time.Duration
}

// Sink says what is done with a queue's batches.
type Sink struct {
	// URL and Format are only shown to operators. URL has its secrets masked.
	URL, Format string
	NewSender   func() (batcher.Sender, error)
}

// delivery is the part of a Spec that sends, ready to run.
type delivery struct {
	revision string
	sink     Sink
	sender   batcher.Sender
	policy   batcher.Policy
	// rateLimit is the requests a second for the whole queue, which its nodes share.
	rateLimit float64
}

func newDelivery(spec *Spec) (*delivery, error) {
	sender, err := spec.Sink.NewSender()
	if err != nil {
		return nil, err
	}
	d := &delivery{revision: spec.Revision, sink: spec.Sink, sender: sender, policy: spec.Batching}
	d.sink.NewSender = nil // It would keep the settings that it was made from in memory.
	if limiter := d.policy.Limiter; limiter != nil {
		d.rateLimit = float64(limiter.Limit())
	}
	return d, nil
}

// close closes the sender. d may be nil.
func (d *delivery) close() {
	if d == nil {
		return
	}
	if closer, ok := d.sender.(io.Closer); ok {
		_ = closer.Close() // It has nothing to flush.
	}
}
