package topology

import (
	"encoding/json"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/shape"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Input says what a queue takes in. It is compiled once from the queue's settings.
type Input struct {
	id string
	// Format is how the queue reads what is published.
	Format schema.Format
	// Bulk is set if the destination is a _bulk API.
	Bulk bool
	// ActionsOnly is set if publishers write the _bulk action lines themselves.
	ActionsOnly bool
	// NamesIndex is set if a document that names no index has one to go to.
	NamesIndex bool
	// KeepsInvalid is set if a line that is not JSON becomes a dead letter.
	KeepsInvalid bool
	// Shaper applies where, remove and set. It is nil if there are none.
	Shaper *shape.Shaper
	// ShapeKey is equal for queues that shape events alike, and empty if Shaper is nil.
	ShapeKey string
	// Indexing is nil unless Bulk is set.
	Indexing *indexing.Rules
	// Settings are the keys that a bulk queue was compiled from. They must not be changed.
	// Other queues have none, since there may be many thousands of them.
	Settings *schema.Queue
}

// NewInput compiles the part of a queue's settings that applies on the way in.
func NewInput(q *schema.Queue) (Input, error) {
	shaper, err := shape.New(q.Shape)
	if err != nil {
		return Input{}, fault.New(fault.Invalid, "%v", err)
	}
	rules, err := indexing.Compile(q)
	if err != nil {
		return Input{}, err
	}
	var shapeKey []byte
	if shaper != nil {
		shapeKey, err = json.Marshal(q.Shape)
	}
	in := Input{
		id:           q.ID,
		Format:       q.Format,
		Bulk:         q.Bulk(),
		ActionsOnly:  q.TakesActions(),
		NamesIndex:   q.NamesIndex(),
		KeepsInvalid: q.OnInvalid == schema.DeadLetter && len(q.Remove) == 0,
		Shaper:       shaper,
		ShapeKey:     string(shapeKey),
		Indexing:     rules,
	}
	if in.Bulk {
		in.Settings = new(*q)
	}
	return in, err
}

// SplitMode returns how a body is split for the queue, given the value of ?split=.
func (in *Input) SplitMode(param string) (split.Mode, error) {
	if in.Bulk {
		return split.ModeFor(in.Settings, param)
	}
	return split.ModeFor(&schema.Queue{ID: in.id, Format: in.Format}, param)
}

// Check returns why the queue could never deliver an item, or nil. It looks
// only at the item's kind, and at whether its data is a JSON object.
func (in *Input) Check(it *queue.Item) error {
	if problem := in.problemWith(it); problem != "" {
		return fault.New(fault.Invalid, "the queue %s %s", in.id, problem)
	}
	return nil
}

func (in *Input) problemWith(it *queue.Item) string {
	switch {
	case in.ActionsOnly && it.Kind != queue.Action:
		return "takes _bulk action lines, each followed by its document; for plain documents use format: elasticsearch"
	case it.Kind == queue.Raw && in.Shaper != nil:
		return "has where, remove or set, so it takes JSON only"
	case in.Format == schema.Custom:
		return ""
	case it.Kind == queue.Action && !in.Bulk:
		return "is not a bulk queue, so it takes no _bulk actions"
	case it.Kind == queue.Raw:
		return "takes JSON only; for other bytes use format: custom"
	case it.Kind == queue.Action || in.Format != schema.Elasticsearch:
		return ""
	case it.Data[0] != '{':
		return "has format: elasticsearch, which takes JSON objects only"
	case !in.NamesIndex:
		return "names no index for plain documents; set `index`, or put one in its url"
	}
	return ""
}
