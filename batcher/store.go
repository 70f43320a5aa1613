package batcher

import (
	"context"

	"github.com/bulkhub/bulkhub/queue"
)

// Place names one of the logs in which a Loop's items wait.
//
// An item in FailedLog or BlockedLog is the earliest waiting item of its key,
// so those two logs may be sent and rearranged in any order. The later items of
// such a key wait in HeldLog, in order, and are all earlier than those in MainLog.
type Place int

// The places, in the order that keeps each key's items in order. The numbers of
// the first three are in the names of their logs.
const (
	// FailedLog has the deferred items that must each be tried again.
	FailedLog Place = iota
	// BlockedLog has the deferred items that wait until their group is mended.
	BlockedLog
	// HeldLog has the items that wait behind a deferred item with the same key.
	HeldLog
	// MainLog has the items as they were published.
	MainLog
)

// Log is the waiting items of one place. *queue.Backlog describes the methods.
type Log interface {
	End() queue.Mark
	Waiting() queue.Mark
	Peek(dst []queue.Item, from, limit queue.Mark) ([]queue.Item, error)
	Read(ctx context.Context, dst []queue.Item, from, limit queue.Mark) (_ []queue.Item, release func(), _ error)
	Cache(on bool)
}

// Store keeps the items that a Loop delivers. The items that it is given are in
// the order of their log, and it must not keep the slice. What leaves a deferred
// log must leave it durably, or a crash could send it after a later item of its key.
type Store interface {
	// Log returns nil for a deferred log that has never been used.
	Log(Place) (Log, error)
	// Delivered settles items.
	Delivered(from Place, items []queue.Item)
	// Reject settles items, each with its Meta.Rejection, once they are durable as dead letters.
	Reject(from Place, items []queue.Item) error
	// Defer settles items once they are durable at the end of a deferred log,
	// which may be the one that they are in. It returns that log.
	Defer(from, to Place, items []queue.Item) (Log, error)
	// Gone is told that the destination wants no more, and must stop the Loop.
	// Only Policy.StopWhenGone calls for it. The revision is that of the Settings that were used.
	Gone(cause Outcome, revision string)
}

// Splitter is a Store that can settle a mixed batch in one step. That is several times
// cheaper than Delivered and Defer, as the first of those leaves a gap for each deferred item.
type Splitter interface {
	// Split is Delivered and then Defer. After an error it has settled only the delivered items.
	Split(from, to Place, delivered, deferred []queue.Item) (Log, error)
}

// Preparer is a Store that has work to do for a batch while that is in flight.
type Preparer interface {
	// Sending is told of a batch before it is sent, and done is called once its result has been acted on.
	Sending(items []queue.Item) (done func())
}

// page bounds the items that are read at once, other than for a batch.
var page = queue.Mark{Items: 4096, Bytes: 1 << 20}

// oneItem is the limit that reads one item.
var oneItem = queue.Mark{Items: 1}

// waitingIn returns what waits in a log, which may be nil.
func waitingIn(log Log) queue.Mark {
	if log == nil {
		return queue.Mark{}
	}
	return log.Waiting()
}

// before returns the first items, up to a place in their log.
func before(items []queue.Item, end queue.Mark) []queue.Item {
	n := len(items)
	for n > 0 && items[n-1].At.Items >= end.Items {
		n--
	}
	return items[:n]
}

// endOf returns the place after the last of the items.
func endOf(items []queue.Item) queue.Mark { return items[len(items)-1].End() }

// QueuedAt returns when an item began to wait, in Unix nanoseconds: when it
// arrived, or when it was last replayed, resent or imported.
func QueuedAt(item *queue.Item) int64 {
	if item.Meta != nil && item.Meta.Queued != 0 {
		return item.Meta.Queued
	}
	return item.Time
}
