package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bulkhub/bulkhub/queue"
)

const (
	// Deleting makes NATS rewrite files, so it is put off for trimAfter, or until trimStep bytes can go.
	trimAfter = 2 * time.Second
	trimStep  = 1 << 20
)

// trimThreshold is how much is worth freeing at once.
func (l *log) trimThreshold() uint64 { return uint64(min(trimStep, l.capacity()/32)) }

// roomIsScarce reports whether publishers may be waiting for what a trim frees.
func (l *log) roomIsScarce() bool {
	return l.limit.Load() > 0 || l.logs.data.usage.free(forPublishers) < trimStep
}

// storageOf is about the storage that an amount takes up if it was appended item by item.
func storageOf(amount queue.Mark) uint64 { return amount.Bytes + amount.Items*recordOverhead }

func (l *log) trimIsUrgent(c *queue.Cursor) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	drained := c.Covers(0, l.tail.end.Items)
	return storageOf(c.Settled().Sub(l.trimmed)) >= l.trimThreshold() || drained && l.roomIsScarce()
}

func (l *log) trimLaterLocked() {
	if l.trimming {
		return
	}
	l.trimming = true
	after := trimAfter
	if l.roomIsScarce() {
		after /= 20
	}
	time.AfterFunc(after, func() {
		l.logs.trims <- struct{}{}
		defer func() { <-l.logs.trims }()
		l.mu.Lock()
		l.trimming = false
		l.mu.Unlock()
		if err := l.trim(); err != nil && sleep(l.logs.data.ctx, l.logs.data.heartbeatEvery) {
			l.warnUntrimmed(err)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.trimLaterLocked()
		}
	})
}

// trimAll frees now what this node has settled in any log.
func (ls *logs) trimAll() {
	for _, l := range ls.all() {
		l.mu.Lock()
		due := l.ownsLocked() && l.mine.cursor.Settled() != l.trimmed
		l.mu.Unlock()
		if due {
			l.warnUntrimmed(l.trim())
		}
	}
}

func (l *log) warnUntrimmed(err error) {
	if err != nil {
		l.logs.warn.Do(func() {
			l.logs.data.Logger.Warn("cannot free storage in NATS yet", "log", l.name, "error", err)
		})
	}
}

// trim deletes the records that are settled durably. Where NATS has no room for
// the cursor it deletes them all the same, or it could never drain.
func (l *log) trim() error {
	l.trimMu.Lock()
	defer l.trimMu.Unlock()
	l.mu.Lock()
	p, owns := l.mine, l.ownsLocked()
	l.mu.Unlock()
	if !owns {
		return nil
	}
	err := l.flush()
	if errors.Is(err, queue.ErrLeaseLost) {
		return nil
	}
	if err != nil && !errors.Is(err, errFull) {
		return err
	}
	freed := p.freed.Clone()
	err = l.deleteSettled(p.cursor, freed)
	if freed.Settled() != p.freed.Settled() {
		l.logs.data.measureIfLow()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.trimmed = p.cursor.Settled()
	}
	if l.ownsLocked() && freed.Settled() != l.mine.freed.Settled() {
		l.mine.freed = freed
		l.saveLaterLocked()
	}
	return err
}

// deleteSettled deletes what it can of the records that c settles, and adds them to freed.
func (l *log) deleteSettled(c, freed *queue.Cursor) error {
	if err := l.recoverOverlaps(); err != nil {
		return err
	}
	if err := l.trimFront(c, freed); err != nil {
		return err
	}
	threshold := l.trimThreshold()
	for span := range c.Spans() {
		tooSmall := storageOf(span.To.Sub(span.From)) < threshold
		if span.From.Items == 0 || tooSmall || l.trimScanned.Covers(span.From.Items, span.To.Items) {
			continue
		}
		if err := l.trimInside(span, freed); err != nil {
			return err
		}
	}
	return nil
}

// trimFront deletes the records before the first item that waits. The last
// message always stays, so one that is settled is first followed by an empty record.
func (l *log) trimFront(c, freed *queue.Cursor) error {
	floor := c.Skip(queue.Mark{}).Items
	if freed.Covers(0, floor) {
		return nil
	}
	var emptyErr error // Without the empty record, all but the last message can still go.
	if tail := l.currentTail(); tail.end.Items == floor && tail.at != tail.end {
		emptyErr = l.appendEmpty()
	}
	p, err := l.seek(floor)
	if err != nil || freed.Covers(0, p.item) {
		return err
	}
	tail := l.currentTail()
	if p.seq > tail.seq {
		p = tail.start()
	}
	s := l.logs.data
	// To NATS, a purge up to message 0 is one of everything.
	upTo := jetstream.WithPurgeSequence(max(p.seq, 1))
	err = s.retry(func(ctx context.Context) error {
		return s.handle.Purge(ctx, jetstream.WithPurgeSubject(s.subject(l.name)), upTo)
	})
	if err != nil {
		return err
	}
	freed.Settle(queue.Span{To: queue.Mark{Items: p.item, Bytes: p.stored}})
	return emptyErr
}

// trimInside deletes the records within a span that has a waiting item before it.
func (l *log) trimInside(span queue.Span, freed *queue.Cursor) error {
	from := span.From.Items
	for known := range freed.Spans() { // Skip the start of the span if an earlier trim has been through it.
		within := known.From.Items >= span.From.Items && known.To.Items <= span.To.Items
		if within && l.trimScanned.Covers(from, known.To.Items) {
			from = known.To.Items
		}
	}
	for r, err := range l.records(from, span.To.Items) {
		if err != nil {
			return err
		}
		if r.at.Items < from || r.end.Items > span.To.Items || freed.Covers(r.at.Items, r.end.Items) {
			continue
		}
		if err := l.deleteRecord(r); err != nil {
			return err
		}
		freed.Settle(queue.Span{
			From: queue.Mark{Items: r.at.Items, Bytes: r.storedAt},
			To:   queue.Mark{Items: r.end.Items, Bytes: r.storedEnd},
		})
	}
	l.trimScanned.Settle(span)
	return nil
}

func (l *log) deleteRecord(r record) error {
	if r.seq == l.currentTail().seq {
		if err := l.appendEmpty(); err != nil {
			return err
		}
	}
	for _, seq := range r.seqs {
		if err := l.logs.data.deleteMessage(seq); err != nil {
			return err
		}
	}
	return nil
}

// deleteIncomplete deletes the parts of records that found no room, but for the last, which the
// next write must follow. No cursor settles them, so a publisher's retries would fill the stream.
func (l *log) deleteIncomplete(seqs []uint64) {
	for ; len(seqs) > 1; seqs = seqs[1:] {
		if err := l.logs.data.deleteMessage(seqs[0]); err != nil {
			l.warnUntrimmed(err)
			return
		}
	}
}

// deleteMessage succeeds if the message is gone already.
func (s *stream) deleteMessage(seq uint64) error {
	return s.retry(func(ctx context.Context) error {
		err := s.handle.DeleteMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
			if m, failure := s.askLeader(query{Seq: seq}); failure == nil && m.seq == 0 {
				return nil
			}
		}
		return err
	})
}
