package registration

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

const maxDescription = 4 << 10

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
	if gjson.GetBytes(body, "where").Raw == `""` {
		return r, fault.New(fault.Invalid, "the condition in where is empty; leave the key out to keep every event")
	}
	if r.Type.First() == "" {
		return r, fault.New(fault.Invalid, `the type is missing; add one, as in {"type":"alerts"}`)
	}
	if err := topology.CheckFilter(schema.Filter{Types: r.Type, Tags: r.Tags}); err != nil {
		return r, err
	}
	if _, err := topology.NewInput(&schema.Queue{Format: schema.NDJSON, Shape: r.Shape}); err != nil {
		return r, fault.New(fault.Invalid, "%v", err)
	}
	return r, nil
}

var jsonKinds = map[reflect.Kind]string{
	reflect.String: "a string", reflect.Slice: "an array of strings",
	reflect.Struct: "an object", reflect.Map: "an object",
}

// explain rewords a decoder's error, which speaks of Go's types.
func explain(body []byte, err error) error {
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(body[:max(0, e.Offset-1)], []byte("\n"))
		return fault.New(fault.Invalid, "line %d: the body is not JSON: %v", line, e)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
		wanted := jsonKinds[e.Type.Kind()]
		if e.Field == "type" {
			wanted = "a string"
		}
		return fault.New(fault.Invalid, "%s: found a JSON %s in place of %s", e.Field, e.Value, wanted)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fault.New(fault.Invalid, "unknown key %.60s; the keys are type, tags, description, where, remove, set and, "+
			"for a subscription, retain and handler with name and config", name)
	}
	if errors.Is(err, schema.ErrDuration) {
		return fault.New(fault.Invalid, "retain: %v", err)
	}
	return fault.New(fault.Invalid, `the body must be one whole JSON object, such as {"type":"alerts"}`)
}
