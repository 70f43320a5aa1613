package inbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// tidyEvery lets changes gather. It also bounds what a listing has to index first.
	tidyEvery = 100 * time.Millisecond
	// extentsPerRound keeps a round short, so that a full inbox takes requests again while the next goes on.
	extentsPerRound = 4

	// The index is stored once a start would have to read saveAfterItems changes
	// or saveAfterBytes of bodies. A large one waits for a share of its own
	// size, so that the cost for each change stays level.
	saveAfterItems = 4096
	saveAfterBytes = 64 << 20
	saveAfterShare = 64
)

func (k *keeper) nudge() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// run tidies after changes, and does nothing while there are none.
func (k *keeper) run(ctx context.Context) {
	defer close(k.done)
	warn := rate.Sometimes{Interval: time.Minute}
	for ctx.Err() == nil {
		if _, err := k.tidy(ctx); err != nil && ctx.Err() == nil {
			warn.Do(func() { k.logger.Warn("cannot tidy the inbox", "error", err) })
		}
		select {
		case <-ctx.Done():
		case <-time.After(tidyEvery):
		}
		select {
		case <-ctx.Done():
		case <-k.wake:
		}
	}
}

// tidy gives back the storage of deleted records, and stores the index when that is due.
// It reports whether another round would give back more.
func (k *keeper) tidy(ctx context.Context) (more bool, _ error) {
	k.tidyMu.Lock()
	defer k.tidyMu.Unlock()
	if err := k.release(); err != nil {
		return false, err
	}
	more, err := k.compact(ctx)
	return more, errors.Join(err, k.save())
}

func (k *keeper) release() error {
	var empty []queue.Span
	if err := k.with(func(x *index) { empty = x.takeEmpty() }); err != nil || len(empty) == 0 {
		return err
	}
	_, err := k.backlog.Settle(empty, true)
	return err
}

// compact keeps old records from pinning the storage of the deleted ones around
// them. That is worth the writes only while over half of max_size is in use.
func (k *keeper) compact(ctx context.Context) (more bool, _ error) {
	crowded := func() bool { return k.log.Size() > k.maxSize.Load()/2 && ctx.Err() == nil }
	if !crowded() {
		return false, nil
	}
	// The fuller the inbox, the less waste it puts up with. The cap bounds the bytes copied for each one freed.
	share := min(0.75, float64(k.log.Size())/float64(k.maxSize.Load())-0.2)
	var sparse []queue.Span
	err := k.with(func(x *index) { sparse = x.sparse(share) })
	for i := 0; err == nil && i < len(sparse) && crowded(); i++ {
		if i == extentsPerRound {
			k.nudge()
			return true, nil
		}
		if err = k.evacuate(sparse[i]); err == nil {
			err = k.release()
		}
	}
	return false, err
}

// evacuate copies the records in a span to the log's end. Indexing the copies
// empties the span. After a crash in between, the later of two copies counts.
func (k *keeper) evacuate(span queue.Span) error {
	k.gate.Lock()
	defer k.gate.Unlock()
	var blocks []*queue.Block
	var items []queue.Item
	for block, err := range k.log.Scan(span.From.Items) {
		if err != nil {
			return err
		}
		items, _ = block.AppendItems(items[:0]) // Damage is counted when a reader meets it.
		for _, it := range items {
			if r := (record{it}); it.At.Items < span.To.Items && k.holds(r) {
				blocks = append(blocks, blockOf(r.movable().Item))
			}
		}
		if block.End().Items >= span.To.Items {
			break
		}
	}
	if len(blocks) == 0 {
		return nil
	}
	_, err := k.log.Append(blocks).Wait()
	return cmp.Or(err, k.with(func(*index) {}))
}

// holds reports whether r is the copy of a record that counts.
func (k *keeper) holds(r record) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	at, ok := k.index.locate(r.number())
	return ok && at.Place == r.At.Items
}

// save stores the index, if that is due, and then drops the journal before it.
func (k *keeper) save() error {
	k.mu.Lock()
	n := uint64(k.index.count())
	due := k.unsaved.Items >= max(saveAfterItems, n/saveAfterShare) || k.unsaved.Bytes >= saveAfterBytes
	k.mu.Unlock()
	if !due {
		return nil
	}
	k.gate.Lock()
	defer k.gate.Unlock()
	var blocks []*queue.Block
	if err := k.with(func(x *index) {
		for data := range x.encode {
			blocks = append(blocks, blockOf(queue.Item{Data: data}))
		}
		k.unsaved = queue.Mark{}
	}); err != nil {
		return err
	}
	at, err := k.journal.Append(blocks).Wait()
	if err != nil {
		return err
	}
	var before queue.Cursor
	before.Settle(queue.Span{To: at})
	return k.journal.SaveCursor(&before, true)
}
