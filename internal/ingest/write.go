package ingest

import (
	"slices"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/shape"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Write is events on their way into queues. It sees one Topology from Begin to
// Close, and stores nothing before Commit. It is for one goroutine.
type Write struct {
	// IDs hands out the ids of the events that are stamped next.
	IDs IDs
	// Refused, if set, is told of each item that one of the queues refuses for its index, with the item's position in
	// what Add was given. That queue leaves the item out, and the rest go on. If it is nil, such an item fails a write
	// to one queue, and becomes a dead letter of a subscriber.
	Refused func(position int, err error)

	writer   *Writer
	caller   *auth.Caller
	topology *topology.Topology
	stale    error // why the Topology may lack a registration, or nil
	tx       engine.Transaction
	failure  error // of an earlier Add

	// These are counted once the Write is committed, since a publisher that is refused sends the events again.
	counts        []count
	unrouted      int
	unroutedTopic schema.Topic // the last, for the log
}

// count is what became of some items that one queue does not deliver, or could not judge.
type count struct {
	queue                              *engine.Queue
	filtered, conditionErrors, invalid int
}

// Topology returns the Topology that the Write routes by.
func (w *Write) Topology() *topology.Topology { return w.topology }

// Stale returns why the Topology may lack a registration, or nil. No event is routed by type while it may.
func (w *Write) Stale() error { return w.stale }

// Stamp gives items the next ids and the present time. Add does that for items
// that have none, so a source calls it only to learn the ids beforehand.
func (w *Write) Stamp(items []queue.Item) { w.IDs.stamp(items) }

// Add puts items on a route, shapes them for each queue, and keeps none of them. It fails if one of the route's
// queues could never deliver one of them. Commit then fails too.
func (w *Write) Add(route *Route, items []queue.Item) error {
	if len(items) == 0 || w.failure != nil {
		return w.failure
	}
	if items[0].Time == 0 {
		w.Stamp(items)
	}
	if route.KeepsInvalid() && slices.ContainsFunc(items, isInvalid) {
		w.failure = w.addWithInvalid(route, items)
	} else {
		w.failure = w.addValid(route, items)
	}
	return w.failure
}

func (w *Write) addValid(route *Route, items []queue.Item) error {
	if route.byTopic() {
		for i := range items {
			items[i].Meta = route.meta
		}
	}
	w.noteUnrouted(route, len(items))
	if err := route.Check(items); err != nil {
		return err
	}
	return w.addToTargets(route, route.Targets, items)
}

// AddEach puts each item on a route of its own, which Topic returned. The items have their ids and
// their Meta, and have passed their routes' Check. Each queue gets its items in
// their order, and neighbouring queues that get the same ones share their blocks.
func (w *Write) AddEach(routes []*Route, items []queue.Item) error {
	var targets []*topology.Target
	indexes := map[*topology.Target][]int32{} // of the items that each target gets
	for i, route := range routes {
		w.noteUnrouted(route, 1)
		for _, target := range route.Targets {
			if indexes[target] == nil {
				targets = append(targets, target)
			}
			indexes[target] = append(indexes[target], int32(i))
		}
	}
	chosen := make([]queue.Item, 0, len(items))
	for len(targets) > 0 && w.failure == nil {
		wanted, alike := indexes[targets[0]], 1
		for alike < len(targets) && slices.Equal(indexes[targets[alike]], wanted) {
			alike++
		}
		chosen = chosen[:0]
		for _, i := range wanted {
			chosen = append(chosen, items[i])
		}
		w.failure = w.addToTargets(routes[wanted[0]], targets[:alike], chosen)
		targets = targets[alike:]
	}
	return w.failure
}

// count notes what shaping did for some queues.
func (w *Write) count(targets []*topology.Target, shaped shape.Result) {
	if shaped.Filtered == 0 && shaped.Errors == 0 {
		return
	}
	for _, target := range targets {
		w.counts = append(w.counts, count{queue: target.Queue, filtered: shaped.Filtered, conditionErrors: shaped.Errors})
	}
}

func (w *Write) noteUnrouted(route *Route, events int) {
	if len(route.Targets) == 0 {
		w.unrouted += events
		w.unroutedTopic = route.topic
	}
}

// AddToLog has blocks appended to a log that belongs to no queue, such as the inbox's, together with the rest.
func (w *Write) AddToLog(log queue.Log, blocks []*queue.Block) { w.tx.AddToLog(log, blocks) }

// Queues returns how many queues have been given items so far.
func (w *Write) Queues() int { return w.tx.Queues() }

// Commit stores everything that was added, and returns nil only once it is durable in every queue.
func (w *Write) Commit() error {
	defer w.Reset()
	if w.failure != nil {
		return w.failure
	}
	if err := w.tx.Commit(); err != nil {
		return err
	}
	for _, c := range w.counts {
		c.queue.CountShaped(uint64(c.filtered), uint64(c.conditionErrors))
		c.queue.CountInvalid(uint64(c.invalid))
	}
	if w.unrouted > 0 {
		w.writer.countUnrouted(w.unroutedTopic, w.unrouted)
	}
	return nil
}

// Reset drops what was added since Begin or the last Commit. The Write can then be used again.
func (w *Write) Reset() {
	w.tx.Abort()
	w.failure = nil
	w.counts = w.counts[:0]
	w.unrouted = 0
}

// Close drops what was not committed, and ends the Write.
func (w *Write) Close() {
	w.Reset()
	w.topology.Release()
	w.topology = nil
}
