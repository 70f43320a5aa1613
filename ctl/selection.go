package ctl

import (
	"bytes"
	"errors"
	"net/url"
	"strconv"
)

// Term is one criterion of a selection. In Go the empty Term is unset. In a
// request an empty one is refused, because an unset shell variable or a blank
// form field must never widen what a command touches.
type Term string

// UnmarshalText refuses an empty term.
func (t *Term) UnmarshalText(text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("a selection's term is empty; give it a value, or leave it out")
	}
	*t = Term(text)
	return nil
}

// Filter is the part of a selection that queues and the inbox have in common.
// An item must meet every term that is set.
type Filter struct {
	// Where is a condition on the event's fields.
	Where Term `json:"where,omitempty"`
	// Match is text that occurs in the body, or in a dead letter's reason.
	Match Term `json:"match,omitempty"`
	// Since and Until bound the arrival time: Since is included, and Until is
	// not. Each is an RFC 3339 time, a date in UTC, or an age such as "2h".
	Since Term `json:"since,omitempty"`
	Until Term `json:"until,omitempty"`
	// Delivered selects among the retained items in place of the waiting ones.
	Delivered bool `json:"delivered,omitempty"`
}

// Narrows reports whether any term is set. Delivered is no term: it only says where to look.
func (f Filter) Narrows() bool {
	return f.Where != "" || f.Match != "" || f.Since != "" || f.Until != ""
}

// Query returns the filter as query parameters, which have the names of its JSON fields.
func (f Filter) Query() url.Values {
	query := url.Values{}
	setText(query, "where", f.Where)
	setText(query, "match", f.Match)
	setText(query, "since", f.Since)
	setText(query, "until", f.Until)
	if f.Delivered {
		query.Set("delivered", "true")
	}
	return query
}

// Selection picks items of a queue. For reading, the zero value picks all. A
// command that changes things needs IDs, a term or All, so that an empty list
// can never mean everything.
type Selection struct {
	IDs []string `json:"ids,omitempty"`
	All bool     `json:"all,omitempty"`
	Filter
	// Cause is the id of one group of dead letters.
	Cause Term `json:"cause,omitempty"`
	// Bound comes from an earlier Result or Summary. It leaves out whatever was
	// stored after that was counted, and measures ages from that moment.
	Bound Term `json:"bound,omitempty"`
	// DryRun makes a command count what it would take, and change nothing.
	DryRun bool `json:"dry_run,omitempty"`
}

// Narrows reports whether the selection has ids or a term.
func (s Selection) Narrows() bool { return len(s.IDs) > 0 || s.Cause != "" || s.Filter.Narrows() }

// Query returns the selection as the query parameters of a route that reads.
func (s Selection) Query() url.Values {
	query := s.Filter.Query()
	query["id"] = s.IDs
	setText(query, "cause", s.Cause)
	setText(query, "bound", s.Bound)
	return query
}

// Page is a part of a list. The zero value is the whole list.
type Page struct {
	// Limit is the most items, or 0 for all.
	Limit int
	// After is the Next of the StreamEnd that ended the page before.
	After string
	// Preview, if set, cuts each body to that many bytes.
	Preview int
}

func (p Page) addTo(query url.Values) url.Values {
	setNumber(query, "limit", p.Limit)
	setText(query, "after", p.After)
	setNumber(query, "preview", p.Preview)
	return query
}

func setText[T ~string](query url.Values, name string, value T) {
	if value != "" {
		query.Set(name, string(value))
	}
}

func setNumber(query url.Values, name string, value int) {
	if value != 0 {
		query.Set(name, strconv.Itoa(value))
	}
}
