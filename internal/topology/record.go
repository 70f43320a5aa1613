package topology

import (
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/schema"
)

// Kind tells endpoints from subscriptions. It starts their keys in the store.
type Kind string

// The kinds.
const (
	EndpointKind     Kind = "endpoint"
	SubscriptionKind Kind = "subscription"
)

// Record is an endpoint or a subscription, as the file or a caller describes
// it. It never changes. Its JSON is the stored format.
type Record struct {
	ID string `json:"-"`
	// Configured is set for one in the configuration file, which hides a stored one with the same id.
	Configured bool `json:"-"`
	ctl.Registration
	Created time.Time `json:"created"`
	// Owner names the token that registered a subscription, unless that was the
	// admin's. A subscription with an Owner reaches public addresses only.
	Owner string `json:"owner,omitempty"`
}

// Filter returns what a subscription asks for.
func (r *Record) Filter() schema.Filter { return schema.Filter{Types: r.Type, Tags: r.Tags} }

// Endpoint gives its Topic to what is published at its id.
type Endpoint struct {
	*Record
	Topic schema.Topic
	// Input is the endpoint's shaping, which applies before that of each queue.
	Input Input
}

// NewEndpoint compiles an endpoint, or says what is wrong with it.
func NewEndpoint(r *Record) (*Endpoint, error) {
	topic := schema.Topic{Type: r.Type.First(), Tags: r.Tags}
	input, err := NewInput(&schema.Queue{Format: schema.NDJSON, Shape: r.Shape})
	if err != nil {
		return nil, err
	}
	return &Endpoint{Record: r, Topic: topic, Input: input}, nil
}

// IsSecretID reports whether an endpoint's id is a UUID, which admits whoever knows it.
func IsSecretID(id string) bool { return len(id) == 36 && uuid.Validate(id) == nil }

// Subscription hands matching events to a handler, through the Target with the same id.
type Subscription struct {
	*Record
	// Problem says why a registered subscription does not run on this node, or is nil.
	Problem error
}

func endpointRecord(e *schema.Endpoint) *Record {
	return &Record{ID: e.ID, Configured: true, Registration: ctl.Registration{
		Type: schema.Strings{e.Type}, Tags: e.Tags, Description: e.Description, Shape: e.Shape,
	}}
}

// SubscriptionRecord returns the Record of a subscription in the configuration file.
func SubscriptionRecord(s *schema.Subscription) *Record {
	return &Record{ID: s.ID, Configured: true, Registration: ctl.Registration{
		Type: s.Types, Tags: s.Tags, Description: s.Description, Shape: s.Shape,
		Retain: schema.Duration(s.Retain), Handler: &s.Handler,
	}}
}

// Check finds the types and tags in a configuration that cannot be used.
func Check(config *schema.Config) (problems schema.Problems) {
	report := func(err error, list string, index int, key ...string) {
		if err != nil {
			problems = append(problems, config.Problem(append([]string{list, strconv.Itoa(index)}, key...), err))
		}
	}
	for i, e := range config.Endpoints {
		report(CheckTopic(schema.Topic{Type: e.Type, Tags: e.Tags}), "endpoints", i)
	}
	for i, s := range config.Subscriptions {
		report(CheckFilter(s.Filter), "subscriptions", i)
	}
	for i, q := range config.Queues {
		if q.Subscribe != nil {
			report(CheckFilter(*q.Subscribe), "queues", i, "subscribe")
		}
	}
	return problems
}
