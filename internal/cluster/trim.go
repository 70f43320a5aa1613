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

// step is how much is worth giving back at once.
func (l *log) step() uint64 {
	if limit := l.limit.Load(); limit > 0 {
		return min(trimStep, uint64(limit)/32)
	}
	return trimStep
}

// weight is about the storage that an amount takes up if it was appended item by item.
func weight(amount queue.Mark) uint64 { return amount.Bytes + amount.Items*recordOverhead }

func (l *log) trimIsUrgent(c *queue.Cursor) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return weight(c.Settled().Sub(l.trimmed)) >= l.step() || c.Covers(0, l.tail.end.Items) && l.limit.Load() > 0
}

func (l *log) trimLaterLocked() {
	if l.trimming {
		return
	}
	l.trimming = true
	after := trimAfter
	if l.limit.Load() > 0 { // Publishers may be waiting for the room.
		after /= 20
	}
	time.AfterFunc(after, func() {
		l.logs.trims <- struct{}{}
		defer func() { <-l.logs.trims }()
		l.mu.Lock()
		l.trimming = false
		l.mu.Unlock()
		if err := l.trim(); err != nil && sleep(l.logs.data.ctx, l.logs.data.beat) {
			l.warnUntrimmed(err)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.trimLaterLocked()
		}
	})
}

func (l *log) warnUntrimmed(err error) {
	if err != nil {
		l.logs.warn.Do(func() {
			l.logs.data.Logger.Warn("cannot give storage back to NATS yet", "log", l.name, "error", err)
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
	if err := l.flush(); errors.Is(err, queue.ErrLeaseLost) {
		return nil
	} else if err != nil && !errors.Is(err, errFull) {
		return err
	}
	freed := p.freed.Clone()
	err := l.trimFront(p.cursor, freed)
	for span := range p.cursor.Spans() {
		if err == nil && span.From.Items > 0 && weight(span.To.Sub(span.From)) >= l.step() && !l.looked.Covers(span.From.Items, span.To.Items) {
			err = l.trimInside(span, freed)
		}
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

// trimFront deletes the records before the first item that waits. The last
// message always stays, so one that is settled is first followed by an empty record.
func (l *log) trimFront(c, freed *queue.Cursor) error {
	floor := c.Skip(queue.Mark{}).Items
	if freed.Covers(0, floor) {
		return nil
	}
	var unended error
	if tail := l.currentTail(); tail.end.Items == floor && tail.at != tail.end {
		_, unended = l.enqueue(nil).Wait()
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
	if err := s.retry(func(ctx context.Context) error {
		return s.handle.Purge(ctx, jetstream.WithPurgeSubject(s.subject(l.name)), jetstream.WithPurgeSequence(max(p.seq, 1)))
	}); err != nil {
		return err
	}
	freed.Settle(queue.Span{To: queue.Mark{Items: p.item, Bytes: p.stored}})
	return unended
}

// trimInside deletes the records within a span that has a waiting item before it.
func (l *log) trimInside(span queue.Span, freed *queue.Cursor) error {
	s, from := l.logs.data, span.From.Items
	for known := range freed.Spans() { // An earlier trim has seen to the span's start.
		if known.From.Items >= span.From.Items && known.To.Items <= span.To.Items && l.looked.Covers(from, known.To.Items) {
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
		if r.seq == l.currentTail().seq {
			if _, err := l.enqueue(nil).Wait(); err != nil {
				return err
			}
		}
		for _, seq := range r.seqs {
			if err := s.deleteMessage(seq); err != nil {
				return err
			}
		}
		freed.Settle(queue.Span{From: queue.Mark{Items: r.at.Items, Bytes: r.storedAt}, To: queue.Mark{Items: r.end.Items, Bytes: r.storedEnd}})
	}
	l.looked.Settle(span)
	return nil
}

// trimLoose deletes the parts of records that found no room, but for the last, which the
// next write must follow. No cursor settles them, so a publisher's retries would fill the stream.
func (l *log) trimLoose(seqs []uint64) {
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
