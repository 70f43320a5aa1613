package split

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/field"
)

// Verb is what a _bulk action does.
type Verb string

// The verbs.
const (
	Index  Verb = "index"
	Create Verb = "create"
	Update Verb = "update"
	Delete Verb = "delete"
)

// maxID is the longest _id that servers take, in bytes.
const maxID = 512

// Action is a _bulk action. Its slices point into the item, unless they had to be decoded.
type Action struct {
	Verb Verb
	// Meta is the metadata object as it was sent, braces included.
	Meta []byte
	// ID and Index are _id and _index, decoded; a number is its text. They
	// are nil when absent or null.
	ID, Index []byte
	// Source is the source line, without a line end. A delete has none.
	Source []byte
}

// ParseAction reads an item of kind Action. It checks the action line, but not
// the source. It allocates only for a name, an _id or an _index with escapes.
func ParseAction(item []byte) (Action, error) {
	line, source, _ := bytes.Cut(item, []byte("\n"))
	if end, _, flaw := scan(line, 0); flaw != none || end < len(line) {
		return Action{}, fault.New(fault.Invalid, "the action line is not JSON")
	}
	a := Action{Source: source}
	cause := a.readVerb(line)
	if cause == "" {
		cause = a.readMeta()
	}
	if cause != "" {
		return a, fault.New(fault.Invalid, "%s", cause)
	}
	return a, nil
}

// VerbOf returns the verb of an item of kind Action, at less cost than ParseAction.
func VerbOf(item []byte) Verb {
	members := field.Enter(item, 0)
	if !members.Next() {
		return ""
	}
	var buffer field.NameBuffer
	return verbNamed(members.Name(&buffer))
}

func verbNamed(name []byte) Verb {
	for _, verb := range [...]Verb{Index, Create, Update, Delete} {
		if string(name) == string(verb) {
			return verb
		}
	}
	return ""
}

// Fields yields each key of the metadata, decoded, and its value as JSON.
func (a *Action) Fields() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for key, value, rest := member(a.Meta); key != nil && yield(key, value); {
			key, value, rest = member(rest)
		}
	}
}

// member reads one member of a valid JSON object. B starts at the brace or the
// comma before it. After the last member, key is nil.
func member(b []byte) (key, value, rest []byte) {
	i, _ := skipSpace(b, 1, 0)
	if peek(b, i) != '"' {
		return nil, nil, nil
	}
	end, _, _ := scan(b, i)
	key = decode(b[i:end])
	i, _ = skipSpace(b, end, 0)
	i, _ = skipSpace(b, i+1, 0)
	end, _, _ = scan(b, i)
	next, _ := skipSpace(b, end, 0)
	return key, b[i:end:end], b[next:]
}

// decode returns the text of a valid JSON string, and any other value as it is.
func decode(value []byte) []byte {
	if value[0] != '"' {
		return value
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1 : len(value)-1]
	}
	var text string
	_ = json.Unmarshal(value, &text) // It is valid.
	return []byte(text)
}

const noAction = `expected a _bulk action line such as {"index":{}}, whose verb is index, create, update or delete; ` +
	"to send documents without action lines, use a queue with format: elasticsearch and POST /queues/{id}"

// readVerb sets Verb and Meta from a line of valid JSON, or says why it is no action line.
func (a *Action) readVerb(line []byte) (cause string) {
	if line[0] != '{' {
		return noAction
	}
	verb, meta, rest := member(line)
	for _, v := range [...]Verb{Index, Create, Update, Delete} {
		if string(verb) == string(v) {
			a.Verb = v
		}
	}
	if a.Verb == "" || meta[0] != '{' {
		return noAction
	}
	if rest[0] != '}' {
		return "an action line holds one verb and nothing else; " + noAction
	}
	a.Meta = meta
	return ""
}

// metaKeys are the keys that some version of Elasticsearch or OpenSearch takes.
// Any other makes the server refuse the whole request.
var metaKeys = []string{
	"_index", "_id", "_type", "routing", "pipeline", "version", "version_type", "if_seq_no", "if_primary_term",
	"retry_on_conflict", "require_alias", "require_data_stream", "list_executed_pipelines", "op_type", "opType",
	"dynamic_templates", "_source", "parent", "_parent", "_routing", "_version", "_version_type", "_retry_on_conflict",
}

// readMeta sets ID and Index from Meta, and says what a server would refuse in it.
func (a *Action) readMeta() (cause string) {
	var seen uint64
	for key, value := range a.Fields() {
		k := slices.IndexFunc(metaKeys, func(name string) bool { return name == string(key) })
		switch {
		case string(value) == "null":
		case k < 0:
			cause = fmt.Sprintf("the action has the unknown key %.40q: a document's fields go on the next line", key)
		case seen&(1<<k) != 0:
			cause = fmt.Sprintf("the action has %s twice", key)
		case (value[0] == '{' || value[0] == '[') && metaKeys[k] != "dynamic_templates" && metaKeys[k] != "_source":
			cause = fmt.Sprintf("the action's %s must not be an object or an array", key)
		case metaKeys[k] == "_id":
			a.ID = decode(value)
		case metaKeys[k] == "_index":
			a.Index = decode(value)
		}
		if k >= 0 {
			seen |= 1 << k
		}
	}
	switch {
	case cause != "":
		return cause
	case len(a.ID) > maxID:
		return fmt.Sprintf("the _id has %d bytes, and the limit is %d", len(a.ID), maxID)
	case len(a.ID) == 0 && (a.Verb == Update || a.Verb == Delete):
		return fmt.Sprintf("%s needs an _id", a.Verb)
	}
	return ""
}

// findAction is find for Actions.
func (s *Scanner) findAction(at *span) error {
	for {
		if err := s.skipGap(); err != nil {
			return err
		}
		end, spaces, err := s.value(s.pos)
		if err != nil {
			return err
		}
		*at = span{start: s.pos, end: end, spaces: spaces}
		var a Action
		if cause := a.readVerb(s.body[at.start:end]); cause != "" {
			return s.fail(at.start, cause)
		}
		if err := s.endsLine(end); err != nil {
			return err
		}
		cause := a.readMeta()
		if s.pos = end; a.Verb != Delete {
			err = s.findSource(at)
		}
		if errors.Is(err, errMore) {
			s.pos = at.start
			return err
		}
		if cause != "" {
			err = s.fail(at.start, cause)
		}
		s.begun = true
		s.actions++
		if err == nil || s.Failed == nil {
			return err
		}
		s.Failed(s.actions-1, a, err)
	}
}

// findSource extends an action's span to its source. It moves past the source,
// or past the first line of one that is not JSON.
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
		return err
	}
	s.pos = end
	if s.body[start] != '{' {
		return s.fail(start, "an action's source must be a JSON object")
	}
	at.head, at.source, at.end, at.sourceSpaces = at.end, start, end, spaces
	return nil
}

// endsLine checks that nothing but white space follows on the line.
func (s *Scanner) endsLine(i int) error {
	for spaceClass[peek(s.body, i)] == blank {
		i++
	}
	switch {
	case i == len(s.body) && s.partial:
		return errMore
	case i == len(s.body) || spaceClass[s.body[i]] == lineBreak:
		return nil
	}
	return s.fail(i, "expected the end of the line but found "+found(s.body, i)+": each action and each source has a line to itself")
}
