package disk

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"sort"

	"github.com/bulkhub/bulkhub/queue"
)

// bookmark is where a scan ended, so that the next need not walk the segment again.
type bookmark struct {
	segment, item uint64
	offset        int64
}

// Scan implements queue.Log.
func (l *log) Scan(from uint64) iter.Seq2[queue.Stored, error] {
	return func(yield func(queue.Stored, error) bool) {
		s := scan{log: l, from: from, end: l.End().Items, yield: yield}
		if err := s.run(); err != nil {
			yield(queue.Stored{}, err)
		}
	}
}

type scan struct {
	log       *log
	from, end uint64
	yield     func(queue.Stored, error) bool
	at        bookmark
}

func (s *scan) run() (err error) {
	if s.from >= s.end {
		return nil
	}
	if s.at, err = s.log.seek(s.from); err != nil {
		return err
	}
	defer func() { s.log.remember(s.at) }()
	for index := s.at.segment; ; index++ {
		seg, ok := s.log.segmentFrom(index)
		if !ok {
			return nil
		}
		var offset int64
		if index = seg.index; index == s.at.segment {
			offset = s.at.offset
		}
		if more, err := s.segment(seg, offset); !more {
			return err
		}
	}
}

// segment yields one segment's blocks, and reports whether the scan goes on.
func (s *scan) segment(seg segment, offset int64) (bool, error) {
	r, err := openReader(s.log.path(seg.index), seg.size)
	if err != nil {
		if errors.Is(err, fs.ErrNotExist) { // It was given back meanwhile.
			return true, nil
		}
		return false, err
	}
	defer r.close()
	for offset < seg.size {
		f, err := r.next(offset)
		if errors.Is(err, io.EOF) {
			s.log.keepAside(r, offset, seg.size)
			break
		}
		if err != nil || f.at.Items >= s.end {
			return false, err
		}
		if f.start > offset {
			s.log.keepAside(r, offset, f.start)
		}
		if offset = f.stop(); f.end().Items <= s.from {
			continue
		}
		payload, err := r.payload(f)
		if err != nil {
			return false, err
		}
		if payload == nil {
			s.log.keepAside(r, f.start, f.stop())
			continue
		}
		s.at, s.from = bookmark{seg.index, f.at.Items, f.start}, f.end().Items
		if !s.yield(queue.Stored{At: f.at, Block: &queue.Block{Amount: f.amount, Payload: payload}}, nil) {
			return false, nil
		}
	}
	return true, nil
}

// seek returns a place at or before the block that holds an item.
func (l *log) seek(item uint64) (bookmark, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var failure error
	after := sort.Search(len(l.segments), func(i int) bool {
		first, err := l.firstLocked(i)
		if err != nil {
			failure = err
		}
		return first.Items > item
	})
	if failure != nil || after == 0 {
		return bookmark{}, failure
	}
	seg := l.segments[after-1]
	best := bookmark{segment: seg.index}
	for _, b := range l.bookmarks {
		// The name of a segment that was given back can recur, but not its items.
		if b.segment == seg.index && seg.known && seg.first.Items <= b.item && b.item <= item && b.offset > best.offset {
			best = b
		}
	}
	return best, nil
}

func (l *log) remember(b bookmark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	copy(l.bookmarks[1:], l.bookmarks[:])
	l.bookmarks[0] = b
}

// segmentFrom returns the first segment whose index is at least index.
func (l *log) segmentFrom(index uint64) (segment, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.searchLocked(index)
	if i == len(l.segments) {
		return segment{}, false
	}
	return l.segments[i], true
}

func (l *log) searchLocked(index uint64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].index >= index })
}

// firstLocked returns where the i-th segment starts. It is read on first use,
// so that opening a long backlog reads only its tail. A segment with no sound
// block starts where the next one does.
func (l *log) firstLocked(i int) (queue.Mark, error) {
	for ; i < len(l.segments); i++ {
		seg := &l.segments[i]
		if !seg.known && seg.size > 0 {
			r, err := openReader(l.path(seg.index), seg.size)
			if err == nil {
				var f frame
				f, err = r.next(0)
				r.close()
				seg.first, seg.known = f.at, err == nil
			}
			if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) {
				return queue.Mark{}, err
			}
		}
		if seg.known {
			return seg.first, nil
		}
	}
	return l.end, nil
}
