package endpoint

import (
	"cmp"
	"net/http"

	"github.com/google/uuid"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// isSecret reports whether an id is a UUID, which admits whoever knows it.
func isSecret(id string) bool { return len(id) == 36 && uuid.Validate(id) == nil }

// accessFor looks at the id's form alone, so a refusal does not say whether it exists.
func accessFor(r *http.Request) server.Access {
	if isSecret(r.PathValue("id")) {
		return server.Public
	}
	return server.Publish
}

func (s *Set) publish(w http.ResponseWriter, r *http.Request) error {
	e, err := s.records.Find(r.PathValue("id"))
	if err != nil {
		return cmp.Or(queue.Current(s.daemon.Backend), err) // A sender does not retry a 404.
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Cache-Control", "no-store") // A cache that answered a GET would lose its event.
	}
	if r.Method != http.MethodHead { // That comes from link checkers and monitors.
		bodies := s.daemon.Bodies
		if isSecret(e.ID) {
			bodies = s.daemon.PublicBodies
		}
		if err := s.store(w, r, bodies, e.Topic()); err != nil {
			return err
		}
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Set) store(w http.ResponseWriter, r *http.Request, bodies *server.Bodies, topic schema.Topic) error {
	body, err := bodies.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	events, err := eventsOf(r, body.Bytes)
	if err != nil {
		return err
	}
	events.IDs = intake.IDsFor(r, events.Body)
	if events.Meta, err = s.daemon.Router.MetaFor(topic, r.Header, len(events.Body)); err != nil {
		return err
	}
	if err := queue.Current(s.daemon.Backend); err != nil {
		return err
	}
	_, err = s.daemon.Router.Publish(topic, events)
	if fault.Is(err, fault.Internal) && bodies == s.daemon.PublicBodies { // It may name the daemon's files.
		s.daemon.Logger.Error("cannot store what was published", "type", topic.Type, "error", err)
		return fault.New(fault.Internal, "the events could not be stored; hubd's log says why")
	}
	return err
}
