package cluster

import (
	"fmt"
	"maps"
	"slices"

	"github.com/bulkhub/bulkhub/queue"
)

// Two records overlap if they claim the same item numbers. That happens only when
// NATS ignores the condition on a write, as servers before 2.11.8 could. Readers
// go by the numbers and would skip one of the two, so the log's holder appends
// such a record again before anything is trimmed. That may repeat items, but loses none.

// overlap is a record that shares item numbers with another.
type overlap struct {
	labelled
	recovered bool
}

// extendTo moves a tail's end up to that of an earlier record which reaches further.
func (b *label) extendTo(earlier label) {
	if b.end.Items < earlier.end.Items {
		b.end, b.storedEnd = earlier.end, earlier.storedEnd
	}
}

// checkNews compares each record that the stream reports with the furthest before it.
// Both are recovered, because this node may have been handed either.
func (l *log) checkNews(b labelled) {
	l.mu.Lock()
	before := l.furthest
	if b.hasItems() && b.end.Items > before.end.Items {
		l.furthest = b
	}
	l.mu.Unlock()
	if b.hasItems() && b.seq > before.seq && b.at.Items < before.end.Items {
		l.reportOverlap(before, b)
	}
}

// reportOverlap logs the records that are new to it, and has them recovered. It ignores an empty label.
func (l *log) reportOverlap(records ...labelled) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range records {
		if !b.hasItems() || l.overlaps[b.seq] != nil {
			continue
		}
		l.tail.extendTo(b.label) // Or the next record would overlap it too.
		if l.overlaps == nil {
			l.overlaps = map[uint64]*overlap{}
		}
		l.overlaps[b.seq] = &overlap{labelled: b}
		l.logs.data.Logger.Error("NATS stored two blocks at one position; the log's holder appends them again, "+
			"so some items may arrive twice or late; check that every server is "+oldestServer+" or later",
			"log", l.name, "position", b.at.Items, "items", b.end.Items-b.at.Items, "message", b.seq)
	}
	l.recoverLaterLocked()
}

// recoverLaterLocked starts the recovery if this node is the holder. After a failure the next trim tries again.
func (l *log) recoverLaterLocked() {
	if len(l.overlaps) == 0 {
		return
	}
	go func() {
		if _, safe := l.logs.leases.fence(l.lease); !safe {
			return
		}
		l.trimMu.Lock()
		defer l.trimMu.Unlock()
		l.warnUntrimmed(l.recoverOverlaps())
	}()
}

// recoverOverlaps appends the overlapping records again. The caller holds trimMu.
func (l *log) recoverOverlaps() error {
	var found []*overlap
	l.mu.Lock()
	for _, seq := range slices.Sorted(maps.Keys(l.overlaps)) {
		found = append(found, l.overlaps[seq])
	}
	l.mu.Unlock()
	for _, o := range found {
		if o.recovered {
			continue
		}
		if err := l.appendAgain(o.labelled); err != nil {
			return fmt.Errorf("recovering message %d: %w", o.seq, err)
		}
		o.recovered = true
	}
	return nil
}

func (l *log) appendAgain(b labelled) error {
	var parts assembler
	for seq := b.begin; seq <= b.seq; {
		batch, err := l.read(seq, 1, true)
		if err != nil {
			return err
		}
		r, err := parts.add(batch[0])
		if err != nil {
			return err
		}
		if r.seq == b.seq && len(r.blocks) > 0 {
			var blocks []*queue.Block
			for _, stored := range r.blocks {
				blocks = append(blocks, stored.Block)
			}
			_, err := l.enqueue(blocks, appendMode{room: forFreeing}).Wait()
			return err
		}
		seq = r.seq + 1
	}
	l.logs.data.Logger.Error("a block that shared its position cannot be read any more; "+
		"unless it was delivered before, it is lost", "log", l.name, "items", b.end.Items-b.at.Items, "message", b.seq)
	return nil
}
