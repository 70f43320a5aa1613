package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	// maxRegistration has room for the longest script.
	maxRegistration = 512 << 10
	maxDescription  = 4 << 10
)

// Routes returns the routes that register, show, list and delete.
func (r *Registry) Routes() []server.Route {
	path := "/" + r.kind.Noun
	return []server.Route{
		{Pattern: "POST " + path, Access: server.Register, Handle: r.add},
		{Pattern: "GET " + path + "s", Access: server.Register, Handle: r.ids},
		{Pattern: "GET " + path + "/{id}", Access: server.Register, Handle: r.show},
		{Pattern: "DELETE " + path + "/{id}", Access: server.Register, Handle: r.remove},
	}
}

func (r *Registry) ids(w http.ResponseWriter, _ *http.Request) error {
	return server.Reply(w, List(r, func(record *Record) string { return record.ID }), nil)
}

func (r *Registry) show(w http.ResponseWriter, req *http.Request) error {
	record, err := r.Find(req.PathValue("id"))
	if err != nil {
		return err
	}
	return server.Reply(w, r.kind.Show(record), nil)
}

func (r *Registry) add(w http.ResponseWriter, req *http.Request) error {
	body, err := r.daemon.Bodies.ReadUpTo(w, req, maxRegistration)
	if err != nil {
		return err
	}
	defer body.Release()
	record := &Record{ID: uuid.NewString(), Created: time.Now().UTC()}
	if record.Registration, err = parse(body.Bytes); err != nil {
		return err
	}
	if err := r.kind.Check(record); err != nil {
		return err
	}
	var value bytes.Buffer
	out := json.NewEncoder(&value)
	out.SetEscapeHTML(false) // Or a script could grow to six times its size.
	if err := out.Encode(record); err != nil {
		return err
	}
	if err = queue.Put(r.daemon.Backend, r.key(record.ID), value.Bytes()); err == nil {
		err = r.enforce(record.ID)
	}
	if err != nil {
		// The caller never learns the id, and would register a second one.
		if queue.Put(r.daemon.Backend, r.key(record.ID), nil) == nil {
			_ = r.enforce(record.ID) // The first error says more.
		}
		return err
	}
	r.daemon.Logger.Info("registered", "kind", r.kind.Noun, "type", record.Type, "tags", record.Tags)
	return server.Reply(w, record.ID, nil)
}

func (r *Registry) enforce(id string) error {
	if r.kind.Enforce == nil {
		return nil
	}
	return r.kind.Enforce(id)
}

func (r *Registry) remove(w http.ResponseWriter, req *http.Request) error {
	record, err := r.Find(req.PathValue("id"))
	if err != nil {
		return err
	}
	if record.Configured {
		return fault.New(fault.Conflict, "this %s is in the configuration file; take it out there, and run `hubctl reload`", r.kind.Noun)
	}
	if err := queue.Put(r.daemon.Backend, r.key(record.ID), nil); err != nil {
		return err
	}
	if err := r.enforce(record.ID); err != nil {
		return err
	}
	r.daemon.Logger.Info("deleted", "kind", r.kind.Noun, "type", record.Type, "tags", record.Tags)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// parse reads JSON whatever the Content-Type, since curl -d calls it a form.
func parse(body []byte) (r ctl.Registration, err error) {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if !utf8.Valid(body) {
		return r, fault.New(fault.Invalid, "the body is not UTF-8; save it as that")
	}
	in := json.NewDecoder(bytes.NewReader(body))
	in.DisallowUnknownFields()
	if err := in.Decode(&r); err != nil {
		return r, explain(body, err)
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		return r, fault.New(fault.Invalid, "the body must be one JSON object, with nothing after it")
	}
	if len(r.Description) > maxDescription {
		return r, fault.New(fault.Invalid, "the description is longer than %d bytes", maxDescription)
	}
	if r.Type == "" {
		return r, fault.New(fault.Invalid, `the type is missing; add one, as in {"type":"alerts"}`)
	}
	return r, routing.CheckTopic((&Record{Registration: r}).Topic())
}

var jsonKinds = map[reflect.Kind]string{reflect.String: "a string", reflect.Slice: "an array of strings", reflect.Struct: "an object"}

// explain rewords a decoder's error, which speaks of Go's types.
func explain(body []byte, err error) error {
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fault.New(fault.Invalid, "line %d: the body is not JSON: %v", 1+bytes.Count(body[:max(0, e.Offset-1)], []byte("\n")), e)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
		return fault.New(fault.Invalid, "%s: found a JSON %s in place of %s", e.Field, e.Value, jsonKinds[e.Type.Kind()])
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fault.New(fault.Invalid, "unknown key %.60s; the keys are type, tags, description and, for a subscription, handler with name and config", name)
	}
	return fault.New(fault.Invalid, `the body must be one whole JSON object, such as {"type":"alerts"}`)
}
