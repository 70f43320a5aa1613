package hub

import (
	"context"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/gather"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	jsonsource "github.com/bulkhub/bulkhub/internal/source/json"
)

// What an error of Publish matches with errors.Is. Package client has the same values.
var (
	// ErrInvalid is data that the queue will never take: malformed, or too large.
	ErrInvalid = fault.ErrInvalid
	// ErrNoQueue is an id that no configured queue has.
	ErrNoQueue = fault.ErrNoQueue
	// ErrDenied is an event for an index that the queue's `indices` do not allow.
	ErrDenied = fault.ErrDenied
	// ErrFull is a queue at its max_size. Try again later.
	ErrFull = fault.ErrFull
	// ErrUnavailable is a full or failing disk, a cluster without a quorum, or a closed Hub.
	ErrUnavailable = fault.ErrUnavailable
)

// Publish stores data in the queue with that id, and returns nil only once it
// is synced. Data is read as the body of POST /queues/{id} is, and is neither
// changed nor kept. Concurrent calls share blocks and syncs, but not mistakes.
//
// After ErrUnavailable, or if the context ends first, the data may yet be stored.
func (h *Hub) Publish(ctx context.Context, id string, data []byte) error {
	if limit := h.applied.Load().config.MaxRequestSize; int64(len(data)) > int64(limit) {
		return fault.New(fault.TooLarge, "the data is larger than max_request_size (%s)", humanize.IBytes(uint64(limit)))
	}
	return h.gatherer.Publish(ctx, id, data)
}

// store is where the gatherer sends each batch of calls.
func (h *Hub) store(_ context.Context, id string, batch []byte) (gather.Receipt, error) {
	write := h.daemon.Writer.Begin(auth.Daemon)
	defer write.Close()
	receipt, err := jsonsource.PublishBatch(write, id, batch)
	if err != nil {
		return receipt, fault.From(err) // Even a bare I/O error then has a class.
	}
	return receipt, nil
}
