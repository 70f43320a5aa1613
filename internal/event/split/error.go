package split

import (
	"bytes"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Error is a mistake in a body. It has the code fault.Invalid.
type Error struct {
	// Line counts from 1, in the body as it was sent.
	Line int
	// Cause says what is wrong and what to do. It quotes no value from the body.
	Cause string
}

const linePrefix = "line %d: "

func (e *Error) Error() string { return fmt.Sprintf(linePrefix, e.Line) + e.Cause }

// Unwrap gives the error its code.
func (e *Error) Unwrap() error { return &fault.Error{Code: fault.Invalid, Message: e.Error()} }

func (s *Scanner) fail(i int, cause string) error { return &Error{s.lineAt(i), cause} }

const (
	trailingComma = "not JSON: a trailing comma; remove the comma before the closing bracket"
	adviceForText = "; for text or CSV, use a queue with format: custom"
)

var expectations = [tooDeep + 1]string{
	wantValue:       "a value",
	wantKey:         "a key in double quotes",
	wantColon:       "':' after the key",
	wantObjectComma: "',' or '}'",
	wantArrayComma:  "',' or ']'",
	badNumber:       "a number such as 12, -0.5 or 1e9, with no leading zero,",
	badLiteral:      "true, false, null or a string in double quotes",
}

// syntaxError explains the flaw at body[i], in the value that begins at start.
func (s *Scanner) syntaxError(start, i int, why flaw) error {
	b := s.body
	if s.partial && !utf8.FullRune(b[i:]) {
		return errMore
	}
	if cause := Misencoded(b); cause != "" && !s.begun {
		return &Error{1, cause}
	}
	if i == len(b) {
		return s.fail(start, "not JSON: the value that starts here never ends: "+
			"is a quote or a bracket missing, or the input cut short?")
	}

	cause := s.explainToken(i, why)
	if cause == "" {
		i, cause = s.explainPunctuation(start, i, why)
	}
	if first, line := s.lineAt(start), s.lineAt(i); line > first {
		cause += fmt.Sprintf(" (this is line %d of its value)", line-first+1)
	}
	return s.fail(i, cause)
}

// explainToken explains a flaw that lies within one token. It returns "" for any other.
func (s *Scanner) explainToken(i int, why flaw) string {
	c := s.body[i]
	switch {
	case why == tooDeep:
		return fmt.Sprintf("arrays and objects nest more than %d deep", maxDepth)
	case why == badEscape:
		return `not JSON: a bad escape in a string; write a backslash as \\, and four hex digits after \u`
	case why == badString && spaceClass[c] == lineBreak:
		return `not JSON: the line ends inside a string; close the string, or write the line break as \n`
	case why == badString:
		return fmt.Sprintf(`not JSON: a control character in a string; write it as \u%04x`, c)
	case c == '\'':
		return "not JSON: single quotes; keys and strings take double quotes"
	}
	if word := nonFiniteAt(s.body, i, why); word != "" {
		return "not JSON: " + word + " is not a number that JSON has; write null or a string" + s.adviceToKeep()
	}
	if r, size := utf8.DecodeRune(s.body[i:]); r == utf8.RuneError && size == 1 {
		return s.notUTF8(i)
	}
	return ""
}

// nonFiniteAt returns NaN or Infinity if the flaw at b[i] is such a word, as Python, Go or C write it.
func nonFiniteAt(b []byte, i int, why flaw) string {
	if why == badLiteral && b[i-1] == 'n' {
		i-- // nan starts as null does.
	}
	if b[i] == '+' {
		i++
	}
	letters := b[i:min(i+len("Infinity")+1, len(b))]
	word := letters[:len(letters)-len(bytes.TrimLeftFunc(letters, unicode.IsLetter))]
	switch string(bytes.ToLower(word)) {
	case "nan":
		return "NaN"
	case "inf", "infinity":
		return "Infinity"
	}
	return ""
}

// explainPunctuation explains a flaw between tokens, and returns the position to blame, which may be a line earlier.
func (s *Scanner) explainPunctuation(start, i int, why flaw) (int, string) {
	c := s.body[i]
	cause := "not JSON: expected " + expectations[why] + " but found " + found(s.body, i)
	if i == start {
		return i, s.explainStart(c, cause)
	}
	previous := start + len(bytes.TrimRight(s.body[start:i], " \t\r\n")) - 1 // the end of the token before
	switch {
	case (c == '}' || c == ']') && s.body[previous] == ',':
		return previous, trailingComma
	case why == wantObjectComma, why == wantArrayComma, why == wantKey && c == '{':
		return previous, cause
	}
	return i, cause
}

// explainStart explains a byte with which no value can start.
func (s *Scanner) explainStart(c byte, cause string) string {
	switch {
	case s.array != outside:
		return cause
	case c == ',':
		return "not JSON: a trailing comma after a value; " +
			"put each value on its own line with no comma, or send an array with ?split=array"
	case !s.begun:
		return cause + adviceForText
	}
	return cause
}

// adviceToKeep names the setting that helps when the publisher cannot be changed.
func (s *Scanner) adviceToKeep() string {
	if s.KeepInvalid || s.mode == Elements {
		return ""
	}
	return ", or set on_invalid: dead_letter on the queue to store the other lines"
}

func (s *Scanner) notUTF8(i int) string {
	return found(s.body, i) + " is not valid UTF-8, so the text is probably Latin-1 or Windows-1252: " +
		"convert it, as iconv -f WINDOWS-1252 -t UTF-8 does" + s.adviceToKeep()
}

// encodingError names the first byte from start on that is not UTF-8.
func (s *Scanner) encodingError(start int) error {
	for i := start; ; {
		r, size := utf8.DecodeRune(s.body[i:])
		if r == utf8.RuneError && size <= 1 {
			return s.fail(i, s.notUTF8(i))
		}
		i += size
	}
}

// found names the character at b[i].
func found(b []byte, i int) string {
	r, size := utf8.DecodeRune(b[i:])
	if r == utf8.RuneError && size <= 1 {
		return fmt.Sprintf("byte 0x%02x", peek(b, i))
	}
	return fmt.Sprintf("%q", r)
}
