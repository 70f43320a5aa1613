package indexing

import (
	"bytes"
	"errors"
	"time"

	"github.com/bulkhub/bulkhub/internal/event/field"
	"github.com/bulkhub/bulkhub/internal/event/shape"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexname"
	"github.com/bulkhub/bulkhub/queue"
)

// IDSource says where an action's _id comes from.
type IDSource uint8

// The sources of an _id.
const (
	// ServerID means that the action has none, and the server chooses one.
	ServerID IDSource = iota
	// EventID is the item's own id, which makes a retry harmless.
	EventID
	// FieldID is a copy of the queue's id_field.
	FieldID
	// PublisherID is the action's own _id, or a field named _id that was taken out of the document.
	PublisherID
)

// Action is an item as it is to be sent.
type Action struct {
	Verb split.Verb
	// Index is nil if the queue's URL names it.
	Index []byte
	// ID is set for FieldID and PublisherID.
	ID       []byte
	IDSource IDSource
	// Source is the document. A delete has none. Unlike the rest, it stays valid as long as the item does.
	Source []byte
	*Line
}

// Line is what a publisher's action line says. That of a plain document is empty.
type Line struct {
	// Text is the line itself, and Given is what it holds.
	Text  []byte
	Given split.Action
	// Pipeline and Routing are JSON values, or nil.
	Pipeline, Routing []byte
	// Conditional means that the action depends on a version or has options, so it may not simply replace a document.
	Conditional bool
	// ExternalVersion means that the publisher numbers the document's versions.
	ExternalVersion bool
}

func (l *Line) parse(text []byte) error {
	given, err := split.ParseAction(text)
	if err != nil {
		return err
	}
	*l = Line{Text: text, Given: given}
	for key, value := range given.Fields() {
		if string(value) == "null" {
			continue
		}
		switch string(key) {
		case "_index", "_id":
		case "pipeline":
			l.Pipeline = value
		case "routing", "_routing":
			l.Routing = value
		case "version_type", "_version_type":
			l.Conditional = true
			l.ExternalVersion = bytes.HasPrefix(value, []byte(`"external`))
		default:
			l.Conditional = true
		}
	}
	return nil
}

// Resolver applies Rules to one item after another, and saves the work that neighbours have in common. It is for
// one goroutine, and the items must not change while it is in use.
type Resolver struct {
	rules  *Rules
	action Action
	line   Line // the last action line
	noLine Line
	times  indexname.TimeReader
	hour   indexname.Hour
	name   []byte // the last name that the template gave
}

// NewResolver returns a Resolver for these rules.
func (r *Rules) NewResolver() *Resolver { return &Resolver{rules: r} }

var (
	errNoAction = errors.New(
		"the item has no _bulk action line, which this queue needs; documents alone need format: elasticsearch")
	errNoObject = errors.New("the item is not a JSON object, which format: elasticsearch needs")
	errNoFields = errors.New("the queue's `index` needs fields that this update or delete does not hold; " +
		"give the action an _index, and send it to /queues/{id}/_bulk")
)

// Resolve returns the action for an item, or why it can never be sent. Unless its kind is Action, the item must be
// one line of JSON. The result is valid until the next call.
func (r *Resolver) Resolve(it *queue.Item) (*Action, error) {
	a := &r.action
	if err := r.read(it); err != nil {
		return nil, err
	}
	if a.Index == nil && r.rules.template != nil {
		if err := r.setIndex(it.Time); err != nil {
			return nil, err
		}
	}
	if r.rules.allowed != nil {
		if err := r.rules.allow(a); err != nil {
			return nil, err
		}
	}
	if !r.rules.idField.IsZero() && a.Verb != split.Update && a.Verb != split.Delete {
		if err := r.applyIDField(); err != nil {
			return nil, err
		}
	}
	if a.IDSource == ServerID && r.rules.eventIDs {
		a.IDSource = EventID
	}
	return a, nil
}

// read sets the action to what the item itself says.
func (r *Resolver) read(it *queue.Item) error {
	a := &r.action
	a.Verb, a.Index, a.ID, a.IDSource = r.rules.documentVerb, nil, nil, ServerID
	if it.Kind == queue.Action {
		return r.readAction(it.Data)
	}
	switch {
	case !r.rules.documents:
		return errNoAction
	case len(it.Data) == 0 || it.Data[0] != '{':
		return errNoObject
	}
	a.Source, a.Line = it.Data, &r.noLine
	return nil
}

func (r *Resolver) readAction(data []byte) error {
	text, source := CutLine(data, r.line.Text)
	if r.line.Text == nil || !bytes.Equal(text, r.line.Text) {
		if err := r.line.parse(text); err != nil {
			return err
		}
	}
	a, given := &r.action, &r.line.Given
	a.Index, a.Source, a.Line = given.Index, source, &r.line
	if given.ID != nil {
		a.ID, a.IDSource = given.ID, PublisherID
	}
	if given.ID != nil || !r.rules.replacesVerb {
		a.Verb = given.Verb
	}
	return nil
}

// CutLine splits the data of an item of kind Action into its action line and its source. It is quickest if the line
// is the likely one.
func CutLine(data, likely []byte) (line, source []byte) {
	end := len(likely)
	if end >= len(data) || data[end] != '\n' { // An action has only the one line end.
		end = bytes.IndexByte(data, '\n')
	}
	if end < 0 {
		return data, nil
	}
	return data[:end], data[end+1:]
}

var updateDocuments = []field.Path{field.MustParse("doc"), field.MustParse("upsert")}

func (r *Resolver) setIndex(arrival int64) error {
	a, template := &r.action, r.rules.template
	// An update or a delete holds some of the document's fields at most. A default would send it to the wrong index.
	whole := a.Verb != split.Update && a.Verb != split.Delete
	document := a.Source
	if a.Verb == split.Update {
		document = updatedDocument(a.Source)
	}
	newHour := template.HasDate() && r.hour.Set(r.timeOf(document, arrival))
	if r.name == nil || newHour || template.HasFields() {
		var err error
		r.name, err = template.Append(r.name[:0], document, &r.hour, whole)
		if err != nil && !whole {
			return errNoFields
		}
		if err != nil {
			return err
		}
	}
	a.Index = r.name
	return nil
}

func updatedDocument(source []byte) []byte {
	for _, path := range updateDocuments {
		if value := path.Get(source); value.Kind() == field.Object {
			return value
		}
	}
	return nil
}

// timeOf returns a time in the document's hour, in Unix seconds.
func (r *Resolver) timeOf(document []byte, arrival int64) int64 {
	if !r.rules.timeField.IsZero() {
		if seconds, ok := r.times.Hour(r.rules.timeField.Get(document)); ok {
			return seconds
		}
	}
	return arrival / int64(time.Second)
}

var idKey = field.MustParse("_id")

func (r *Resolver) applyIDField() error {
	a := &r.action
	if a.IDSource == ServerID {
		id, err := r.rules.fieldID(a.Source)
		if err != nil {
			return err
		}
		switch {
		case id != nil && r.rules.takesOutID:
			a.ID, a.IDSource = id, PublisherID
		case id != nil:
			a.ID, a.IDSource = id, FieldID
		}
	}
	if r.rules.takesOutID {
		a.Source = shape.Without(a.Source, idKey)
	}
	return nil
}
