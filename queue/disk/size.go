package disk

import "github.com/bulkhub/bulkhub/queue"

// Size implements queue.Log. A block in the journal counts for what it would take up in a segment.
func (l *log) Size() int64 {
	size := l.size.Load()
	if l.limitedAt.Load() > 0 {
		size = l.sizeAfterNewLimit()
	}
	if owed := l.owed.Load(); owed > 0 { // Each segment has a summary, and all but the last are at least half full.
		size += (2*owed/l.segmentSize() + 1) * storedSize(summarySize)
	}
	return size
}

// Limit implements queue.Log.
func (l *log) Limit(bytes int64) {
	if l.limit.Swap(bytes) != bytes && bytes > 0 {
		l.limitedAt.Store(l.End().Items)
	}
}

// sizeAfterNewLimit leaves out the settled share of a first segment or block that was stored under a higher limit.
// That is deleted only whole, so drop_oldest would otherwise have to drop all of it, however little it needs.
func (l *log) sizeAfterNewLimit() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	next, limitedAt := l.cursor.Skip(queue.Mark{}), l.limitedAt.Load()
	if next.Items >= limitedAt {
		l.limitedAt.CompareAndSwap(limitedAt, 0)
	}
	span, size := l.firstStoredLocked()
	if size <= 2*l.segmentSize() || next.Items <= span.From.Items || next.Items >= span.To.Items {
		return l.size.Load()
	}
	weight := func(m queue.Mark) float64 { return float64(m.Items + m.Bytes) }
	settledShare := weight(next.Sub(span.From)) / weight(span.To.Sub(span.From))
	return l.size.Load() - int64(settledShare*float64(size))
}

// firstStoredLocked returns the span and the size of the first segment that counts, or else of the first entry.
// The size is 0 if there is none, or if a file would have to be read to tell.
func (l *log) firstStoredLocked() (queue.Span, int64) {
	for i, seg := range l.segments {
		if seg.uncounted {
			continue
		}
		info, to := seg.info.Load(), l.copied
		if i+1 < len(l.segments) {
			next := l.segments[i+1].info.Load()
			if next == nil || !next.hasBlock {
				return queue.Span{}, 0
			}
			to = next.From
		}
		if info == nil || !info.hasBlock {
			return queue.Span{}, 0
		}
		return queue.Span{From: info.From, To: to}, seg.size
	}
	if len(l.entries) == 0 {
		return queue.Span{}, 0
	}
	first := l.entries[0]
	return queue.Span{From: first.at, To: first.end()}, first.storedSize()
}
