package ingest

import (
	"slices"

	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
)

// KeepsInvalid reports whether a line that is not JSON is stored as a dead letter, instead of failing the request. A
// source then sets KeepInvalid on its split.Scanner, and gives Add the items that result.
//
// One queue with on_invalid: dead_letter is enough, since the line is then not lost. An endpoint with remove rules it
// out, since it could not clean the line.
func (r *Route) KeepsInvalid() bool {
	if r.Endpoint != nil && len(r.Endpoint.Remove) > 0 {
		return false
	}
	return slices.ContainsFunc(r.Targets, func(t *topology.Target) bool { return t.Input.KeepsInvalid })
}

// isInvalid reports whether an item is a line that a split.Scanner found not to be JSON.
func isInvalid(it queue.Item) bool {
	return it.Kind == queue.Raw && it.Meta != nil && it.Meta.Rejection != nil
}

// addWithInvalid is Add for items of which some are invalid.
func (w *Write) addWithInvalid(route *Route, items []queue.Item) error {
	var valid, invalid []queue.Item
	var positions []int // of the valid ones among all
	for i, item := range items {
		if isInvalid(item) {
			invalid = append(invalid, item)
		} else {
			valid = append(valid, item)
			positions = append(positions, i)
		}
	}
	for _, target := range route.Targets {
		if !target.Input.KeepsInvalid {
			continue
		}
		if err := w.tx.AddDeadLetters(invalid, target.Queue); err != nil {
			return err
		}
		w.counts = append(w.counts, count{queue: target.Queue, invalid: len(invalid)})
	}
	if refused := w.Refused; refused != nil {
		w.Refused = func(i int, err error) { refused(positions[i], err) }
		defer func() { w.Refused = refused }()
	}
	return w.addValid(route, valid)
}
