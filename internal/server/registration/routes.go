// Package registration serves the routes that register, show and delete endpoints and subscriptions.
package registration

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/topology"
)

// maxRegistration has room for the longest script.
const maxRegistration = 512 << 10

// registry is what the routes of endpoints and those of subscriptions share.
type registry struct {
	*feature.Daemon
	kind topology.Kind
}

// Routes returns the routes, and registers their metrics.
func Routes(d *feature.Daemon) feature.Routes {
	e := endpoints{registry{d, topology.EndpointKind}}
	s := subscriptions{registry{d, topology.SubscriptionKind}}
	e.export(func(t *topology.Topology) int { return len(t.Endpoints()) })
	s.export(func(t *topology.Topology) int { return len(t.Subscriptions()) })
	return feature.Routes{
		{Pattern: "POST /endpoint", Handle: e.add},
		{Pattern: "GET /endpoint/{id}", Handle: e.show},
		{Pattern: "DELETE /endpoint/{id}", Handle: e.remove},
		{Pattern: "GET /endpoints", Handle: e.listIDs},
		{Pattern: "GET /api/endpoints", Handle: e.list},

		{Pattern: "POST /subscription", Access: server.Register, Handle: s.add},
		{Pattern: "PUT /subscription/{id}", Access: server.Register, Handle: s.put},
		{Pattern: "GET /subscription/{id}", Access: server.Register, Handle: s.show},
		{Pattern: "DELETE /subscription/{id}", Access: server.Register, Handle: s.remove},
		{Pattern: "GET /subscriptions", Access: server.Register, Handle: s.listIDs},
		{Pattern: "GET /api/subscriptions", Access: server.Register, Handle: s.list},
	}
}

// export adds the gauge of how many Records there are.
func (r registry) export(count func(*topology.Topology) int) {
	plural := string(r.kind) + "s"
	r.Metrics.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "bulkhub_" + plural, Help: "How many " + plural + " there are, configured or registered."},
		func() float64 { return float64(count(r.Topologies.Current())) }))
}

// read returns the Record in a request's body, with a new id.
func (r registry) read(w http.ResponseWriter, req *http.Request) (*topology.Record, error) {
	body, err := r.Bodies.ReadUpTo(w, req, maxRegistration)
	if err != nil {
		return nil, err
	}
	defer body.Release()
	registration, err := parse(body.Bytes)
	if err != nil {
		return nil, err
	}
	return &topology.Record{ID: uuid.NewString(), Registration: registration, Created: time.Now().UTC()}, nil
}

// store answers with the Record's id once it is in force. admit may refuse to replace the old Record, which may be nil.
func (r registry) store(w http.ResponseWriter, record *topology.Record, admit func(old *topology.Record) error) error {
	err := r.Topologies.Update(r.kind, record.ID, func(old *topology.Record) (*topology.Record, error) {
		return record, admit(old)
	})
	if err != nil {
		return err
	}
	r.log(w, "registered", record)
	return server.Reply(w, record.ID, nil)
}

func admitAll(*topology.Record) error { return nil }

// delete removes a Record that the caller may see.
func (r registry) delete(w http.ResponseWriter, record *topology.Record) error {
	if record.Configured {
		return r.errConfigured()
	}
	err := r.Topologies.Update(r.kind, record.ID, func(old *topology.Record) (*topology.Record, error) {
		if old != nil && old.Owner != record.Owner { // Somebody else has taken the id meanwhile.
			return nil, r.errUnknown()
		}
		return nil, nil
	})
	if err != nil {
		return err
	}
	r.log(w, "deleted", record)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// log leaves the id out, since an endpoint's is a secret.
func (r registry) log(w http.ResponseWriter, what string, record *topology.Record) {
	r.Logger.Info(what, "kind", r.kind, "type", strings.Join(record.Type, ","), "tags", record.Tags,
		"caller", server.CallerOf(w).Name)
}

// errUnknown does not repeat the id, which may be a secret with a slip in it.
func (r registry) errUnknown() error {
	return fault.New(fault.NotFound, "there is no %s with this id", r.kind)
}

func (r registry) errConfigured() error {
	return fault.New(fault.Conflict,
		"this %s is in the configuration file; change it there, and run `hubctl reload`", r.kind)
}

// shown returns the part of a Record that both kinds show.
func shown(r *topology.Record) ctl.Registered {
	return ctl.Registered{
		ID: r.ID, Description: r.Description, Type: r.Type, Tags: append([]string{}, r.Tags...),
		Shape: r.Shape, Configured: r.Configured,
	}
}

// sortOldestFirst puts the configured Records first, by id.
func sortOldestFirst[T any](list []T, record func(T) *topology.Record) []T {
	slices.SortFunc(list, func(x, y T) int {
		a, b := record(x), record(y)
		return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.ID, b.ID))
	})
	return list
}

// replyEach answers with an array, which is never null.
func replyEach[T, Shown any](w http.ResponseWriter, list []T, show func(T) Shown) error {
	all := make([]Shown, len(list))
	for i, one := range list {
		all[i] = show(one)
	}
	return server.Reply(w, all, nil)
}
