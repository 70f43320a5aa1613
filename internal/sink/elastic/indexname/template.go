// Package indexname makes the names of Elasticsearch indices from a queue's `index`, such as
// logs-{{service}}-%Y.%m.%d. Whatever an event holds, its text only ever becomes a part of one plain name.
package indexname

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// maxLength is the longest name that servers take, in bytes.
const maxLength = 255

// Template is a compiled `index`. It is safe for concurrent use.
type Template struct {
	parts              []part
	hasDate, hasFields bool
}

// part is fixed text, or one part of the date, or a field.
type part struct {
	text     string // fixed text, or a field's default
	date     byte   // Y, m, d or H
	path     field.Path
	optional bool // The field has a default.
}

// Parse compiles a template. Its error names the column, counted from the template's first character.
func Parse(text string) (*Template, error) {
	p := parser{text: text, dateMath: IsDateMath(text)}
	if text != "" && strings.ContainsAny(text[:1], "_-+") || text == "." || text == ".." {
		return nil, p.errorf("an index name cannot start with _, - or +, nor be . or ..; start it with a letter")
	}
	for p.at < len(text) {
		if err := p.next(); err != nil {
			return nil, err
		}
	}
	return &p.template, nil
}

// IsDateMath reports whether a name is one such as <logs-{now/d}>, which the server works out.
func IsDateMath(name string) bool { return len(name) > 2 && name[0] == '<' && name[len(name)-1] == '>' }

type parser struct {
	text     string
	at       int
	dateMath bool
	template Template
}

func (p *parser) errorf(format string, args ...any) error {
	return fmt.Errorf("column %d: %w", utf8.RuneCountInString(p.text[:p.at])+1, fmt.Errorf(format, args...))
}

// next consumes a field, a part of the date or one character.
func (p *parser) next() error {
	rest := p.text[p.at:]
	r, size := utf8.DecodeRuneInString(rest)
	switch {
	case strings.HasPrefix(rest, "{{"):
		return p.field(rest)
	case r == '%' && len(rest) > 1 && strings.ContainsAny(rest[1:2], "YmdH"):
		p.template.parts = append(p.template.parts, part{date: rest[1]})
		p.template.hasDate = true
		p.at += len("%Y")
		return nil
	case p.dateMath: // The server has rules of its own for it.
	case strings.HasPrefix(rest, "}}"):
		return p.errorf("these }} close nothing; write a field as {{service}}")
	case r == '%' || legal(r) != r:
		return p.errorf(`must be a lower-case index name without spaces or \ / * ? " < > | , # :; ` +
			"the date fields are %%Y %%m %%d %%H, and an event's field is written as {{service}}")
	}
	p.addText(rest[:size])
	p.at += size
	return nil
}

func (p *parser) addText(text string) {
	parts := p.template.parts
	if last := len(parts) - 1; last >= 0 && parts[last].date == 0 && parts[last].path.IsZero() {
		parts[last].text += text
		return
	}
	p.template.parts = append(parts, part{text: text})
}

func (p *parser) field(rest string) error {
	inside, _, closed := strings.Cut(rest[len("{{"):], "}}")
	switch {
	case !closed || strings.Contains(inside, "{{"):
		return p.errorf("this field is not closed; write it as {{service}} or {{service|default}}")
	case p.dateMath:
		return p.errorf("a name in < > cannot hold a field; write the date with %%Y %%m %%d %%H instead")
	case len(p.template.parts) == 0 || p.template.parts[0].date != 0:
		return p.errorf("the name must start with fixed text, as logs-{{service}} does, " +
			"or an event could choose any index")
	}
	name, fallback, optional := strings.Cut(inside, "|")
	path, err := field.Parse(strings.TrimSpace(name))
	if err != nil {
		return p.errorf("%w", err)
	}
	fallback = strings.TrimSpace(fallback)
	if strings.Map(legal, fallback) != fallback {
		return p.errorf(`the default after | must be lower-case, without spaces or \ / * ? " < > | , # :`)
	}
	p.template.parts = append(p.template.parts, part{text: fallback, path: path, optional: optional})
	p.template.hasFields = true
	p.at += len("{{}}") + len(inside)
	return nil
}

// legal returns the character that stands for r in an index name.
func legal(r rune) rune {
	if r == utf8.RuneError || unicode.IsControl(r) || unicode.IsSpace(r) || strings.ContainsRune(`\/*?"<>|,#:`, r) {
		return '_'
	}
	return unicode.ToLower(r)
}

var legalASCII = func() (table [utf8.RuneSelf]byte) {
	for c := range table {
		table[c] = byte(legal(rune(c)))
	}
	return table
}()

// HasDate reports whether the name depends on a time.
func (t *Template) HasDate() bool { return t.hasDate }

// HasFields reports whether the name depends on a document.
func (t *Template) HasFields() bool { return t.hasFields }

// Hour is a time in UTC, as exactly as a name can tell it.
type Hour struct {
	start  int64 // in Unix seconds
	digits []byte
}

// Set moves h to the hour of a Unix time, and reports whether that is another hour.
func (h *Hour) Set(seconds int64) bool {
	if h.digits != nil && seconds >= h.start && seconds < h.start+secondsPerHour {
		return false
	}
	start := time.Unix(seconds, 0).UTC().Truncate(time.Hour)
	h.start = start.Unix()
	h.digits = start.AppendFormat(h.digits[:0], "2006010215")
	return true
}

func (h *Hour) part(letter byte) []byte {
	switch letter {
	case 'Y':
		return h.digits[0:4]
	case 'm':
		return h.digits[4:6]
	case 'd':
		return h.digits[6:8]
	}
	return h.digits[8:10]
}

// Append appends the name for a document and an hour, which must be set if the template has a date. Without
// useDefaults, every field must be in the document.
func (t *Template) Append(dst, document []byte, hour *Hour, useDefaults bool) ([]byte, error) {
	start := len(dst)
	for i := range t.parts {
		p := &t.parts[i]
		switch {
		case p.date != 0:
			dst = append(dst, hour.part(p.date)...)
		case p.path.IsZero():
			dst = append(dst, p.text...)
		default:
			value := scalarText(p.path.Get(document))
			if len(value) == 0 && (!p.optional || !useDefaults) {
				return dst, &MissingFieldError{p.path.String()}
			}
			if len(value) == 0 {
				dst = append(dst, p.text...)
			}
			dst = appendLegal(dst, value[:min(len(value), utf8.UTFMax*(maxLength+1))])
		}
	}
	if t.hasFields && len(dst)-start > maxLength {
		return dst, errTooLong
	}
	return dst, nil
}

var errTooLong = errors.New("with this event's fields, `index` gives a name of more than 255 bytes")

// MissingFieldError says that a document lacks a field which the name needs.
type MissingFieldError struct{ Path string }

func (e *MissingFieldError) Error() string {
	return "the event has no text or number in the field [" + e.Path + "], which `index` needs; " +
		"give it a default, as in {{" + e.Path + "|other}}"
}

// scalarText returns nothing for an object or an array, whose text would make a new index for nearly every event.
func scalarText(value field.Value) []byte {
	if kind := value.Kind(); kind == field.Object || kind == field.Array {
		return nil
	}
	return value.Text()
}

func appendLegal(dst, text []byte) []byte {
	for i, c := range text {
		if c >= utf8.RuneSelf {
			return append(dst, bytes.Map(legal, text[i:])...)
		}
		dst = append(dst, legalASCII[c])
	}
	return dst
}

// CanMatch reports whether some index name could match a pattern in which * stands for any text.
func CanMatch(pattern string) bool {
	fixed := strings.ReplaceAll(pattern, "*", "")
	return strings.Map(legal, fixed) == fixed
}
