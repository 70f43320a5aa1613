package elasticsink

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/split"
)

// replyItem is what a _bulk reply says of one action.
type replyItem struct {
	Verb     split.Verb
	ID       field.Value // valid until the next item is read
	Index    field.Value // likewise
	Status   int
	Error    *cause
	Diverted bool
	Noop     bool // Nothing was written, as when a pipeline drops the document.
}

var errNoStatus = errors.New("an item has no status; " + filterAdvice)

// decodeItem reads an object that is known to be valid JSON. Most items have no error, and need no reflection.
func decodeItem(text []byte) (it replyItem, err error) {
	var name field.NameBuffer
	verbs := field.Enter(text, 0)
	if !verbs.Next() || text[verbs.ValueStart] != '{' {
		return it, errNoStatus
	}
	it.Verb = split.Verb(verbs.Name(&name))
	members := field.Enter(text, verbs.ValueStart)
	for err == nil && members.Next() {
		switch string(members.Name(&name)) {
		case "_id":
			it.ID = members.Value()
		case "_index":
			it.Index = members.Value()
		case "result":
			it.Noop = string(members.Value()) == `"noop"`
		case "status":
			it.Status, _ = strconv.Atoi(string(members.Value())) // 0 is refused below.
		case "failure_store":
			it.Diverted = string(members.Value()) == `"used"`
		case "error":
			it.Error, err = decodeCause(members.Value())
		}
	}
	if err != nil {
		return it, errNotBulk
	}
	verbs.SetValueEnd(members.Start + len("}"))
	if verbs.Next() || it.Status < 100 || it.Status > 999 {
		return it, errNoStatus
	}
	return it, nil
}

func decodeCause(text []byte) (found *cause, err error) {
	err = json.Unmarshal(text, &found, lenient)
	return found, err
}

// id returns the item's _id, which is empty if the server had not yet chosen one, and whether the reply shows it.
func (it *replyItem) id() (id string, shown bool) {
	const longest = 1 << 10 // No _id that was sent is as long.
	text := it.ID.Text()
	if string(text) == "auto-generated" { // This stands for none in a document that a pipeline dropped.
		text = nil
	}
	return string(text[:min(len(text), longest)]), len(it.ID) > 0
}

func (it *replyItem) reason() string {
	if text := it.Error.String(); text != "" {
		return text
	}
	return fmt.Sprintf("status %d, with no reason given", it.Status)
}

// cause is an item's error.
type cause struct {
	Type     string `json:"type"`
	Reason   string `json:"reason"`
	Index    string `json:"index"`
	CausedBy *cause `json:"caused_by"`
}

// UnmarshalJSONFrom reads an error, which is an object or, from old servers, a string.
func (c *cause) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	const deepest = 12
	type object cause // It has the fields without this method.
	switch kind := decoder.PeekKind(); {
	case kind == '"':
		return json.UnmarshalDecode(decoder, &c.Reason)
	case kind == '{' && decoder.StackDepth() < deepest:
		return json.UnmarshalDecode(decoder, (*object)(c))
	}
	return decoder.SkipValue()
}

// String includes the nested causes, which often hold the useful part.
func (c *cause) String() string {
	if c == nil {
		return ""
	}
	return joinCause(c.Type, joinCause(c.Reason, c.CausedBy.String()))
}

func joinCause(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + ": " + inner
}
