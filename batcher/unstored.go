package batcher

import "github.com/bulkhub/bulkhub/queue"

// passedItems is the start of the main log, where it holds rejected items that could not be stored as dead
// letters. On a full disk, going on past them is what frees the room that they need.
//
// They are sent again later, and may then succeed. So the later items of their keys stay behind them.
type passedItems struct {
	end  queue.Mark // zero if nothing has been passed
	keys *keySet    // nil until one of them has a key
}

// passUnstored goes on after an attempt, which has left nothing in place but its unstored items and their followers.
func (d *dispatcher) passUnstored(a *attempt) {
	d.passed.end = a.end
	if d.Key == nil {
		return
	}
	if d.passed.keys == nil {
		d.passed.keys = newKeySet(d.Policy.loops)
	}
	d.addKeys(d.passed.keys, a.unstored)
}

// passFollowers returns a batch of the main log without the items that must stay behind a passed one.
func (d *dispatcher) passFollowers(items []queue.Item) []queue.Item {
	if d.passed.keys == nil {
		return items
	}
	end := endOf(items)
	free, _ := d.partitionFree(items, d.passed.keys)
	if len(free) > 0 {
		end = free[0].At
	}
	d.passed.end = end
	return free
}

// keepUnstored follows a failure to store dead letters. Nothing is deferred then, as it could overtake them.
func (a *attempt) keepUnstored(s *sorting, err error) {
	a.unstored, a.expired, a.cause = s.dead, 0, unstoredOutcome(err)
	// The queue may go past a rejected item, but not past one that may yet be delivered.
	deliverable := s.givenUp + len(s.deferred[FailedLog]) + len(s.deferred[BlockedLog])
	if deliverable > 0 && a.track.place >= HeldLog {
		a.remaining += deliverable
		a.mustWait = true
	}
}

func unstoredOutcome(err error) Outcome {
	return Outcome{Reason: "cannot store a dead letter, so it stays in the queue: " + err.Error()}
}
