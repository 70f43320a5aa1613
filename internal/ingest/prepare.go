package ingest

import (
	"bytes"
	"slices"
	"sync"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/shape"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
)

// This file takes items from a route to its queues. In order:
//
//  1. The endpoint shapes them, once for all its subscribers.
//  2. Behind an endpoint, _bulk actions are converted to what each queue takes.
//  3. Each queue shapes them.
//  4. Each queue's `indices` judge them.
//
// Queues for which steps 2 to 4 are the same form a group. The work is done and the items are encoded once a group.

// conversion is what becomes of a _bulk action on its way from an endpoint to a queue.
type conversion uint8

const (
	asSent conversion = iota
	// withoutIndex drops the action's _index, so that the queue's own `index` wins.
	withoutIndex
	// asDocument keeps the document alone, and skips updates and deletes.
	asDocument
)

// treatment is what is done to items for one queue. The zero value leaves them as they are.
type treatment struct {
	conversion conversion
	shapeKey   string
	judge      *topology.Target // the queue itself, if it may refuse single items
}

// group is the queues with one treatment.
type group struct {
	treatment
	targets []*topology.Target
}

// scratch is the memory in which one call of Add changes items.
type scratch struct {
	endpoint, queue shape.Workspace
	converted       []queue.Item
	actions         []byte // the data of the converted items that are no part of the original
	allowed         []queue.Item
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// maxPooledBytes is the most memory for converted actions that one request leaves to the next.
const maxPooledBytes = 8 << 20

func (s *scratch) release() {
	s.endpoint.Reset()
	s.queue.Reset()
	clear(s.converted)
	clear(s.allowed)
	if cap(s.actions) > maxPooledBytes {
		s.actions = nil
	}
	scratches.Put(s)
}

// addToTargets is the last step of every way in. The targets are the route's, or some of them.
func (w *Write) addToTargets(route *Route, targets []*topology.Target, items []queue.Item) error {
	convert := route.byTopic() && slices.ContainsFunc(items, isAction)
	isTreated := func(t *topology.Target) bool { return w.treatmentOf(route, t, convert) != treatment{} }
	if route.shaper() == nil && !slices.ContainsFunc(targets, isTreated) {
		return w.store(targets, items)
	}

	s := scratches.Get().(*scratch)
	defer s.release()
	shaped := route.shaper().Apply(&s.endpoint, items)
	w.count(targets, shaped)

	var untouched []*topology.Target
	refusals := map[queue.ID]error{}
	for _, g := range w.groupsOf(route, targets, convert) {
		treated, err := w.treat(s, &g, shaped.Items, refusals)
		if err != nil {
			return err
		}
		if isSameSlice(treated, shaped.Items) {
			untouched = append(untouched, g.targets...)
		} else if err := w.store(g.targets, treated); err != nil {
			return err
		}
	}
	w.reportRefusals(items, refusals)
	return w.store(untouched, shaped.Items)
}

func isAction(it queue.Item) bool { return it.Kind == queue.Action }

func isSameSlice(a, b []queue.Item) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

func (w *Write) treatmentOf(route *Route, target *topology.Target, convert bool) treatment {
	in := &target.Input
	t := treatment{shapeKey: in.ShapeKey}
	switch {
	case !convert:
	case !in.Bulk:
		t.conversion = asDocument
	case in.Indexing.OverridesIndex():
		t.conversion = withoutIndex
	case !in.NamesIndex && w.Refused != nil:
		t.judge = target
	}
	// If single items cannot be refused, one subscriber must not fail the request for all. Its sender then makes dead
	// letters of what its indices refuse.
	if in.Indexing.Restricts() && (w.Refused != nil || !route.byTopic()) {
		t.judge = target
	}
	return t
}

func (w *Write) groupsOf(route *Route, targets []*topology.Target, convert bool) []group {
	var groups []group
	positions := map[treatment]int{}
	for _, target := range targets {
		t := w.treatmentOf(route, target, convert)
		position, found := positions[t]
		if !found {
			position = len(groups)
			positions[t] = position
			groups = append(groups, group{treatment: t})
		}
		groups[position].targets = append(groups[position].targets, target)
	}
	return groups
}

// treat returns the items that a group stores. If nothing changed, that is the very slice that it was given.
func (w *Write) treat(s *scratch, g *group, items []queue.Item, refusals map[queue.ID]error) ([]queue.Item, error) {
	if g.conversion != asSent {
		items = s.convert(g.conversion, items)
	}
	shaper := g.targets[0].Input.Shaper
	if w.tx.Origin != engine.Published {
		shaper = shaper.RemoveOnly() // These items have been filtered and edited when they were published.
	}
	shaped := shaper.Apply(&s.queue, items)
	w.count(g.targets, shaped)
	if g.judge == nil {
		return shaped.Items, nil
	}

	clear(s.allowed)
	s.allowed = s.allowed[:0]
	for _, item := range shaped.Items {
		switch refusal := judge(&g.judge.Input, &item); {
		case refusal == nil:
			s.allowed = append(s.allowed, item)
		case w.Refused == nil:
			return nil, refusal
		default:
			refusals[item.ID] = refusal
		}
	}
	if len(s.allowed) == len(shaped.Items) {
		return shaped.Items, nil
	}
	return s.allowed, nil
}

// judge returns why a bulk queue refuses an item, or nil.
func judge(in *topology.Input, item *queue.Item) error {
	if !in.NamesIndex && item.Kind == queue.Action {
		line, _, _ := bytes.Cut(item.Data, []byte("\n"))
		if action, err := split.ParseAction(line); err == nil && action.Index == nil {
			return fault.New(fault.Invalid, "the action names no index: give it an _index, "+
				"put one in the URL before /_bulk, or set `index` on the queue %s", in.Settings.ID)
		}
	}
	return in.Indexing.Allow(item)
}

func (w *Write) reportRefusals(items []queue.Item, refusals map[queue.ID]error) {
	if len(refusals) == 0 {
		return
	}
	for i := range items {
		if refusal := refusals[items[i].ID]; refusal != nil {
			w.Refused(i, refusal)
		}
	}
}

func (s *scratch) convert(to conversion, items []queue.Item) []queue.Item {
	clear(s.converted)
	s.converted = s.converted[:0]
	s.actions = s.actions[:0]
	for _, item := range items {
		switch {
		case item.Kind != queue.Action:
		case to == withoutIndex:
			start := len(s.actions)
			s.actions = indexing.AppendWithoutIndex(s.actions, item.Data)
			item.Data = slices.Clip(s.actions[start:])
		case holdsDocument(split.VerbOf(item.Data)):
			item.Data = field.Document(&item)
			item.Kind = queue.JSON
		default:
			continue
		}
		s.converted = append(s.converted, item)
	}
	return s.converted
}

func holdsDocument(verb split.Verb) bool { return verb == split.Index || verb == split.Create }

// store encodes items once for all the targets.
func (w *Write) store(targets []*topology.Target, items []queue.Item) error {
	if len(items) == 0 {
		return nil // A queue that gets nothing must not refuse the request for being full.
	}
	var room [16]*engine.Queue
	queues := slices.Grow(room[:0], len(targets))
	for _, target := range targets {
		queues = append(queues, target.Queue)
	}
	return w.tx.Add(items, queues...)
}
