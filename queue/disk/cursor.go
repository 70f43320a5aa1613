package disk

import "github.com/bulkhub/bulkhub/queue"

// syncAfter is how many bytes a log may settle before it asks for a sync, which bounds the duplicates of a power cut.
const syncAfter = 4 << 20

// Cursor implements queue.Log.
func (l *log) Cursor() (*queue.Cursor, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cursor.Clone(), nil
}

// SaveCursor implements queue.Log. The journal gets only what has changed. Storage is
// given back even if the cursor cannot be written, or a full disk could never drain.
func (h *handle) SaveCursor(c *queue.Cursor, sync bool) error {
	h.saveMu.Lock()
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		h.saveMu.Unlock()
		return errClosed
	}
	news := h.adoptLocked(c)
	h.mu.Unlock()
	err := h.save(news, sync)
	h.saveMu.Unlock()
	if sync {
		h.release()
	} else {
		h.releaseSoon()
	}
	return unavailable(err)
}

// adoptLocked takes a cursor over, and returns the change that tells the journal what is new in it, or nil.
func (l *log) adoptLocked(c *queue.Cursor) *change {
	added := new(queue.Cursor)
	for s := range c.Since(l.cursor) {
		added.Settle(s)
	}
	if added.Settled().Items == 0 && c.Mode == l.cursor.Mode {
		return nil
	}
	before := l.cursor.Settled()
	l.settleLocked(added)
	l.unsynced += l.cursor.Settled().Sub(before).Bytes
	if c.Mode != l.cursor.Mode {
		l.cursor.Mode = c.Mode
		l.modeVersion++
	}
	if l.cursor.Settled() == c.Settled() { // They are equal, and as clones they share their memory.
		l.cursor = c.Clone()
	}
	l.stored = true
	return l.changeLocked(added)
}

// settleLocked adds spans to the cursor, and forgets the entries that are then wholly settled.
func (l *log) settleLocked(added *queue.Cursor) {
	entries := len(l.entries)
	for s := range added.Spans() {
		l.cursor.Settle(s)
		if len(l.entries) == 0 {
			continue
		}
		// The span may complete the entries at its ends, together with what was settled before.
		from := s.From.Items
		if i := l.entryAfterLocked(from); i < len(l.entries) && l.cursor.Covers(l.entries[i].at.Items, from) {
			from = min(from, l.entries[i].at.Items)
		}
		l.dropEntriesLocked(from, l.cursor.Skip(s.From).Items)
	}
	if len(l.entries) < entries {
		l.backend.journal.stale.Store(true)
	}
}

// changeLocked returns a change that settles spans, and records the log's mode and end. It keeps the spans.
func (l *log) changeLocked(spans *queue.Cursor) *change {
	spans.Mode = l.cursor.Mode
	return &change{log: l, section: section{
		options: l.options, id: l.id, removed: l.removed, modeVersion: l.modeVersion, cursor: spans, end: l.end,
	}}
}

// snapshot returns a change that holds the whole cursor.
func (l *log) snapshot() *change {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changeLocked(l.cursor.Clone())
}

// save writes the news, which may be nil, to the journal. If the journal cannot take them, the
// cursor goes to its file, which needs no free space once it exists. The caller holds saveMu.
func (l *log) save(news *change, sync bool) error {
	j := l.backend.journal
	epoch := j.epoch.Load()
	if l.savedEpoch != epoch && l.isStored() { // A failure may have cost the journal earlier news.
		news = l.snapshot()
	}
	if news == nil && !sync {
		return nil
	}
	if j.note(news, sync) == nil && j.epoch.Load() == epoch {
		l.savedEpoch = epoch
		if l.unsynced >= syncAfter {
			l.unsynced = 0
			j.syncSoon()
		}
		return nil
	}
	l.savedEpoch = 0
	return l.volume.run(l.volume.writers, func() error {
		_, err := l.writeCursorFile()
		return err
	})
}

// syncCursor makes the cursor durable.
func (l *log) syncCursor() error {
	l.saveMu.Lock()
	defer l.saveMu.Unlock()
	return l.save(nil, true)
}
