package httpsink

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
)

// answer is what came of sending a message to one node.
type answer struct {
	batcher.Result
	node    *node
	request batcher.Request
	// nodeFailed says that the node itself is at fault, whatever the others answer.
	nodeFailed bool
}

// tryNodes sends a message to one node after another, until one takes any of it.
//
// A refusal may be the fault of the items, of the whole destination or of that node alone, and
// only another node's answer can tell. So every working node is asked before an item is blamed.
func (s *Sender) tryNodes(ctx context.Context, nodes []*node, m *message) batcher.Result {
	var requests []batcher.Request
	var failures, refusals []answer
	for _, n := range nodes {
		// A resting node may hang. A refused batch is split to find the bad item, and each part would wait for it.
		if len(refusals) > 0 && s.nodes.rests(n) {
			continue
		}
		a := s.ask(ctx, n, m)
		requests = append(requests, a.request)
		switch {
		case ctx.Err() != nil && a.isRefusal(): // There is no time to ask the others.
			return batcher.Result{Outcome: batcher.Outcome{Status: a.Status, Reason: a.Reason}, Requests: requests}
		case ctx.Err() != nil:
			a.Requests = requests
			return a.Result
		case a.nodeFailed, s.repeatsWrongRefusal(&a):
			s.nodes.failed(n, &a.request, a.RetryAfter)
			failures = append(failures, a)
		case a.isRefusal():
			refusals = append(refusals, a)
		default:
			s.nodes.answered(n)
			s.recordRefusals(refusals, a.tookAny())
			a.Requests = requests
			return a.Result
		}
	}
	s.recordRefusals(refusals, false)
	result := decidingAnswer(refusals, failures, len(m.items)).Result
	result.Requests = requests
	return result
}

func (s *Sender) ask(ctx context.Context, n *node, m *message) answer {
	a := answer{node: n, request: batcher.Request{Began: time.Now(), URL: n.shown}}
	a.Result, a.nodeFailed = s.exchange(ctx, n, m)
	a.request.Took, a.request.Status, a.request.Reason = time.Since(a.request.Began), a.Status, a.Reason
	if a.Each != nil {
		a.request.Status = http.StatusOK // a.Status is an item's.
	}
	return a
}

// repeatsWrongRefusal reports whether a node refuses with the status that it last gave wrongly.
// A report of a blocked index is exempt: it makes no dead letter, and the items must be deferred.
func (s *Sender) repeatsWrongRefusal(a *answer) bool {
	return a.isRefusal() && a.Verdict != batcher.Blocked && a.Status == s.nodes.wrongStatusOf(a.node)
}

// recordRefusals counts the nodes that refused a message as failed if another node took it, and else as working.
func (s *Sender) recordRefusals(refusals []answer, taken bool) {
	for i := range refusals {
		a := &refusals[i]
		if taken {
			s.nodes.setWrongStatus(a.node, a.Status)
			s.nodes.failed(a.node, &a.request, a.RetryAfter)
		} else {
			s.nodes.answered(a.node)
		}
	}
}

// isRefusal reports whether the node answered and settled no item, so that another may get the whole message.
func (a *answer) isRefusal() bool {
	if a.Each == nil {
		return a.Status != 0 && a.Verdict != batcher.Delivered
	}
	return !slices.ContainsFunc(a.Each, func(o batcher.Outcome) bool {
		return o.Verdict != batcher.Retry && o.Verdict != batcher.Failed && o.Verdict != batcher.Blocked
	})
}

func (a *answer) tookAny() bool {
	isDelivered := func(o batcher.Outcome) bool { return o.Verdict == batcher.Delivered }
	return isDelivered(a.Outcome) || slices.ContainsFunc(a.Each, isDelivered)
}

// decidingAnswer chooses the answer that counts when no node has taken a message.
func decidingAnswer(refusals, failures []answer, itemCount int) answer {
	// The refusal that blames an item most counts. Otherwise a faulty node could keep a bad item queued for ever.
	if len(refusals) > 0 {
		return slices.MinFunc(refusals, func(a, b answer) int {
			return cmp.Or(cmp.Compare(blameRank(b.Verdict), blameRank(a.Verdict)), cmp.Compare(a.RetryAfter, b.RetryAfter))
		})
	}
	// A faulty node's answer may still split the batch: that harms no item, and a smaller batch may pass.
	splitsBatch := func(a answer) bool { return itemCount > 1 && a.Each == nil && blameRank(a.Verdict) > 0 }
	if i := slices.IndexFunc(failures, splitsBatch); i >= 0 {
		return failures[i]
	}
	return slices.MinFunc(failures, func(a, b answer) int {
		return cmp.Or(cmp.Compare(blameRank(a.Verdict), blameRank(b.Verdict)), cmp.Compare(a.RetryAfter, b.RetryAfter))
	})
}

// blameRank is higher the more clearly a verdict says that an item is at fault.
func blameRank(v batcher.Verdict) int {
	switch v {
	case batcher.Invalid, batcher.TooLarge:
		return 3
	case batcher.Failed:
		return 2
	case batcher.Blocked:
		return 1
	}
	return 0
}
