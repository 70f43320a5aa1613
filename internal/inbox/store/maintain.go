package store

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// gatherFor lets changes gather between rounds. It also bounds what a listing has to index first.
	gatherFor = 100 * time.Millisecond
	// checkEvery is how often retained records are expired, and how soon a full disk is noticed.
	checkEvery = time.Second
	// extentsPerRound keeps a round short, so that a full inbox takes requests again while the next goes on.
	extentsPerRound = 4
	// maxLiveShare is how full an extent may be for compaction. It bounds the bytes copied for each one freed.
	maxLiveShare = 0.75
	// headroomShare is the part of max_size that retained records leave free, so that no request waits for them to go.
	headroomShare = 8

	// A snapshot is due once a start would have to read snapshotAfterItems changes
	// or snapshotAfterBytes of bodies. A large index waits for a share of its own
	// size, so that the cost for each change stays level.
	snapshotAfterItems = 4096
	snapshotAfterBytes = 64 << 20
	snapshotAfterShare = 16
)

func (h *holder) wakeMaintenance() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// maintain gives storage back and stores snapshots, until ctx ends.
func (h *holder) maintain(ctx context.Context) {
	defer close(h.done)
	warn := rate.Sometimes{Interval: time.Minute}
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	recent := activity{}
	for ctx.Err() == nil {
		more, err := h.reclaimRound(ctx, 0, recent)
		err = errors.Join(err, h.saveSnapshotIfDue())
		if err != nil && ctx.Err() == nil {
			warn.Do(func() { h.logger.Warn("cannot give back the storage of the inbox's deleted records", "error", err) })
		}
		if more {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(gatherFor):
		}
		select {
		case <-ctx.Done():
		case <-h.wake:
		case <-tick.C:
			h.expire()
		}
	}
}

// expire forgets the retained records whose time is up. That is not stored, since a restart comes to the same result.
func (h *holder) expire() {
	expiredUpTo := time.Now().UnixMilli() - h.Retention().Milliseconds()
	_ = h.withIndex(func(x *index) { // The next round logs a failure.
		var ids []uint64
		for e := range x.retained.from(0) {
			if e.time <= expiredUpTo {
				ids = append(ids, e.id)
			}
		}
		x.remove(ids)
	})
}

// reclaim is one round of giving storage back, so that room more bytes fit. It
// reports whether another round may give back more.
func (h *holder) reclaim(ctx context.Context, room int64) (more bool, _ error) {
	return h.reclaimRound(ctx, room, nil)
}

// reclaimRound is reclaim. A caller that can wait passes recent, which then holds back the extents that still change.
func (h *holder) reclaimRound(ctx context.Context, room int64, recent activity) (more bool, _ error) {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.releaseEmpty(); err != nil {
		return false, err
	}
	more, compactErr := h.compact(ctx, room, recent)
	if more {
		return true, nil
	}
	tight := h.Size()+max(room, h.MaxSize()/headroomShare) > h.MaxSize() || h.storageIsLow()
	if !tight {
		return false, compactErr
	}
	evicted, err := h.evictRetained()
	return evicted && err == nil, errors.Join(compactErr, err)
}

// releaseEmpty gives back the extents that hold no record.
func (h *holder) releaseEmpty() error {
	var empty []queue.Span
	if err := h.withIndex(func(x *index) { empty = x.takeEmpty() }); err != nil {
		return err
	}
	if len(empty) == 0 && h.cursorSaved {
		return nil
	}
	for _, span := range empty {
		h.cursor.Settle(span)
	}
	err := h.records.SaveCursor(h.cursor, true)
	h.cursorSaved = err == nil
	return err
}

// evictRetained drops about an extent's worth of the oldest retained records, and
// reports whether there were any. A restart brings back those whose storage is still there.
func (h *holder) evictRetained() (bool, error) {
	var ids []uint64
	err := h.withIndex(func(x *index) {
		var size uint64
		for e := range x.retained.from(0) {
			ids = append(ids, e.id)
			size += uint64(e.size)
			if size >= h.extentSize() {
				break
			}
		}
		x.remove(ids)
	})
	if len(ids) == 0 {
		return false, err
	}
	return true, h.releaseEmpty()
}

// compact keeps old records from pinning the storage of the deleted ones around them.
// It reports whether there is more to compact.
func (h *holder) compact(ctx context.Context, room int64, recent activity) (more bool, _ error) {
	sparse, err := h.sparseExtents(room, recent)
	if err != nil {
		return false, err
	}
	for i, span := range sparse {
		if ctx.Err() != nil || h.compactionShare(room) == 0 {
			break
		}
		if i == extentsPerRound {
			return true, nil
		}
		if err := h.copyLiveRecords(span); err != nil {
			return false, err
		}
		if err := h.releaseEmpty(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// sparseExtents returns the extents that are worth compacting now.
func (h *holder) sparseExtents(room int64, recent activity) (spans []queue.Span, _ error) {
	share := h.compactionShare(room)
	if share == 0 {
		return nil, nil
	}
	_, inCluster := h.backend.(queue.Shared)
	lowDisk := !inCluster && h.storageIsLow()
	err := h.withIndex(func(x *index) {
		spans = x.sparse(share, h.extentSize())
		if !lowDisk {
			return
		}
		if recent != nil && x.retained.count == 0 { // Retained records would go meanwhile, perhaps needlessly.
			spans = recent.still(x, spans)
		}
		spans = x.freeingFiles(spans, h.extentSize())
	})
	return spans, err
}

// compactionShare returns how full an extent may be to be worth compacting. The
// fuller the inbox is, the less waste it puts up with. Up to half of max_size the share is 0.
func (h *holder) compactionShare(room int64) float64 {
	if h.storageIsLow() {
		return maxLiveShare
	}
	used := float64(h.Size()+room) / float64(h.MaxSize())
	if used <= 0.5 {
		return 0
	}
	return min(maxLiveShare, used-0.2)
}

// copyLiveRecords copies the records in a span to the log's end. Indexing the copies
// empties the span. After a crash in between, the later of two copies counts.
func (h *holder) copyLiveRecords(span queue.Span) error {
	var copies []*queue.Block
	var unreadable []uint64
	all := func(uint64) bool { return true }
	err := h.scan(span.From.Items, span.To.Items, all, func(r Record) {
		h.mu.Lock()
		live := h.index.pointsTo(r.Number, r.At.Items)
		h.mu.Unlock()
		if live {
			copies = append(copies, blockOf(r.movable()))
		}
	})
	if err != nil {
		return err
	}
	if len(copies) > 0 {
		if _, err := h.appendCopies(copies).Wait(); err != nil {
			return err
		}
	}
	// A record that the span still holds could not be read. Left there, it would have the span compacted for ever.
	err = h.withIndex(func(x *index) { unreadable = x.recordsIn(span) })
	h.forgetDamaged(unreadable)
	return err
}

// saveSnapshotIfDue stores the index, and then drops the changes before it.
func (h *holder) saveSnapshotIfDue() error {
	if !h.snapshotIsDue() {
		return nil
	}
	h.changing.Lock()
	defer h.changing.Unlock()
	var blocks []*queue.Block
	err := h.withIndex(func(x *index) {
		for data := range x.snapshot() {
			blocks = append(blocks, blockOf(queue.Item{Data: data}))
		}
		h.unsaved = queue.Mark{}
	})
	if err != nil {
		return err
	}
	at, err := h.appendChanges(blocks).Wait()
	if err != nil {
		return err
	}
	var before queue.Cursor
	before.Settle(queue.Span{To: at})
	return h.changes.SaveCursor(&before, true)
}

func (h *holder) snapshotIsDue() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.index == nil {
		return false
	}
	items := max(snapshotAfterItems, uint64(h.index.count())/snapshotAfterShare)
	return h.unsaved.Items >= items || h.unsaved.Bytes >= snapshotAfterBytes
}

// storageIsLow reports whether the disk, or the cluster's stream, is nearly full.
func (h *holder) storageIsLow() bool {
	spaces := queue.Spaces(h.backend)
	return len(spaces) > 0 && spaces[0].Low
}
