package queue

import "github.com/bulkhub/bulkhub/internal/base/fault"

// ErrLeaseLost is what SaveCursor returns on a node that does not hold the
// log's lease. If it did hold it, its Holder is about to be closed.
var ErrLeaseLost = fault.New(fault.Unavailable, "this node has lost its lease; try again")

// StandIn is the settings of a node that can serve a job's calls but not do the job.
const StandIn = "-"

// Shared is what a Backend adds when several nodes use it. On such a Backend a
// key's watcher may take its time, and may Update keys that nothing watches; an
// Update on another node waits for it.
type Shared interface {
	// Declare tells the other nodes with which settings, as a short text, this
	// node would do a job. It lasts until the job is released. A StandIn gets the
	// lease only while every node that competes is one.
	Declare(name, settings string)
	// Peers returns, by node, what each other live node has declared for a job
	// that it competes for. A node that does not compete is a StandIn.
	Peers(name string) map[string]string
	// Current is described at the function of that name. It is quick.
	Current() error
}

// Current returns nil if this node's watchers have seen every Update that has
// returned, on any node. A node that has been out of touch cannot say so, and
// must not decide by what it has cached where an event goes.
func Current(b Backend) error {
	if shared, ok := b.(Shared); ok {
		return shared.Current()
	}
	return nil
}
