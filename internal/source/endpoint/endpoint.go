// Package endpoint serves /publish, where events are given a type and tags: an
// endpoint's, or those in the query.
package endpoint

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	jsonsource "github.com/bulkhub/bulkhub/internal/source/json"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

type source struct{ *feature.Daemon }

// Routes returns the routes, and registers their metric.
func Routes(d *feature.Daemon) feature.Routes {
	d.Metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "bulkhub_unrouted_total", Help: "Events that matched no subscription, and so were not stored.",
	}, func() float64 { return float64(d.Writer.Unrouted()) }))
	s := source{d}
	return feature.Routes{
		{Pattern: "GET /publish/{id}", AccessFor: AccessFor, Handle: s.publishToEndpoint},
		{Pattern: "POST /publish/{id}", AccessFor: AccessFor, Handle: s.publishToEndpoint},
		{Pattern: "POST /publish", Access: server.PublishWithToken, Handle: s.publishByType},
	}
}

// AccessFor opens a route under /publish/{id} to anyone if the id is a secret.
// It looks at the id's form alone, so a refusal does not say whether it exists.
func AccessFor(r *http.Request) server.Access {
	if topology.IsSecretID(r.PathValue("id")) {
		return server.Public
	}
	return server.Publish
}

func (s source) publishToEndpoint(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	write := s.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	route, err := write.Endpoint(id)
	if err != nil {
		return err
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Cache-Control", "no-store") // A cache that answered a GET would lose its event.
	}
	if r.Method == http.MethodHead { // That comes from link checkers and monitors.
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if !topology.IsSecretID(id) {
		return publish(w, r, s.Bodies, write, route)
	}
	err = publish(w, r, s.PublicBodies, write, route)
	if fault.Is(err, fault.Internal) { // It may name the daemon's files, and the caller is a stranger.
		s.Logger.Error("cannot store what was published", "type", route.Topic().Type, "error", err)
		return fault.New(fault.Internal, "the events could not be stored; hubd's log says why")
	}
	return err
}

func (s source) publishByType(w http.ResponseWriter, r *http.Request) error {
	topic, err := topicOf(r)
	if err != nil {
		return err
	}
	write := s.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	route, err := write.Topic(topic)
	if err != nil {
		return err
	}
	return publish(w, r, s.Bodies, write, route)
}

// topicOf reads ?type=T&tags=a,b. It refuses any other parameter, since an
// event whose tags are misspelt would miss its subscribers without a word.
func topicOf(r *http.Request) (schema.Topic, error) {
	const example = "as in /publish?type=order.paid&tags=customer-7,eu"
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return schema.Topic{}, fault.New(fault.Invalid, "cannot read the query: %v", err)
	}
	for name := range query {
		if name != "type" && name != "tags" && name != "split" {
			return schema.Topic{}, fault.New(fault.Invalid, "unknown parameter %.60q; give type and tags, %s", name, example)
		}
	}
	if len(query["type"]) != 1 {
		return schema.Topic{}, fault.New(fault.Invalid, "give the events one type, %s", example)
	}
	topic := schema.Topic{Type: query.Get("type")}
	for _, list := range query["tags"] {
		if list != "" {
			topic.Tags = append(topic.Tags, strings.Split(list, ",")...)
		}
	}
	return topic, nil
}

func publish(
	w http.ResponseWriter,
	r *http.Request,
	budget *bodies.Budget,
	write *ingest.Write,
	route *ingest.Route,
) error {
	body, err := budget.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	if len(body.Bytes) == 0 && route.Endpoint == nil {
		return fault.New(fault.Invalid, "the request has no body; send the event as JSON")
	}
	if err := jsonsource.RefuseMisdirectedEvents(r, route, body.Bytes); err != nil {
		return err
	}
	events, mode, err := eventsOf(r, body.Bytes)
	if err != nil {
		return err
	}
	if err := route.Inherit(r.Header, len(events)); err != nil {
		return err
	}
	write.IDs = ingest.RequestIDs(r, events)
	if _, err := jsonsource.Add(write, route, mode, events); err != nil {
		return err
	}
	body.Copied()
	if err := write.Commit(); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
