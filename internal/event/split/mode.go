// Package split turns what is published into items. It checks JSON, _bulk
// actions and CSV records in one pass, and allocates nothing for an item.
//
// Throughout, a line ends at "\n", at "\r\n" or at a lone "\r".
package split

import (
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

// Mode says where one item of a body ends and the next begins.
type Mode uint8

// The modes.
const (
	// Values is a run of JSON values, each an item of kind JSON.
	Values Mode = iota
	// Elements is like Values, but a top-level array gives its elements.
	Elements
	// Actions is the _bulk grammar, whose items are of kind Action.
	Actions
	// Whole makes the body one Raw item, unless it is empty.
	Whole
	// Lines makes each line a Raw item that has a line end.
	Lines
	// CSV is like Lines, but a line break in a quoted field ends nothing.
	CSV
)

// ModeFor returns the mode for a queue and the value of ?split=, which may be empty.
func ModeFor(q *schema.Queue, splitParam string) (Mode, error) {
	var advice string
	switch {
	case q.TakesActions():
		if splitParam == "" {
			return Actions, nil
		}
		advice = "takes _bulk actions with their sources: " +
			"leave split out, or set format: elasticsearch to send plain documents"
	case q.Format == schema.Custom:
		switch splitParam {
		case "":
			return Whole, nil
		case "lines":
			return Lines, nil
		case "csv":
			return CSV, nil
		}
		advice = "has format: custom: use split=lines or split=csv, or leave split out to send one item"
	default:
		switch splitParam {
		case "":
			return Values, nil
		case "array":
			return Elements, nil
		}
		advice = "takes JSON: use split=array for an array's elements, or leave split out, " +
			"as JSON Lines needs none; lines and csv are for format: custom"
	}
	return 0, fault.New(fault.Invalid, "split=%.40q does not fit queue %q, which %s", splitParam, q.ID, advice)
}

func (m Mode) isJSON() bool { return m <= Actions }
