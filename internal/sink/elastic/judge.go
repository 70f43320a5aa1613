package elasticsink

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	"github.com/bulkhub/bulkhub/queue"
)

// result is an item of a reply, reduced to what judging it needs.
type result struct {
	place             int // in the request
	status            int
	class             class
	errorType, reason string
	id                string
	hasID             bool // The reply shows the _id, if only as null.
	noop              bool // Nothing was written.
	fromIndex         bool // The error names an index, so it is not a pipeline's.
}

// Outcomes that only pass from ReadReply to Sender.Send.
var (
	// unknownOutcome is that of an item which was not written, but whose result cannot be told from its neighbours'.
	unknownOutcome  = batcher.Outcome{Verdict: batcher.Invalid}
	divertedOutcome = batcher.Outcome{Verdict: batcher.Delivered, Status: http.StatusOK, Group: "failure store"}
)

var deliveredOutcome = batcher.Outcome{Verdict: batcher.Delivered, Status: http.StatusOK}

// judge returns an outcome for each item sent, or nil if all were delivered.
// indices has the index that the reply names for each.
func (p *protocol) judge(results []result, indices []string, sent []queue.Item) []batcher.Outcome {
	if !slices.ContainsFunc(results, func(r result) bool { return r.class != written }) {
		return nil
	}
	b := sentBatch{protocol: p, items: sent, resolver: p.rules.NewResolver()}
	unplaced := b.putInPlace(results)
	each := slices.Repeat([]batcher.Outcome{deliveredOutcome}, len(sent))
	for i := range results {
		each[results[i].place] = b.outcome(&results[i])
		if results[i].noop {
			indices[results[i].place] = noIndex
		}
	}
	differs := func(place int) bool {
		return each[place].Verdict != each[unplaced[0]].Verdict || each[place].Status != each[unplaced[0]].Status
	}
	if slices.ContainsFunc(unplaced, differs) {
		for _, place := range unplaced {
			each[place] = unknownOutcome
		}
	}
	if p.hasRepeatedID.Load() {
		b.settleRepeats(each, indices)
		b.markFollowers(each)
	}
	if !slices.ContainsFunc(each, func(o batcher.Outcome) bool { return o != deliveredOutcome }) {
		return nil
	}
	return each
}

// sentBatch is the items of one request, while its reply is judged.
type sentBatch struct {
	*protocol
	items    []queue.Item
	resolver *indexing.Resolver
	// Neighbours are often blocked alike, and then share the texts of one outcome.
	lastBlock   block
	lastBlocked batcher.Outcome
}

// block is all that the outcome of a blocked item depends on.
type block struct {
	status                             int
	errorType, reason, index, pipeline string
}

// action returns an item's action, which is valid until the next call.
func (b *sentBatch) action(place int) *indexing.Action {
	action, _ := resolve(b.resolver, &b.items[place]) // It was sent, so it resolves.
	return action
}

// sentID returns the _id that an item was sent with, or nothing.
func (b *sentBatch) sentID(place int) string {
	action := b.action(place)
	switch {
	case !b.quirks.load().sendsID(action):
		return ""
	case action.IDSource == indexing.EventID:
		return b.items[place].ID.String()
	}
	return string(action.ID)
}

// putInPlace corrects the places of results. OpenSearch 3.5 answers the items that a pipeline failed or dropped in
// their places, but not each in its own: a failed document could pass for a dropped one, and be lost. So the _id
// decides. putInPlace returns the places of such items that have no _id, among which it cannot decide.
func (b *sentBatch) putInPlace(results []result) (unplaced []int) {
	var suspects []*result
	sentIDs, placesByID := map[int]string{}, map[string][]int{}
	for i := range results {
		r := &results[i]
		if !r.hasID || r.fromIndex || r.status == http.StatusCreated {
			continue
		}
		if id := b.sentID(r.place); id != r.id || id == "" {
			suspects = append(suspects, r)
			sentIDs[r.place] = id
			placesByID[id] = append(placesByID[id], r.place)
		}
	}
	// An _id that was not sent is one that the server or a pipeline chose. Its result stays where it is.
	suspects = slices.DeleteFunc(suspects, func(r *result) bool { return placesByID[r.id] == nil })
	clear(placesByID)
	for _, r := range suspects {
		id := sentIDs[r.place]
		placesByID[id] = append(placesByID[id], r.place)
	}
	var unmatched []*result
	for _, r := range suspects {
		places := placesByID[r.id]
		if r.id == "" || len(places) == 0 {
			unmatched = append(unmatched, r)
			continue
		}
		r.place, placesByID[r.id] = places[0], places[1:]
	}
	for _, places := range placesByID {
		unplaced = append(unplaced, places...)
	}
	slices.Sort(unplaced)
	for i, r := range unmatched {
		r.place = unplaced[i]
	}
	return unplaced
}

// outcome judges a result together with the action that it answers.
func (b *sentBatch) outcome(r *result) batcher.Outcome {
	outcome := batcher.Outcome{Verdict: batcher.Rejected, Status: r.status, Reason: r.reason}
	switch r.class {
	case written:
		return deliveredOutcome
	case diverted:
		return divertedOutcome
	case conflict:
		if b.action(r.place).ExternalVersion { // The destination has that version or a later one.
			return deliveredOutcome
		}
	case refusedID:
		if action := b.action(r.place); addedID(action) {
			return b.quirks.refusesIDs(action.Index, outcome)
		}
	case overloaded:
		outcome.Verdict = batcher.Retry
	case failed:
		outcome.Verdict = batcher.Failed
	case blocked:
		return b.blockedOutcome(r)
	}
	return outcome
}

func (b *sentBatch) blockedOutcome(r *result) batcher.Outcome {
	action, last := b.action(r.place), &b.lastBlock
	sameError := last.status == r.status && last.errorType == r.errorType && last.reason == r.reason
	if sameError && last.index == string(action.Index) && last.pipeline == string(action.Pipeline) {
		return b.lastBlocked
	}
	*last = block{r.status, r.errorType, r.reason, string(action.Index), string(action.Pipeline)}
	b.lastBlocked = batcher.Outcome{
		Verdict: batcher.Blocked, Status: r.status, Reason: withIndex(r.reason, b.indexOf(action)),
		Group: last.index + " " + last.errorType + " " + last.pipeline,
	}
	return b.lastBlocked
}

func (b *sentBatch) indexOf(action *indexing.Action) string {
	if action.Index == nil {
		return b.rules.URLIndex()
	}
	return string(action.Index)
}

// withIndex makes sure that a reason names the index.
func withIndex(reason, index string) string {
	if index == "" || strings.Contains(reason, "["+index+"]") {
		return reason
	}
	quoted := fmt.Sprintf("%.255q", index) // A publisher may have put anything in it.
	return "index [" + quoted[1:len(quoted)-1] + "]: " + reason
}

// noIndex stands for the index of a document that was not written. No index can have this name.
const noIndex = "_none"

// wentElsewhere reports whether a reply shows that a document did not reach an index.
func wentElsewhere(reached, index string) bool {
	return reached == noIndex || reached != "" && index != "" && reached != index
}

// settleRepeats keeps the actions on one _id in order, where the request held several. Each but the first replaces
// the whole document, so one that is to be sent again is obsolete once a later one is done.
// It is not if an index's default pipeline has dropped the later one, or sent it to another index.
func (b *sentBatch) settleRepeats(each []batcher.Outcome, indices []string) {
	waiting := map[string][]int{} // the places that are to be sent again, by _id
	for place, outcome := range each {
		settled := outcome.Verdict == batcher.Delivered || outcome.Verdict == batcher.Rejected
		if settled && len(waiting) == 0 {
			continue
		}
		id := b.rules.ID(&b.items[place])
		earlier := waiting[string(id)]
		applied := outcome == deliveredOutcome // One in the failure store has replaced nothing.
		elsewhere := func(other int) bool { return wentElsewhere(indices[place], indices[other]) }
		switch {
		case id == nil:
		case !settled:
			waiting[string(id)] = append(earlier, place)
		case applied && !slices.ContainsFunc(earlier, elsewhere):
			for _, obsolete := range earlier {
				each[obsolete] = deliveredOutcome
			}
			delete(waiting, string(id))
		case len(earlier) > 0 && (applied || outcome.Status == http.StatusNotFound):
			// The earlier action is sent again, and this one must follow it. Two names may be one index,
			// and a delete that found no index must reach the one that the earlier action creates.
			each[place].Verdict = batcher.Retry
			waiting[string(id)] = append(earlier, place)
		}
	}
}

// markFollowers marks the actions that were applied after a rejected one on their _id. That one may be sent again.
func (b *sentBatch) markFollowers(each []batcher.Outcome) {
	rejected := map[string]bool{}
	for place := range each {
		switch outcome := &each[place]; {
		case outcome.Verdict == batcher.Rejected:
			if id := b.rules.ID(&b.items[place]); id != nil {
				rejected[string(id)] = true
			}
		case len(rejected) > 0 && *outcome == deliveredOutcome:
			outcome.FollowsRejected = rejected[string(b.rules.ID(&b.items[place]))]
		}
	}
}
