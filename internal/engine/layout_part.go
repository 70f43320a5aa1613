package engine

import (
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// layoutWait is how long a write in a cluster waits for its queue's keyLayout. It outlasts a pause.
const layoutWait = maxPause + 2*time.Second

// newPart counts a writer on each subqueue that may get items, so that they stay until the Transaction ends.
func (q *Queue) newPart() (p part, err error) {
	if q.engine.shared == nil {
		q.mu.RLock()
		defer q.mu.RUnlock()
		return q.newPartLocked(q.storage, q.keyPartitions)
	}
	pollFor(layoutWait, func() (final bool) {
		p, final, err = q.newSharedPart()
		return final
	})
	return p, err
}

func (q *Queue) newPartLocked(storage Storage, keyPartitions int) (part, error) {
	if q.sealed {
		return part{}, q.errChanging()
	}
	subs := q.subs[:max(storage.Concurrency, keyPartitions)]
	for _, sub := range subs {
		sub.writers.Add(1)
	}
	return part{queue: q, storage: storage, keyPartitions: keyPartitions, subs: subs}, nil
}

func (q *Queue) errChanging() error {
	return fault.New(fault.Unavailable, "the queue %s is being changed or closed; try again", q.id)
}

// newSharedPart divides keys by the cluster's layout. Unless the result is final, waiting may mend its error.
func (q *Queue) newSharedPart() (_ part, final bool, _ error) {
	outOfDate := q.engine.shared.Current() // It vouches only for what is read after it.
	q.mu.RLock()
	defer q.mu.RUnlock()
	layout := q.keyLayout()
	storage := q.storage.withKey(layout.Key)
	switch {
	case storage.Key != nil && outOfDate != nil:
		return part{}, false, outOfDate
	case layout.Pause != "" || layout.Subqueues > len(q.subs): // Engine.follow opens the missing ones.
		return part{}, q.sealed, q.errChanging()
	}
	p, err := q.newPartLocked(storage, layout.Subqueues)
	return p, true, err
}

// withKey returns the settings with the cluster's key in place of this node's. An item that
// lacks that key is divided by this node's, as publishers may have renamed the field.
func (s Storage) withKey(path string) Storage {
	if path == "" || path == s.KeyPath || s.KeyAt == nil {
		return s
	}
	inForce, own := s.KeyAt(path), s.Key
	s.KeyPath = path
	s.Key = func(it *queue.Item) ([]byte, bool) {
		key, found := inForce(it)
		if found || own == nil {
			return key, found
		}
		return own(it)
	}
	return s
}

// confirmKeyLayouts returns nil if no change of a layout can have overlooked the items that were just stored.
func (t *Transaction) confirmKeyLayouts(engine *Engine) error {
	if engine.shared == nil {
		return nil
	}
	for i := range t.parts {
		p := &t.parts[i]
		if p.storage.Key == nil {
			continue
		}
		var err error
		pollFor(layoutWait, func() (final bool) {
			final, err = p.confirmKeyLayout()
			return final
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// confirmKeyLayout looks once. Unless the result is final, waiting may mend its error.
func (p *part) confirmKeyLayout() (final bool, _ error) {
	q := p.queue
	if err := q.engine.shared.Current(); err != nil {
		return false, err
	}
	now := q.engine.keyLayouts.get(q.id)
	otherKey := now.Key != "" && p.storage.KeyPath != "" && now.Key != p.storage.KeyPath
	switch {
	case now.Subqueues != p.keyPartitions || otherKey:
		return true, q.errChanging()
	case now.Pause != "" && !now.awaitingWrites: // The queue may have been found empty just before.
		return false, q.errChanging()
	}
	return true, nil
}
