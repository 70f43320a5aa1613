package disk

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/durable"
	"github.com/bulkhub/bulkhub/queue"
)

// tidyLocked starts giving back what a new cursor settles. The tail segment is
// the writer's, which removes it when it comes to rest on a drained log.
func (l *log) tidyLocked(c *queue.Cursor) {
	if len(l.segments) > 0 && c.Covers(0, l.end.Items) {
		l.startWriterLocked()
	}
	if len(l.segments) < 2 || c.End().Items == 0 || l.segments[1].known && c.End().Items < l.segments[1].first.Items {
		return
	}
	l.untidy = true
	if !l.tidying {
		l.tidying = true
		l.workers.Go(l.tidy)
	}
}

func (l *log) tidy() {
	for {
		l.mu.Lock()
		again := l.untidy
		l.tidying, l.untidy = again, false
		l.mu.Unlock()
		if !again {
			return
		}
		l.warnUntidy(l.giveBack(false))
	}
}

func (l *log) warnUntidy(err error) {
	if err != nil {
		l.logger().Warn("cannot give disk space back", "error", err)
	}
}

// giveBack unlinks the segments that are wholly settled, wherever they lie.
// Unlike wal's truncation, that needs no free space and rewrites nothing.
func (l *log) giveBack(tailToo bool) error {
	l.giveMu.Lock()
	defer l.giveMu.Unlock()
	if tailToo {
		_ = l.noteEnd() // The cursor is then dirty, and its next sync reports the error.
	}
	settled, err := l.settledSegments(tailToo)
	if err != nil || len(settled) == 0 {
		return err
	}
	// An older cursor would take the missing segments for damage.
	if err := l.syncCursor(); err != nil && !diskFull(err) {
		return err
	}
	var unlisted []segment
	l.mu.Lock()
	l.segments = slices.DeleteFunc(l.segments, func(seg segment) bool {
		_, found := slices.BinarySearch(settled, seg.index)
		if found {
			unlisted = append(unlisted, seg)
			l.size.Add(-seg.size)
		}
		return found
	})
	l.mu.Unlock()
	for _, seg := range unlisted {
		if e := os.Remove(l.path(seg.index)); !errors.Is(e, fs.ErrNotExist) {
			err = errors.Join(err, e)
		}
	}
	if tailToo {
		err = errors.Join(err, durable.Sync(l.dir))
	}
	return err
}

func (l *log) settledSegments(tailToo bool) (indexes []uint64, err error) {
	c, _ := l.Cursor() // It never fails.
	for index := uint64(0); ; index++ {
		span, seg, last, err := l.spanFrom(index)
		if err != nil || seg == 0 || last && !tailToo || span.From.Items > c.End().Items {
			return indexes, err
		}
		if index = seg; c.Covers(span.From.Items, span.To.Items) {
			indexes = append(indexes, seg)
		}
	}
}

// spanFrom describes the first segment whose index is at least from. Its index is 0 if there is none.
func (l *log) spanFrom(from uint64) (span queue.Span, index uint64, last bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.searchLocked(from)
	if i == len(l.segments) {
		return span, 0, false, nil
	}
	if span.From, err = l.firstLocked(i); err == nil {
		span.To, err = l.firstLocked(i + 1)
	}
	return span, l.segments[i].index, i == len(l.segments)-1, err
}
