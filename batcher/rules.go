package batcher

// action is what the Loop does about a verdict.
type action uint8

const (
	// wait keeps the items where they are, and sends them again after the back-off.
	wait action = iota
	// settle records the items as delivered.
	settle
	// reject makes dead letters of the items.
	reject
	// setAside defers the items, or waits if the queue is ordered.
	setAside
	// halve sends the first half of the batch at once.
	halve
	// shrink is halve, and keeps later batches as small.
	shrink
	// waitThenHalve waits the first few times, and then halves.
	waitThenHalve
	// stop keeps the items and stops the queue.
	stop
	// repeat looks at the items again at once.
	repeat
)

// rule says what follows from a verdict.
type rule struct {
	// batch applies when the verdict is for several items together, and item when it is for one.
	batch, item action
	// counts says that an item's verdict counts as one of its attempts.
	counts bool
}

// rules is the whole meaning of each verdict. docs/delivery.md shows it, beside the replies that give each one.
var rules = [...]rule{
	Delivered: {batch: settle, item: settle},
	Retry:     {batch: wait, item: wait},
	Rejected:  {batch: reject, item: reject},
	Invalid:   {batch: halve, item: reject},
	TooLarge:  {batch: shrink, item: reject},
	Failed:    {batch: waitThenHalve, item: setAside, counts: true},
	Blocked:   {batch: setAside, item: setAside},
	Gone:      {batch: stop, item: stop},
	NotTried:  {batch: repeat, item: repeat},
}

// ruleFor returns a verdict's rule under the policy.
func (p *Policy) ruleFor(v Verdict) rule {
	if v == Gone && !p.StopWhenGone {
		return rules[Retry]
	}
	return rules[v]
}
