package disk

import (
	"errors"
	"io"
	"iter"
	"sort"

	"github.com/bulkhub/bulkhub/queue"
)

// A scan reads a run of blocks, and yields them while it holds no descriptor and no slot.
// The first run is one block, since many scans want no more, and later ones grow to maxRun bytes.
const maxRun = 256 << 10

// bookmark is a place in a segment from which a scan finds every item from a number on.
type bookmark struct {
	segment, item uint64
	offset        int64
}

// Scan implements queue.Log.
func (l *log) Scan(from uint64) iter.Seq2[queue.Stored, error] {
	return l.ScanPeriod(from, queue.AllTime)
}

// ScanPeriod implements queue.PeriodScanner.
func (l *log) ScanPeriod(from uint64, p queue.Period) iter.Seq2[queue.Stored, error] {
	return func(yield func(queue.Stored, error) bool) {
		s := scan{log: l, next: from, end: l.End().Items, period: p, want: 1}
		for s.next < s.end {
			var err error
			s, err = s.readRun()
			for _, block := range s.run {
				if !yield(block, nil) {
					return
				}
			}
			if err != nil {
				yield(queue.Stored{}, err)
				return
			}
			s.run, s.want = nil, min(4*max(s.want, 1<<10), maxRun)
		}
	}
}

// scan is the state of one Scan. It is passed by value to the jobs that read, which may outlive it.
type scan struct {
	log       *log
	next, end uint64 // item numbers
	period    queue.Period
	want      int64    // bytes in the next run
	at        bookmark // where the last run ended, if that was in a segment
	run       []queue.Stored
}

// readRun returns the scan after its next run, which may be empty.
func (s scan) readRun() (scan, error) {
	l := s.log
	l.mu.Lock()
	if err := l.unreadableLocked(s.next); err != nil {
		l.mu.Unlock()
		return s, err
	}
	if s.next < l.copied.Items {
		list := l.segmentListLocked()
		l.mu.Unlock()
		return runFor(l.volume, l.volume.readers, func() (scan, error) {
			err := s.readSegments(list)
			return s, err
		})
	}
	entries, next := s.nextEntriesLocked()
	l.mu.Unlock()
	s.at = bookmark{}
	blocks, err := l.backend.journal.read(entries)
	if errors.Is(err, errRetired) { // They have moved, and the next run finds where.
		return s, nil
	}
	if err == nil {
		s.run, s.next = blocks, next
	}
	return s, err
}

// nextEntriesLocked returns the entries of the next run, and the item after them.
func (s *scan) nextEntriesLocked() (run []entry, next uint64) {
	var size int64
	for _, e := range s.log.entries[s.log.entryAfterLocked(s.next):] {
		if e.at.Items >= s.end {
			break
		}
		if len(run) > 0 && size+e.length > s.want {
			return run, run[len(run)-1].end().Items
		}
		if e.period.Overlaps(s.period) {
			run = append(run, e)
			size += e.storedSize()
		}
	}
	return run, s.end
}

func (s *scan) readSegments(list segmentList) error {
	if s.at.segment == 0 {
		if err := s.seek(list); err != nil {
			return err
		}
	}
	i := sort.Search(len(list.segments), func(i int) bool { return list.segments[i].index >= s.at.segment })
	if i == len(list.segments) {
		s.next, s.at = max(s.next, list.end.Items), bookmark{}
		return nil
	}
	seg := list.segments[i]
	if seg.index != s.at.segment {
		s.at = bookmark{segment: seg.index}
	}
	finished, err := s.readSegment(seg)
	switch {
	case !finished:
	case i+1 < len(list.segments):
		s.at = bookmark{segment: list.segments[i+1].index}
	default: // The last segment may yet be extended, so a later run has to seek.
		s.next, s.at = max(s.next, list.end.Items), bookmark{}
	}
	return err
}

// readSegment reads a run from the scan's place in a segment, and reports whether that has no more for it.
func (s *scan) readSegment(seg *segment) (finished bool, err error) {
	if s.period != queue.AllTime {
		info, err := s.log.describe(seg)
		if err != nil || !info.period.Overlaps(s.period) {
			return err == nil, err
		}
	}
	r, err := openSegment(s.log.segmentPath(seg.index), seg.size)
	if err != nil {
		if isGone(err) { // It was settled and deleted meanwhile.
			return true, nil
		}
		return false, err
	}
	defer r.close()
	for size := int64(0); s.at.offset < seg.size; {
		if size >= s.want || s.next >= s.end {
			return false, nil
		}
		read, err := s.readBlock(r)
		if err != nil {
			return false, err
		}
		size += read
	}
	return true, nil
}

// readBlock moves past one block, and adds it to the run if it is wanted and sound. It returns the bytes that it added.
func (s *scan) readBlock(r *segmentReader) (int64, error) {
	l := s.log
	b, err := r.next(s.at.offset)
	if errors.Is(err, io.EOF) {
		r.keepAside(l.backend.files, l.logger(), s.at.offset, r.size)
		s.at.offset = r.size
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	if b.at.Items >= s.end {
		s.next = s.end
		return 0, nil
	}
	if b.start > s.at.offset {
		r.keepAside(l.backend.files, l.logger(), s.at.offset, b.start)
	}
	s.at.offset = b.stop()
	if b.end().Items <= s.next || b.amount.Items == 0 {
		return 0, nil
	}
	payload, err := r.payload(b)
	if err != nil {
		return 0, err
	}
	if payload == nil {
		r.keepAside(l.backend.files, l.logger(), b.start, b.stop())
		return 0, nil
	}
	if len(s.run) == 0 { // The caller may stop anywhere in the run, and come back for the rest.
		l.remember(bookmark{s.at.segment, b.at.Items, b.start})
	}
	s.run = append(s.run, queue.Stored{At: b.at, Block: &queue.Block{Amount: b.amount, Payload: payload}})
	s.next = b.end().Items
	return storedSize(b.length), nil
}

// seek finds a place at or before the block that holds the next item.
func (s *scan) seek(list segmentList) (err error) {
	after := sort.Search(len(list.segments), func(i int) bool {
		start, failure := list.start(i)
		if failure != nil {
			err = failure
		}
		return start.Items > s.next
	})
	if err != nil || after == 0 {
		return err
	}
	s.at = bookmark{segment: list.segments[after-1].index}
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	for _, b := range s.log.bookmarks {
		if b.segment == s.at.segment && b.item <= s.next && b.offset > s.at.offset {
			s.at = b
		}
	}
	return nil
}

// remember keeps a bookmark, so that the next scan need not walk the segment again.
func (l *log) remember(b bookmark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bookmarks == nil {
		l.bookmarks = make([]bookmark, 4)
	}
	// A reader that moves on replaces its own bookmark but one, and leaves those of other readers.
	drop := len(l.bookmarks) - 1
	if l.bookmarks[0].segment == b.segment && l.bookmarks[1].segment == b.segment && l.bookmarks[1].item <= b.item {
		drop = 1
	}
	copy(l.bookmarks[1:drop+1], l.bookmarks[:drop])
	l.bookmarks[0] = b
}
