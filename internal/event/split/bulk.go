package split

import (
	"bytes"
	"errors"
)

// findAction is find for Actions.
func (s *Scanner) findAction(at *span) error {
	for {
		a, cause, err := s.findActionLine(at)
		if err != nil {
			return err
		}
		if a.Verb != Delete {
			err = s.findSource(at)
		}
		if errors.Is(err, errMore) {
			s.pos = at.start
			return err
		}
		if cause != "" {
			at.invalid = nil
			err = s.fail(at.start, cause)
		}
		s.begun = true
		s.actions++
		if err == nil || s.Failed == nil {
			return err
		}
		s.Failed(s.actions-1, *a, err)
	}
}

// actionLine is the last good action line, and what it says. Shippers mostly repeat one line, which is then read once.
type actionLine struct {
	text   []byte // with its "\n"; nil if there is no such line
	spaces uint8
	action Action
}

// findActionLine reads the next action line and moves past it. Cause says what is wrong with its metadata, which fails
// that action alone.
func (s *Scanner) findActionLine(at *span) (a *Action, cause string, err error) {
	if err := s.skipGap(); err != nil {
		return nil, "", err
	}
	start := s.pos
	last := &s.lastLine
	if last.text != nil && bytes.HasPrefix(s.body[start:], last.text) {
		s.pos += len(last.text) - 1
		*at = span{start: start, end: s.pos, spaces: last.spaces}
		return &last.action, "", nil
	}

	*last = actionLine{}
	end, spaces, err := s.value(start)
	if err != nil {
		return nil, "", err
	}
	extra, cause := last.action.readVerb(s.body[start:end])
	if cause != "" {
		return nil, "", s.fail(start, cause)
	}
	if err := s.endsLine(end); err != nil {
		return nil, "", err
	}
	s.pos = end
	if extra > 0 {
		closeAt(s.body[start:end], extra)
		end, spaces, _ = scan(s.body, start)
	}
	*at = span{start: start, end: end, spaces: spaces}
	cause = last.action.readMeta()
	if cause == "" && spaces&lineBreak == 0 && peek(s.body, end) == '\n' && !s.partial {
		last.text = s.body[start : end+1]
		last.spaces = spaces
	}
	return &last.action, cause, nil
}

// closeAt ends an action line at the comma after its verb, because Elasticsearch refuses the keys that OpenSearch
// ignores there. It keeps the line breaks, so that later lines keep their numbers.
func closeAt(line []byte, comma int) {
	line[comma] = '}'
	for i := comma + 1; i < len(line); i++ {
		if spaceClass[line[i]] != lineBreak {
			line[i] = ' '
		}
	}
}

// findSource extends an action's span to its source. It moves past the source, or past the first line of one that is
// not JSON.
func (s *Scanner) findSource(at *span) error {
	if err := s.skipGap(); err != nil {
		if s.partial {
			return err
		}
		return s.fail(at.start, "the action has no source: its document goes on the next line")
	}
	start := s.pos
	end, spaces, err := s.value(start)
	if err == nil {
		err = s.endsLine(end)
	}
	if err != nil {
		s.pos = s.lineEnd(start)
		return s.keepInvalid(at, start, err)
	}
	s.pos = end
	if s.body[start] != '{' {
		return s.fail(start, "an action's source must be a JSON object")
	}
	at.head = at.end
	at.source = start
	at.sourceSpaces = spaces
	at.end = end
	return nil
}

// endsLine checks that nothing but white space follows on the line.
func (s *Scanner) endsLine(i int) error {
	i = skipBlanks(s.body, i)
	switch {
	case i == len(s.body) && s.partial:
		return errMore
	case i == len(s.body) || spaceClass[s.body[i]] == lineBreak:
		return nil
	}
	return s.fail(i, "expected the end of the line but found "+found(s.body, i)+
		": each action and each source has a line to itself")
}

// skipBlanks returns the end of the spaces and tabs at b[i:].
func skipBlanks(b []byte, i int) int {
	for spaceClass[peek(b, i)] == blank {
		i++
	}
	return i
}
