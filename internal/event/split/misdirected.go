package split

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/internal/event/field"
)

// actionsAsProof is how many actions at the start of a body show that it is meant for a _bulk route.
const actionsAsProof = 3

// IsActionLine reports whether a JSON value holds a verb with valid metadata, and nothing else.
func IsActionLine(value []byte) bool {
	action, err := ParseAction(value)
	if err != nil {
		return false
	}
	for key := range action.Fields() {
		if !slices.Contains(metaKeys, string(key)) { // ParseAction lets any key be null.
			return false
		}
	}
	members := field.Enter(value, 0)
	members.Next()
	return !members.Next()
}

// StartsWithActions reports whether a run of JSON values starts as a _bulk body does: with action lines, each
// followed by its source unless it is a delete. One document that merely looks like an action line is not enough.
// It does not change the body, and for most bodies reads the first name only.
func StartsWithActions(body []byte) bool {
	body = bytes.TrimLeft(bytes.TrimPrefix(body, []byte(bom)), " \t\r\n")
	if len(body) == 0 || body[0] != '{' || VerbOf(body) == "" {
		return false
	}
	values := jsontext.NewDecoder(bytes.NewBuffer(body),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for whole := range actionsAsProof {
		line, err := values.ReadValue()
		if err != nil || !IsActionLine(line) {
			return errors.Is(err, io.EOF)
		}
		if VerbOf(line) == Delete {
			continue
		}
		source, err := values.ReadValue()
		if err != nil || IsActionLine(source) {
			return errors.Is(err, io.EOF) && whole > 0
		}
	}
	return true
}
