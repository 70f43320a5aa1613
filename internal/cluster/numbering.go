package cluster

import (
	"errors"

	"github.com/bulkhub/bulkhub/queue"
)

// ContinueNumbering has a log number its items after those of another back end's
// log of that name. It leaves alone a log that the cluster has used, or that another node runs.
func (b *Backend) ContinueNumbering(from queue.Backend, name string) error {
	earlier, err := from.OpenLog(queue.LogOptions{Name: name})
	if err != nil {
		return err
	}
	end := earlier.End()
	if err := errors.Join(earlier.Close(), b.logs.sync()); err != nil {
		return err
	}
	if end.Items == 0 || b.hasCandidate(leaseOf(name)) {
		return nil
	}
	l := b.known(name)
	if l.currentTail().seq != 0 {
		return nil
	}
	_, err = b.logs.state.update(named(kindCursor, name), func(old entry) ([]byte, error) {
		if old.value != nil {
			return old.value, nil
		}
		p := progress{cursor: new(queue.Cursor), freed: new(queue.Cursor)}
		p.cursor.Settle(queue.Span{To: end})
		return p.encode(), nil
	})
	if err != nil {
		return err
	}
	return l.appendEmpty() // A record starts after all that the cursor settles.
}
