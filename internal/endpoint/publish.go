package endpoint

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/bulkhub/bulkhub/internal/fault"
	"github.com/bulkhub/bulkhub/internal/intake"
	"github.com/bulkhub/bulkhub/internal/split"
	"github.com/bulkhub/bulkhub/internal/web"
)

// isSecret reports whether an id is a UUID, which admits whoever knows it.
func isSecret(id string) bool { return len(id) == 36 && uuid.Validate(id) == nil }

// accessFor looks at the id's form alone, so a refusal does not say whether it exists.
func accessFor(r *http.Request) web.Access {
	if isSecret(r.PathValue("id")) {
		return web.Public
	}
	return web.Publish
}

func (s *Set) publish(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	e := s.find(id)
	if e == nil {
		return errUnknown
	}
	if r.Method == http.MethodHead { // Link checkers and monitors send it.
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	bodies := s.daemon.Bodies
	if e.secret {
		bodies = s.daemon.PublicBodies
	}
	body, err := bodies.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	events, err := eventsOf(r, body.Bytes)
	if err != nil {
		return err
	}
	events.IDs, events.Meta = intake.IDsFor(r, events.Body), e.meta
	if _, err := s.daemon.Router.Publish(e.topic, events); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// eventsOf returns the JSON in a request's body, or the object that its query and form make.
func eventsOf(r *http.Request, body []byte) (events intake.Events, err error) {
	if len(body) == 0 || isForm(r, body) {
		events.Body, err = split.Form(r.URL.RawQuery + "&" + strings.TrimRight(string(body), "\r\n"))
		return events, err
	}
	events.Body = body
	switch param := intake.SplitParam(r); param {
	case "":
	case "array":
		events.Mode = split.Elements
	default:
		err = fault.New(fault.Invalid, "split=%.40q does not fit an endpoint, which takes JSON: use split=array for an array's elements, or leave split out", param)
	}
	return events, err
}

// isForm does not take curl's word for it: curl -d labels JSON as a form too.
func isForm(r *http.Request, body []byte) bool {
	const formType = "application/x-www-form-urlencoded"
	label := r.Header.Get("Content-Type")
	if len(label) < len(formType) || !strings.EqualFold(label[:len(formType)], formType) {
		return false
	}
	body = bytes.TrimLeft(body, "\ufeff \t\r\n")
	return len(body) == 0 || body[0] != '{' && body[0] != '['
}
