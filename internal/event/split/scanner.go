package split

import (
	"bytes"
	"errors"
	"io"

	"github.com/segmentio/asm/utf8"

	"github.com/bulkhub/bulkhub/queue"
)

const bom = "\uFEFF"

// errMore says that a partial body ends before its next item does.
var errMore = errors.New("split: more input is needed")

// Scanner reads the items of one body. Set its options before the first Next.
//
// Items point into the body, which the Scanner may rewrite to put JSON on one
// line. A second Scanner finds the same items in the rewritten body.
type Scanner struct {
	// ObjectsOnly refuses items other than objects, in Values and Elements.
	ObjectsOnly bool
	// Failed, in Actions, is told of each action with bad metadata or a bad
	// source, which is then left out instead of failing the body. N is its
	// place among all the body's actions, from 0; a holds what could be read.
	Failed func(n int, a Action, err error)
	// KeepInvalid, in Values and Actions, makes an item of each line that is not JSON instead of failing the body. In
	// Actions that is a source, with its action line. Such an item is Raw, and its Meta has a Rejection with the reason.
	KeepInvalid bool

	mode      Mode
	body      []byte
	pos       int
	err       error // final
	begun     bool  // past the start of the input
	partial   bool  // more may be appended to body
	validUTF8 bool  // all of body is, so that items need no check of their own

	array     arrayState
	arrayLine int // where the open array starts, or 0 while that is still arrayAt
	arrayAt   int
	actions   int // read so far
	lastLine  actionLine
	nextLF    int // there is no "\n" in body[pos:nextLF]

	// With KeepInvalid, the line that ends at validUntil has been checked. A value that spanned lines has failed at
	// flawAt, so the lines before that are read one by one, which keeps the time linear.
	validUntil, flawAt int
	rejected           *queue.Meta // of the last invalid item, to share with the next
	invalidItems       int

	counted, breaks int // there are this many line breaks before body[counted]
}

// span is where an item lies in the body, as it was sent.
type span struct {
	start, end int
	spaces     uint8 // the classes of white space in its JSON
	// An action line ends at head, and its source starts at source. With no
	// source, both are zero.
	head, source int
	sourceSpaces uint8
	invalid      *Error // why the item is not JSON, with KeepInvalid
}

// NewScanner returns a Scanner at the start of body.
func NewScanner(mode Mode, body []byte) Scanner {
	return Scanner{mode: mode, body: body, validUTF8: mode.isJSON() && utf8.Valid(body)}
}

// Next appends up to limit items to dst, without ids and times. At the end of the body it adds nothing.
// An error is an *Error, comes with the items before it, and is final.
func (s *Scanner) Next(dst []queue.Item, limit int) ([]queue.Item, error) {
	var at span
	for ; limit > 0 && s.err == nil; limit-- {
		s.err = s.find(&at)
		if s.err != nil {
			break
		}
		if at.invalid != nil {
			dst, s.err = s.appendInvalid(dst, &at)
			at.invalid = nil
			continue
		}
		dst = append(dst, queue.Item{})
		item := &dst[len(dst)-1]
		item.Kind, item.Data = s.cut(&at)
	}
	if s.err == nil || errors.Is(s.err, io.EOF) {
		return dst, nil
	}
	return dst, s.err
}

// find locates and checks the next item, and moves past it. Past the last, it
// returns io.EOF; or errMore, after which it can be called again with more body.
func (s *Scanner) find(at *span) error {
	switch s.mode {
	case Values:
		if s.KeepInvalid {
			return s.findValueOrInvalidLine(at)
		}
		return s.findValue(at)
	case Elements:
		return s.findValue(at)
	case Actions:
		return s.findAction(at)
	case Lines, CSV:
		return s.findRecord(at)
	default:
		if s.partial || s.pos == len(s.body) {
			return s.ended()
		}
		*at = span{start: s.pos, end: len(s.body)}
		s.pos = at.end
		return nil
	}
}

func (s *Scanner) ended() error {
	if s.partial {
		return errMore
	}
	return io.EOF
}

// cut returns the item that find found.
func (s *Scanner) cut(at *span) (queue.Kind, []byte) {
	data := s.body[at.start:at.end:at.end]
	switch s.mode {
	case Values, Elements:
		if at.spaces&lineBreak != 0 {
			data = s.rewrite(at)
		}
		return queue.JSON, data
	case Actions:
		spansLines := (at.spaces|at.sourceSpaces)&lineBreak != 0
		if spansLines || at.source > 0 && string(s.body[at.head:at.source]) != "\n" {
			data = s.rewrite(at)
		}
		return queue.Action, data
	case Lines, CSV:
		if spaceClass[data[len(data)-1]] != lineBreak {
			data = append(data, '\n') // A copy, as data has no spare capacity.
		}
	}
	return queue.Raw, data
}

// rewrite puts each JSON value of an item on one line, in place. The room that
// this frees takes the line breaks, so that later lines keep their numbers.
func (s *Scanner) rewrite(at *span) []byte {
	room := s.body[at.start:at.end]
	breaks := countBreaks(s.body, at.start, at.end)
	var n int
	if at.source == 0 {
		n = compact(room, room)
	} else {
		n = oneLine(room, s.body[at.start:at.head], at.spaces)
		room[n] = '\n'
		n += 1 + oneLine(room[n+1:], s.body[at.source:at.end], at.sourceSpaces)
		breaks--
	}
	fill(room[n:len(room)-breaks], ' ')
	fill(room[len(room)-breaks:], '\n')
	return room[:n:n]
}

func oneLine(dst, value []byte, spaces uint8) int {
	if spaces&lineBreak != 0 {
		return compact(dst, value)
	}
	return copy(dst, value)
}

func fill(b []byte, c byte) {
	for i := range b {
		b[i] = c
	}
}

// skipGap moves past white space, and past a BOM at the start of a line or
// right after a value, where joined files have one. It fails if nothing is left.
func (s *Scanner) skipGap() error {
	for {
		s.pos = skipSpace(s.body, s.pos)
		rest := s.body[s.pos:]
		switch {
		case len(rest) > 0 && (rest[0] != bom[0] || s.array != outside):
			return nil
		case bytes.HasPrefix(rest, []byte(bom)):
			s.pos += len(bom)
		case len(rest) == 0 || s.partial && len(rest) < len(bom):
			return s.ended()
		default:
			return nil
		}
	}
}

// value checks the JSON value at start, and returns its end and the classes of white space in it.
func (s *Scanner) value(start int) (int, uint8, error) {
	end, spaces, flaw := scan(s.body, start)
	if flaw != none {
		if !s.partial || end < len(s.body) {
			s.flawAt = end
		}
		return 0, 0, s.syntaxError(start, end, flaw)
	}
	if !s.validUTF8 && !utf8.Valid(s.body[start:end]) {
		s.flawAt = end
		return 0, 0, s.encodingError(start)
	}
	return end, spaces, nil
}

// lineAt returns the number of the line that holds body[i]. It counts from
// where it last stopped, so that many calls cost no more than one.
func (s *Scanner) lineAt(i int) int {
	if i >= s.counted {
		s.breaks += countBreaks(s.body, s.counted, i)
	} else {
		s.breaks -= countBreaks(s.body, i, s.counted)
	}
	s.counted = i
	return s.breaks + 1
}

// countBreaks counts the line breaks that start in b[from:to].
func countBreaks(b []byte, from, to int) int {
	n := bytes.Count(b[from:to], []byte("\n"))
	if before := b[max(from-1, 0):to]; bytes.IndexByte(before, '\r') >= 0 {
		n += bytes.Count(b[from:to], []byte("\r")) - bytes.Count(before, []byte("\r\n"))
	}
	return n
}
