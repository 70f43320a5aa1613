package batcher

import (
	"errors"
	"maps"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// The reasons for which Skip refuses.
var (
	ErrEmpty     = errors.New("no item waits")
	ErrNotFailed = errors.New("the first item has not failed")
)

// headFailure is the failure of the first item of a log that waits in place.
type headFailure struct {
	failure
	known  bool
	number uint64
}

// noteInPlace remembers the failure of an item that stays in the main or the held log.
// The items of the other logs carry theirs.
func (a *attempt) noteInPlace(item *queue.Item, f failure) {
	place, number := a.track.place, item.At.Items
	if place == MainLog {
		if a.inPlace == nil {
			a.inPlace = map[uint64]failure{}
		}
		a.inPlace[number] = f
	}
	if a.notedHead || place < HeldLog {
		return
	}
	a.notedHead = true
	if place == MainLog { // Earlier items have left by another way, such as an operator's command.
		first := a.items[0].At.Items
		maps.DeleteFunc(a.inPlace, func(n uint64, _ failure) bool { return n < first })
	}

	a.loop.mu.Lock()
	defer a.loop.mu.Unlock()
	if a.loop.heads == nil {
		a.loop.heads = new([2]headFailure)
	}
	a.loop.heads[place-HeldLog] = headFailure{f, true, number}
}

// Head is the item that Skip would take.
type Head struct {
	Item  queue.Item
	Place Place
	// Failed says that the item has been sent and has failed. Cause is how, the last time.
	Failed bool
	Cause  Outcome
	// OwnFailures counts the failures that were on its own account.
	OwnFailures int
}

// Head returns the first item of the main log if that has failed, and otherwise
// the first item that waits. It returns ErrEmpty if there is none.
func (l *Loop) Head() (Head, error) {
	main, mainErr := l.firstIn(MainLog)
	if main.Failed {
		return main, nil
	}
	for place := range MainLog {
		head, err := l.firstIn(place)
		if !errors.Is(err, ErrEmpty) {
			return head, err
		}
	}
	return main, mainErr
}

func (l *Loop) firstIn(place Place) (Head, error) {
	log, err := l.store.Log(place)
	if err != nil {
		return Head{}, err
	}
	if waitingIn(log).Items == 0 {
		return Head{}, ErrEmpty
	}
	items, err := log.Peek(nil, queue.Mark{}, oneItem)
	if err != nil {
		return Head{}, err
	}
	if len(items) == 0 {
		return Head{}, ErrEmpty
	}
	f, failed := l.failureOfFirst(place, &items[0])
	return Head{Item: items[0], Place: place, Failed: failed, Cause: f.Outcome, OwnFailures: f.own}, nil
}

func (l *Loop) failureOfFirst(place Place, item *queue.Item) (_ failure, found bool) {
	if place < HeldLog {
		return storedFailure(item)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heads == nil {
		return failure{}, false
	}
	head := l.heads[place-HeldLog]
	if !head.known || head.number != item.At.Items {
		return failure{}, false
	}
	return head.failure, true
}

// Skip makes a dead letter of the Head, if it has failed, and ends the back-off
// that it caused. A batch in flight gets some time to finish first.
func (l *Loop) Skip(grace time.Duration) (queue.Item, error) {
	l.skipMu.Lock()
	defer l.skipMu.Unlock()
	resume := l.Pause(grace)
	defer resume()

	head, err := l.Head()
	if err != nil {
		return queue.Item{}, err
	}
	if !head.Failed {
		return queue.Item{}, ErrNotFailed
	}
	item, cause := head.Item, head.Cause
	cause.Reason = "skipped by an operator; the last error was: " + cause.Reason
	item.Meta = item.Meta.Clone()
	setRejection(item.Meta, cause, time.Now())
	if err := l.store.Reject(head.Place, []queue.Item{item}); err != nil {
		return queue.Item{}, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes.configured, l.status.RetryAt = true, time.Time{} // That starts afresh.
	return item, nil
}
