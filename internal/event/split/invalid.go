package split

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// maxInvalid is the most invalid items in a body. Each is stored with its reason, which may be far longer than it is.
const maxInvalid = 100_000

// appendInvalid appends the item for a line that is not JSON.
func (s *Scanner) appendInvalid(dst []queue.Item, at *span) ([]queue.Item, error) {
	reason := at.invalid.Cause
	s.invalidItems++
	if s.invalidItems > maxInvalid {
		return dst, s.fail(at.start, fmt.Sprintf("more than %d lines are invalid, so none is kept; this one: %s",
			maxInvalid, reason))
	}
	if s.rejected == nil || s.rejected.Rejection.Reason != reason {
		s.rejected = &queue.Meta{Rejection: &queue.Rejection{Time: time.Now().UTC(), Reason: reason}}
	}
	return append(dst, queue.Item{Kind: queue.Raw, Data: s.body[at.start:at.end:at.end], Meta: s.rejected}), nil
}

// findValueOrInvalidLine is find for Values with KeepInvalid. A line counts whole: one that starts with a JSON value
// and goes on with text is invalid from its start.
func (s *Scanner) findValueOrInvalidLine(at *span) error {
	if err := s.skipGap(); err != nil {
		return err
	}
	start := s.pos
	if start < s.validUntil {
		return s.findValue(at)
	}
	if start >= s.flawAt {
		err := s.findValue(at)
		if errors.Is(err, errMore) || err != nil && !s.begun && Misencoded(s.body) != "" {
			return err
		}
		if err == nil && (at.spaces&lineBreak != 0 || spaceClass[peek(s.body, at.end)] == lineBreak) {
			return nil
		}
	}

	s.pos = start
	end := s.lineEnd(start)
	if s.partial && end == len(s.body) {
		return errMore
	}
	if err := s.checkLine(s.body[start:end]); err != nil {
		*at = span{start: start}
		s.pos = end
		return s.keepInvalid(at, start, err)
	}
	s.validUntil = end
	return s.findValue(at)
}

// checkLine returns the first mistake in one line, read on its own.
func (s *Scanner) checkLine(line []byte) error {
	alone := Scanner{mode: Values, body: line, begun: true, ObjectsOnly: s.ObjectsOnly, KeepInvalid: true}
	for {
		var at span
		err := alone.findValue(&at)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// keepInvalid makes the line from start to the Scanner's position the end of an invalid item, if the Scanner keeps
// those. Otherwise it returns the mistake.
func (s *Scanner) keepInvalid(at *span, start int, err error) error {
	mistake, ok := errors.AsType[*Error](err)
	if !ok || !s.KeepInvalid {
		return err
	}
	if s.partial && s.pos == len(s.body) {
		return errMore
	}
	at.end = start + len(bytes.TrimRight(s.body[start:s.pos], "\r\n"))
	at.invalid = mistake
	s.begun = true
	return nil
}
