package split

import "bytes"

// findRecord is find for Lines and CSV.
func (s *Scanner) findRecord(at *span) error {
	if !s.begun {
		if s.partial && len(s.body) < 4 && (bytes.IndexByte(s.body, '\n') < 0 || bytes.IndexByte(s.body, 0) >= 0) {
			return errMore // Too little to tell the encoding.
		}
		if cause := Misencoded(s.body); cause != "" {
			return &Error{1, cause}
		}
		s.pos = len(s.body) - len(bytes.TrimPrefix(s.body, []byte(bom)))
		s.begun = true
	}
	for s.pos < len(s.body) {
		end, err := s.recordEnd()
		if err != nil {
			return err
		}
		if s.partial && end == len(s.body) && s.body[end-1] != '\n' {
			return errMore
		}
		at.start, at.end, s.pos = s.pos, end, end
		if i, _ := skipSpace(s.body[:end], at.start, 0); i < end {
			return nil
		}
	}
	return s.ended()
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
		if i = quote + 1; !startsField(s.body[s.pos:quote]) {
			continue
		}
		if i = quotedEnd(s.body, i); i < 0 {
			if s.partial {
				return 0, errMore
			}
			return 0, s.fail(quote, `a quoted field is never closed: end it with ", and write a quote inside it as ""`)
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

var delimiter = setOf(",;\t|")

// quotedEnd returns the end of the quoted field whose text starts at b[i], or -1.
func quotedEnd(b []byte, i int) int {
	for {
		n := bytes.IndexByte(b[i:], '"')
		if n < 0 {
			return -1
		}
		if i += n + 1; peek(b, i) != '"' {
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
