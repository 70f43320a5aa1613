package topology

import (
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Input says what a queue takes in. It is compiled once from the queue's settings.
type Input struct {
	// Format is how the queue reads what is published.
	Format schema.Format
	// Bulk is set if the destination is a _bulk API.
	Bulk bool
	// ActionsOnly is set if publishers write the _bulk action lines themselves.
	ActionsOnly bool
	// NamesIndex is set if a document that names no index has one to go to.
	NamesIndex bool
	// Settings are the keys that the queue was compiled from. They must not be changed.
	Settings *schema.Queue
}

// NewInput compiles the part of a queue's settings that applies on the way in.
func NewInput(q *schema.Queue) (Input, error) {
	return Input{
		Format: q.Format, Bulk: q.Bulk(), ActionsOnly: q.TakesActions(), NamesIndex: q.NamesIndex(), Settings: q,
	}, nil
}

// Check returns why the queue could never deliver an item, or nil. It looks
// only at the item's kind, and at whether its data is a JSON object.
func (in *Input) Check(it *queue.Item) error {
	var problem string
	switch {
	case in.ActionsOnly && it.Kind != queue.Action:
		problem = "takes _bulk action lines, each followed by its document; for plain documents use format: elasticsearch"
	case in.Format == schema.Custom:
	case it.Kind == queue.Action && !in.Bulk:
		problem = "is not a bulk queue, so it takes no _bulk actions"
	case it.Kind == queue.Raw:
		problem = "takes JSON only; for other bytes use format: custom"
	case it.Kind == queue.Action || in.Format != schema.Elasticsearch:
	case it.Data[0] != '{':
		problem = "has format: elasticsearch, which takes JSON objects only"
	case !in.NamesIndex:
		problem = "names no index for plain documents; set `index`, or put one in its url"
	}
	if problem == "" {
		return nil
	}
	return fault.New(fault.Invalid, "the queue %s %s", in.Settings.ID, problem)
}
