package endpoint

import (
	"net/http"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/source/form"
	jsonsource "github.com/bulkhub/bulkhub/internal/source/json"
)

// eventsOf returns the JSON in a request's body, or the object that its form makes, or without a body its query.
func eventsOf(r *http.Request, body []byte) (events []byte, mode split.Mode, err error) {
	switch {
	case len(body) == 0:
		events, err = form.Query(r.URL.RawQuery)
	case form.Is(r.Header, body):
		events, err = form.Body(r.Header, body)
	default:
		events = body
		mode, err = modeOf(r)
	}
	return events, mode, err
}

func modeOf(r *http.Request) (split.Mode, error) {
	switch param := jsonsource.SplitParam(r); param {
	case "":
		return split.Values, nil
	case "array":
		return split.Elements, nil
	default:
		return 0, fault.New(fault.Invalid, "split=%.40q does not fit an endpoint, which takes JSON: "+
			"use split=array for an array's elements, or leave split out", param)
	}
}
