// Package endpoint serves /publish/{id}, which gives an endpoint's type and
// tags to whatever is published there.
package endpoint

import (
	"sync/atomic"

	"github.com/bulkhub/bulkhub/internal/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/web"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// errUnknown does not repeat the id, which may be a secret with a slip in it.
var errUnknown = fault.New(fault.NotFound, "there is no endpoint with this id")

type endpoint struct {
	topic  schema.Topic
	meta   *queue.Meta // shared by all its events; nil without tags
	secret bool
}

// Set is the daemon's endpoints. It is a feature.Feature.
type Set struct {
	daemon     *feature.Daemon
	configured atomic.Pointer[map[string]*endpoint]
}

// Open returns a Set, which is empty until its first Plan is committed.
func Open(d *feature.Daemon) (*Set, error) { return &Set{daemon: d}, nil }

func (s *Set) find(id string) *endpoint { return (*s.configured.Load())[id] }

// Plan implements feature.Feature.
func (s *Set) Plan(config *schema.Config) (feature.Plan, error) {
	configured := map[string]*endpoint{}
	for _, c := range config.Endpoints {
		e := &endpoint{topic: schema.Topic{Type: c.Type, Tags: c.Tags}, secret: isSecret(c.ID)}
		if len(c.Tags) > 0 {
			e.meta = &queue.Meta{Tags: c.Tags}
		}
		configured[c.ID] = e
	}
	return feature.Plan{
		Routes: []web.Route{
			{Pattern: "GET /publish/{id}", AccessFor: accessFor, Handle: s.publish},
			{Pattern: "POST /publish/{id}", AccessFor: accessFor, Handle: s.publish},
		},
		Commit: func() error { s.configured.Store(&configured); return nil },
	}, nil
}

// Close implements feature.Feature.
func (*Set) Close() error { return nil }
