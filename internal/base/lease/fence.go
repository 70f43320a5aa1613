package lease

import "github.com/bulkhub/bulkhub/queue"

// AppendFunc appends blocks to one log, as queue.Log's Append does.
type AppendFunc func(blocks []*queue.Block) queue.Commit

// Fenceable is a log that the holder on another node may have been writing to.
type Fenceable interface {
	Fence() (AppendFunc, error)
}

// Fence is for appends that only the current holder of a log's lease may make.
// A holder calls it as it starts, before it reads the log, and makes those appends through the result.
//
// Once Fence has returned, every such append by an earlier holder is either in
// the log already or will never be, however long its node was frozen. The
// append then fails with queue.ErrLeaseLost. Ordinary appends are not affected.
//
// Fenced appends may use the room that is kept from publishers. A lone machine has no other holder to fence off.
func Fence(log queue.Log) (AppendFunc, error) {
	if shared, ok := log.(Fenceable); ok {
		return shared.Fence()
	}
	return log.Append, nil
}
