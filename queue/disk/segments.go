package disk

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/bulkhub/bulkhub/queue"
)

// segment is a file of blocks in a log's folder. Its name gives only its order.
type segment struct {
	index uint64
	size  int64
	info  atomic.Pointer[segmentInfo] // read on first use, so that opening a long backlog reads only its tail
	// uncounted says that it is no longer part of its log's size. It is guarded by log.mu.
	uncounted bool
}

// uncountLocked takes a segment out of the log's size, once.
func (l *log) uncountLocked(seg *segment) {
	if !seg.uncounted {
		seg.uncounted = true
		l.size.Add(-seg.size)
	}
}

// segmentInfo is what the start of a segment says.
type segmentInfo struct {
	summary         // Without hasSummary, only From is known, and the period is all time.
	hasBlock   bool // The segment has a sound header; if not, nothing is known.
	hasSummary bool
}

func (l *log) segmentPath(index uint64) string { return filepath.Join(l.dir, segmentName(index)) }

func (l *log) describe(seg *segment) (*segmentInfo, error) {
	if info := seg.info.Load(); info != nil {
		return info, nil
	}
	info := &segmentInfo{summary: summary{period: queue.AllTime}}
	r, err := openSegment(l.segmentPath(seg.index), seg.size)
	if err != nil {
		if isGone(err) {
			return info, nil
		}
		return nil, err
	}
	defer r.close()
	first, err := r.next(0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	info.From, info.hasBlock = first.at, err == nil
	if info.hasBlock && first.amount.Items == 0 && first.length == summarySize {
		payload, err := r.payload(first)
		if err != nil {
			return nil, err
		}
		if payload != nil {
			info.summary, info.hasSummary = parseSummary(first.at, payload), true
		}
	}
	seg.info.Store(info)
	return info, nil
}

// segmentList is a log's segments at one moment.
type segmentList struct {
	log      *log
	segments []*segment
	end      queue.Mark
}

func (l *log) segmentListLocked() segmentList { return segmentList{l, l.segments, l.copied} }

// start returns where the i-th segment starts. One with no sound block starts where the next one does.
func (s segmentList) start(i int) (queue.Mark, error) {
	for _, seg := range s.segments[i:] {
		info, err := s.log.describe(seg)
		if err != nil {
			return queue.Mark{}, err
		}
		if info.hasBlock {
			return info.From, nil
		}
	}
	return s.end, nil
}

// settledBy returns the segments whose items a cursor wholly settles, wherever they lie.
func (s segmentList) settledBy(c *queue.Cursor) (settled []*segment, err error) {
	from, err := s.start(0)
	for i := 0; err == nil && i < len(s.segments) && from.Items <= c.End().Items; i++ {
		var to queue.Mark
		to, err = s.start(i + 1)
		if err == nil && c.Covers(from.Items, to.Items) {
			settled = append(settled, s.segments[i])
		}
		from = to
	}
	return settled, err
}

// mayReleaseLocked reports, without reading a file, whether a segment may be wholly settled.
func (l *log) mayReleaseLocked() bool {
	if len(l.segments) == 0 {
		return false
	}
	settled := l.cursor.End().Items
	if len(l.segments) == 1 {
		return settled >= l.copied.Items
	}
	second := l.segments[1].info.Load()
	return settled > 0 && (second == nil || settled >= second.From.Items)
}

// releaseSoon has release run in the background.
func (l *log) releaseSoon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.mayReleaseLocked() {
		return
	}
	l.releaseDue = true
	if !l.releasing {
		l.releasing = true
		l.backend.workers.Go(func() {
			for l.takeReleaseDue() {
				l.release()
			}
		})
	}
}

func (l *log) takeReleaseDue() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releasing, l.releaseDue = l.releaseDue, false
	return l.releasing
}

// release deletes the segments that are wholly settled. Unlike wal's truncation,
// that needs no free space and rewrites nothing.
func (l *log) release() {
	l.mu.Lock()
	if !l.mayReleaseLocked() {
		l.mu.Unlock()
		return
	}
	list, cursor := l.segmentListLocked(), l.cursor.Clone()
	l.mu.Unlock()
	settled, err := runFor(l.volume, l.volume.readers, func() ([]*segment, error) { return list.settledBy(cursor) })
	if len(settled) > 0 {
		// An older cursor would take the missing segments for damage. On a full disk that is the lesser evil.
		if failure := l.syncCursor(); failure != nil && !diskFull(failure) {
			err = failure
		} else {
			err = errors.Join(err, l.volume.run(l.volume.writers, func() error { return l.deleteSegments(settled) }))
		}
	}
	// They cease to count even if they could not be deleted, or drop_oldest would drop the whole queue in vain.
	l.mu.Lock()
	for _, seg := range settled {
		l.uncountLocked(seg)
	}
	l.mu.Unlock()
	if err != nil {
		l.logger().Warn("cannot give disk space back", "error", err)
	}
}

func (l *log) deleteSegments(settled []*segment) (err error) {
	l.folderMu.Lock()
	defer l.folderMu.Unlock()
	doomed := make(map[*segment]bool, len(settled))
	for _, seg := range settled {
		doomed[seg] = true
	}
	l.mu.Lock()
	segments := l.segments // Only a holder of folderMu replaces it.
	l.mu.Unlock()
	// A segment that was extended meanwhile is another value, and stays.
	kept := slices.DeleteFunc(slices.Clone(segments), func(seg *segment) bool {
		if !doomed[seg] {
			return false
		}
		if failure := l.backend.files.Remove(l.segmentPath(seg.index)); !isGone(failure) {
			err = failure
			return false
		}
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = kept
	return err
}
