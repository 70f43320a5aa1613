package split

import (
	"bytes"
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
	_, cause := a.readVerb(line)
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
	return verbNamed(members.Name(nil))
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
		if len(a.Meta) == 0 {
			return
		}
		for members := field.Enter(a.Meta, 0); members.Next(); {
			if !yield(members.Name(nil), members.Value()) {
				return
			}
		}
	}
}

const noAction = `expected a _bulk action line such as {"index":{}}, whose verb is index, create, update or delete; ` +
	"to send documents without action lines, use a queue with format: elasticsearch and POST /queues/{id}"

// readVerb sets Verb and Meta from a line of valid JSON, or says why it is no action line.
//
// Other keys may follow the verb, as winston-elasticsearch sends them. If so, extra is the position of the comma
// before them, and otherwise 0.
func (a *Action) readVerb(line []byte) (extra int, cause string) {
	members := field.Enter(line, 0)
	if line[0] != '{' || !members.Next() {
		return 0, noAction
	}
	a.Verb = verbNamed(members.Name(nil))
	meta := members.Value()
	if a.Verb == "" || meta.Kind() != field.Object {
		return 0, noAction
	}
	if next := skipSpace(line, members.ValueEnd()); line[next] == ',' {
		extra = next
	}
	for members.Next() {
		if verbNamed(members.Name(nil)) != "" {
			return 0, "an action line holds one verb; " + noAction
		}
	}
	a.Meta = meta
	return extra, ""
}

// metaKeys are the keys that some version of Elasticsearch or OpenSearch takes.
// Any other makes the server refuse the whole request.
var metaKeys = []string{
	"_index", "_id", "_type", "routing", "pipeline", "version", "version_type", "if_seq_no", "if_primary_term",
	"retry_on_conflict", "require_alias", "require_data_stream", "list_executed_pipelines", "op_type", "opType",
	"dynamic_templates", "_source", "parent", "_parent", "_routing", "_version", "_version_type",
	"_retry_on_conflict",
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
		case !fitsMetaKey(metaKeys[k], value):
			cause = fmt.Sprintf("the action's %s must not be an object or an array", key)
		case metaKeys[k] == "_id":
			a.ID = field.Value(value).Text()
		case metaKeys[k] == "_index":
			a.Index = field.Value(value).Text()
		}
		if k >= 0 {
			seen |= 1 << k
		}
	}
	if cause != "" {
		return cause
	}
	return a.checkID()
}

func fitsMetaKey(key string, value []byte) bool {
	isScalar := value[0] != '{' && value[0] != '['
	return isScalar || key == "dynamic_templates" || key == "_source"
}

func (a *Action) checkID() (cause string) {
	switch {
	case len(a.ID) > maxID:
		return fmt.Sprintf("the _id has %d bytes, and the limit is %d", len(a.ID), maxID)
	case len(a.ID) == 0 && (a.Verb == Update || a.Verb == Delete):
		return fmt.Sprintf("%s needs an _id", a.Verb)
	}
	return ""
}
