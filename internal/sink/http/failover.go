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
// only another node's answer can tell. So no item is blamed while a node that works is unasked.
func (s *Sender) tryNodes(ctx context.Context, nodes []*node, m *message) batcher.Result {
	var requests []batcher.Request
	var failures, refusals []answer
	for _, n := range nodes {
		if len(refusals) > 0 && s.nodes.rests(n) { // It may hang, and halving would wait for it at each step.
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
			s.judgeRefusers(refusals, a.tookAny())
			a.Requests = requests
			return a.Result
		}
	}
	s.judgeRefusers(refusals, false)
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

// repeatsWrongRefusal reports whether a node refuses as it did a message that another node then took.
// A blocked index is believed all the same: that harms no item, and deferral needs to hear of it.
func (s *Sender) repeatsWrongRefusal(a *answer) bool {
	return a.isRefusal() && a.Verdict != batcher.Blocked && a.Status == s.nodes.wrongStatusOf(a.node)
}

// judgeRefusers rests the nodes that refused a message, if another node has taken it.
func (s *Sender) judgeRefusers(refusals []answer, taken bool) {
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

// decidingAnswer chooses the answer that counts when no node has taken a message of so many items.
func decidingAnswer(refusals, failures []answer, items int) answer {
	if len(refusals) > 0 { // The surest one counts, or a bad node could keep a bad item at the head for ever.
		return slices.MinFunc(refusals, func(a, b answer) int {
			return cmp.Or(cmp.Compare(blame(b.Verdict), blame(a.Verdict)), cmp.Compare(a.RetryAfter, b.RetryAfter))
		})
	}
	// A node that is known to fail may have a batch halved, which harms no item and may get some through.
	halves := func(a answer) bool { return items > 1 && a.Each == nil && blame(a.Verdict) > 0 }
	if i := slices.IndexFunc(failures, halves); i >= 0 {
		return failures[i]
	}
	return slices.MinFunc(failures, func(a, b answer) int {
		return cmp.Or(cmp.Compare(blame(a.Verdict), blame(b.Verdict)), cmp.Compare(a.RetryAfter, b.RetryAfter))
	})
}

// blame says how surely a verdict blames an item.
func blame(v batcher.Verdict) int {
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
