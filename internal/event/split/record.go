package split

import "bytes"

// findRecord is find for Lines and CSV.
func (s *Scanner) findRecord(at *span) error {
	if !s.begun {
		if err := s.beginText(); err != nil {
			return err
		}
	}
	for s.pos < len(s.body) {
		end, err := s.recordEnd()
		if err != nil {
			return err
		}
		if s.partial && end == len(s.body) && s.body[end-1] != '\n' {
			return errMore
		}
		*at = span{start: s.pos, end: end}
		s.pos = end
		if isBlank := skipSpace(s.body[:end], at.start) == end; !isBlank {
			return nil
		}
	}
	return s.ended()
}

// beginText checks the encoding of the body, and moves past its BOM.
func (s *Scanner) beginText() error {
	if s.partial && len(s.body) < MarkSize && (bytes.IndexByte(s.body, '\n') < 0 || bytes.IndexByte(s.body, 0) >= 0) {
		return errMore // Too little to tell the encoding.
	}
	if cause := Misencoded(s.body); cause != "" {
		return &Error{1, cause}
	}
	s.pos = len(s.body) - len(bytes.TrimPrefix(s.body, []byte(bom)))
	s.begun = true
	return nil
}

// recordEnd returns the end of the line or the CSV record at pos, its line break included.
func (s *Scanner) recordEnd() (int, error) {
	end := s.lineEnd(s.pos)
	for i := s.pos; s.mode == CSV; {
		n := bytes.IndexByte(s.body[i:end], '"')
		if n < 0 {
			break
		}
		quote := i + n
		i = quote + 1
		if !startsField(s.body[s.pos:quote]) {
			continue
		}
		i = quotedEnd(s.body, i)
		if i < 0 {
			if s.partial {
				return 0, errMore
			}
			return 0, s.fail(quote, "a quoted field is never closed: "+
				`end it with ", and write a quote inside it as ""`)
		}
		if i >= end {
			end = s.lineEnd(i)
		}
	}
	return end, nil
}

// startsField reports whether a field starts after the given part of a record.
// Anywhere else a quote is plain text, as in 5" disk.
func startsField(before []byte) bool {
	before = bytes.TrimRight(before, " ")
	return len(before) == 0 || delimiter[before[len(before)-1]]
}

const delimiters = ",;\t|"

var delimiter = setOf(delimiters)

// quotedEnd returns the end of the quoted field whose text starts at b[i], or -1.
func quotedEnd(b []byte, i int) int {
	for {
		n := bytes.IndexByte(b[i:], '"')
		if n < 0 {
			return -1
		}
		i += n + 1
		if peek(b, i) != '"' {
			return i
		}
		i++
	}
}

// lineEnd returns the end of the line that holds body[i], its line break
// included. It remembers the next "\n", or a body with none would take quadratic time.
func (s *Scanner) lineEnd(i int) int {
	s.nextLF = max(s.nextLF, i)
	if n := bytes.IndexByte(s.body[s.nextLF:], '\n'); n >= 0 {
		s.nextLF += n
	} else {
		s.nextLF = len(s.body)
	}
	if n := bytes.IndexByte(s.body[i:s.nextLF], '\r'); n >= 0 && i+n+1 < s.nextLF {
		return i + n + 1
	}
	return min(s.nextLF+1, len(s.body))
}
