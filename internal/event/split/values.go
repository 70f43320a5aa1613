package split

// arrayState is what was last read of a top-level array, in Elements.
type arrayState uint8

const (
	outside arrayState = iota
	afterBracket
	afterElement
	afterComma
)

// findValue is find for Values and Elements.
func (s *Scanner) findValue(at *span) error {
	if err := s.seekValue(); err != nil {
		return err
	}
	start := s.pos
	end, spaces, err := s.value(start)
	if err != nil {
		return err
	}
	if s.body[start] != '{' {
		if err := s.checkNonObject(start, end); err != nil {
			return err
		}
	}
	if s.array != outside {
		s.array = afterElement
	}
	at.start = start
	at.end = end
	at.spaces = spaces
	s.pos = end
	s.begun = true
	return nil
}

// checkNonObject checks that a valid value other than an object is an item.
func (s *Scanner) checkNonObject(start, end int) error {
	isArray := s.body[start] == '['
	switch {
	case !isArray && end == len(s.body) && s.partial:
		return errMore // 12 could be half of 1234.
	case !isArray && end < len(s.body) && s.array == outside && spaceClass[s.body[end]] == 0:
		// Otherwise 2027-01-02 would start with the number 2027.
		return s.fail(end, "not JSON: "+found(s.body, end)+" follows a value"+adviceForText)
	case !s.ObjectsOnly:
		return nil
	case isArray && s.mode == Values:
		return s.fail(start, "an array is not a document: add ?split=array to send each of its elements")
	}
	return s.fail(start, "a document must be a JSON object, as the queue has format: elasticsearch")
}

// seekValue moves to the next item, past the punctuation of top-level arrays in Elements.
func (s *Scanner) seekValue() error {
	for {
		if err := s.skipGap(); err != nil {
			if s.array != outside && !s.partial {
				return &Error{s.lineOfArray(), "the array that starts here is never closed: is the input cut short?"}
			}
			return err
		}
		switch c := s.body[s.pos]; {
		case s.array == outside:
			if c != '[' || s.mode != Elements {
				return nil
			}
			s.array = afterBracket
			s.arrayAt = s.pos
			s.arrayLine = 0
		case c == ']' && s.array == afterComma:
			return s.fail(s.pos, trailingComma)
		case c == ']':
			s.array = outside
		case s.array != afterElement:
			return nil
		case c == ',':
			s.array = afterComma
		default:
			return s.syntaxError(s.pos, s.pos, wantArrayComma)
		}
		s.pos++
	}
}

func (s *Scanner) lineOfArray() int {
	if s.arrayLine == 0 {
		s.arrayLine = s.lineAt(s.arrayAt)
	}
	return s.arrayLine
}
