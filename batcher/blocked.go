package batcher

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// mostGroups bounds the groups of the blocked log. The items of any more go to the failed log.
	mostGroups = 256
	// mostGaps is how many gaps one batch may leave in the blocked log. Beyond
	// that, the items between them move to the end, so that the cursor stays small.
	mostGaps = 8
)

// groupState is where a group stands in a round of the blocked log.
type groupState uint8

const (
	stillBlocked groupState = iota // nothing of it is sent before the next round
	toProbe                        // one of its items is to be sent
	mended                         // that item left, so all the others are sent
)

// group is the items that one part of the destination blocks.
type group struct {
	state groupState
	span  queue.Span // they are all within it
	// nextProbe moves on with each round, so that one item cannot stand for the others for ever.
	nextProbe queue.Mark
}

// blockedTrack retries the blocked log in rounds. A round first probes: one
// request has an item of each group. It then sweeps the log for the items of the
// groups that are mended. So while nothing is mended, a round writes nothing and
// reads little, however many items wait.
type blockedTrack struct {
	track
	groups  map[string]*group
	inRound bool
	sweep   queue.Span // what is left to sweep
}

func groupOf(item *queue.Item) string {
	f, _ := storedFailure(item)
	return f.Group
}

// admit reports whether the log takes the items of a group.
func (t *blockedTrack) admit(name string) bool {
	if t.groups[name] == nil && len(t.groups) < mostGroups {
		t.groups[name] = new(group)
	}
	return t.groups[name] != nil
}

// register records that the items are somewhere in a span, which follows all earlier ones.
func (t *blockedTrack) register(items []queue.Item, span queue.Span) {
	for i := range items {
		if i > 0 && items[i].Meta == items[i-1].Meta {
			continue
		}
		name := groupOf(&items[i])
		if t.groups[name] == nil {
			t.groups[name] = new(group)
		}
		g := t.groups[name]
		if g.span == (queue.Span{}) {
			g.span = span
		}
		g.span.To = span.To
	}
}

func (t *blockedTrack) has(state groupState) bool {
	for _, g := range t.groups {
		if g.state == state {
			return true
		}
	}
	return false
}

func (t *blockedTrack) isMended(item *queue.Item) bool {
	g := t.groups[groupOf(item)]
	return g != nil && g.state == mended
}

func (d *dispatcher) stepBlocked(ctx context.Context) error {
	t := &d.deferred.blocked
	switch {
	case !t.inRound:
		compacted, err := d.compact(&t.track)
		if compacted || err != nil {
			return err
		}
		t.inRound, t.sweep = true, queue.Span{}
		for _, g := range t.groups {
			g.state = toProbe
		}
		return d.probe(ctx)
	case t.has(toProbe):
		return d.probe(ctx)
	case t.has(mended) && t.sweep.From.Items < t.sweep.To.Items:
		return d.sweep(ctx)
	}
	t.inRound = false
	t.backOff(d.Policy.Backoff)
	return nil
}

// probe sends one item of each group that has not been tried in this round.
func (d *dispatcher) probe(ctx context.Context) error {
	t := &d.deferred.blocked
	items, err := d.chooseProbes(ctx)
	if err != nil || len(items) == 0 {
		return err
	}
	a := d.sendDeferred(ctx, &t.track, items)
	for name, left := range a.groupsThatAnswered() {
		g := t.groups[name]
		g.state = stillBlocked
		if left {
			g.state = mended
			t.extendSweep(g.span)
		}
	}
	return nil
}

func (t *blockedTrack) extendSweep(span queue.Span) {
	if t.sweep == (queue.Span{}) || span.From.Items < t.sweep.From.Items {
		t.sweep.From = span.From
	}
	if span.To.Items > t.sweep.To.Items {
		t.sweep.To = span.To
	}
}

// groupsThatAnswered returns the groups about which the attempt says something,
// and for each whether one of its items got past the block or was given up.
func (a *attempt) groupsThatAnswered() map[string]bool {
	groups := map[string]bool{}
	if a.remaining == len(a.items) {
		return groups
	}
	for i := range a.items {
		item, outcome := &a.items[i], a.outcomeOf(i)
		act := a.Policy.ruleFor(outcome.Verdict).item
		expired := a.Policy.expired(item, a.now)
		if act == repeat || act == wait && !expired {
			continue
		}
		name := groupOf(item)
		groups[name] = groups[name] || expired || outcome.Verdict != Blocked || outcome.Group != name
	}
	return groups
}

func (d *dispatcher) chooseProbes(ctx context.Context) ([]queue.Item, error) {
	t := &d.deferred.blocked
	limit := d.batchLimit(&t.track)
	var probes []queue.Item
	var size uint64
	for _, name := range slices.Sorted(maps.Keys(t.groups)) {
		if t.groups[name].state != toProbe {
			continue
		}
		probe, err := d.probeOf(ctx, name)
		if err != nil {
			return nil, err
		}
		if probe == nil {
			delete(t.groups, name)
			continue
		}
		size += uint64(len(probe.Data))
		if len(probes) > 0 && (uint64(len(probes)) >= limit.Items || size > limit.Bytes) {
			break
		}
		t.groups[name].nextProbe = probe.End()
		probes = append(probes, *probe)
	}
	slices.SortFunc(probes, func(a, b queue.Item) int { return cmp.Compare(a.At.Items, b.At.Items) })
	return probes, nil
}

// probeOf returns the item to try for a group, or nil if the group has none left.
func (d *dispatcher) probeOf(ctx context.Context, name string) (*queue.Item, error) {
	g := d.deferred.blocked.groups[name]
	var first *queue.Item
	for first == nil {
		if err := ctx.Err(); err != nil || g.span.From.Items >= g.span.To.Items {
			return nil, err
		}
		found, next, err := d.findInGroup(name, g.span.From)
		if err != nil {
			return nil, err
		}
		first, g.span.From = found, next
	}
	if g.nextProbe.Items <= first.At.Items || d.Policy.expired(first, time.Now()) {
		return first, nil
	}
	another, _, err := d.findInGroup(name, g.nextProbe)
	return cmp.Or(another, first), err
}

// findInGroup looks through one page for an item of a group. next is that item's place, or where to look on.
func (d *dispatcher) findInGroup(name string, from queue.Mark) (_ *queue.Item, next queue.Mark, _ error) {
	t := &d.deferred.blocked
	for _, limit := range []queue.Mark{oneItem, page} {
		items, err := d.peek(&t.track, from, limit)
		if err != nil || len(items) == 0 {
			return nil, t.log.End(), err
		}
		i := slices.IndexFunc(items, func(item queue.Item) bool { return groupOf(&item) == name })
		if i >= 0 {
			found := items[i]
			found.Data = bytes.Clone(found.Data) // Or it would keep its whole block in memory.
			return &found, found.At, nil
		}
		from = endOf(items)
	}
	return nil, from, nil
}

// sweep sends the next items of the mended groups.
func (d *dispatcher) sweep(ctx context.Context) error {
	t := &d.deferred.blocked
	found, err := d.seek(&t.track, &t.sweep, t.isMended)
	if err != nil || !found {
		return err
	}
	items, release, err := d.read(ctx, &t.track, t.sweep.From)
	defer release()
	if err != nil {
		return err
	}
	items, others := partition(before(items, t.sweep.To), t.isMended)
	if len(queue.Spans(others)) > mostGaps {
		_ = d.moveTo(BlockedLog, BlockedLog, others) // With no room, the gaps stay.
	}
	if len(items) == 0 {
		return nil
	}

	a := d.sendDeferred(ctx, &t.track, items)
	for name, left := range a.groupsThatAnswered() {
		if !left {
			t.groups[name].state = stillBlocked
		}
	}
	if a.remaining == 0 {
		t.sweep.From = a.end
	}
	return nil
}

// seek moves the start of a span towards its first wanted item, by at most about
// a page, and reports whether it has reached one.
func (d *dispatcher) seek(t *track, span *queue.Span, wanted func(*queue.Item) bool) (bool, error) {
	for _, limit := range []queue.Mark{oneItem, page} {
		items, err := d.peek(t, span.From, limit)
		if err != nil {
			return false, err
		}
		items = before(items, span.To)
		if len(items) == 0 {
			span.From = span.To
			return false, nil
		}
		for i := range items {
			if wanted(&items[i]) {
				span.From = items[i].At
				return true, nil
			}
		}
		span.From = endOf(items)
	}
	return false, nil
}

// partition keeps the wanted items in the slice that it is given, and returns the others in a new one.
func partition(items []queue.Item, wanted func(*queue.Item) bool) (kept, others []queue.Item) {
	kept = items[:0]
	for i := range items {
		if wanted(&items[i]) {
			kept = append(kept, items[i])
		} else {
			others = append(others, items[i])
		}
	}
	return kept, others
}
