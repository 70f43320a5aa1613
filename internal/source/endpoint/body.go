package endpoint

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/intake"
)

// maxForm is lower than the limit for JSON, since a form is copied on its way to becoming that.
const maxForm = 32 << 20

const multipartType = "multipart/form-data"

// eventsOf returns the JSON in a request's body, or the object that its form makes, or without a body its query.
func eventsOf(r *http.Request, body []byte) (events intake.Events, err error) {
	label, form := r.Header.Get("Content-Type"), r.URL.RawQuery
	isMultipart := len(label) > len(multipartType) && strings.EqualFold(label[:len(multipartType)], multipartType)
	switch {
	case len(body) == 0:
	case !isMultipart && !intake.IsForm(r.Header, body):
		events.Body = body
		events.Mode, err = modeOf(r)
		return events, err
	case len(body) > maxForm:
		err = fault.New(fault.TooLarge, "a form may be %d MiB at most; send JSON instead", maxForm>>20)
	case isMultipart:
		form, err = encodeParts(label, body)
	default:
		form = string(bytes.TrimRight(body, "\r\n"))
	}
	if err == nil {
		events.Body, err = split.Form(form)
	}
	return events, err
}

func modeOf(r *http.Request) (split.Mode, error) {
	switch param := intake.SplitParam(r); param {
	case "":
		return split.Values, nil
	case "array":
		return split.Elements, nil
	default:
		return 0, fault.New(fault.Invalid, "split=%.40q does not fit an endpoint, which takes JSON: use split=array for an array's elements, or leave split out", param)
	}
}

// encodeParts rewrites a multipart form as a URL-encoded one. A file is a field like any other.
func encodeParts(label string, body []byte) (string, error) {
	_, params, _ := mime.ParseMediaType(label) // The reader reports a missing boundary.
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	var form strings.Builder
	for {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) && errors.Unwrap(err) == nil { // A wrapped one is a form that was cut off.
			return form.String(), nil
		}
		var value []byte
		if err == nil {
			value, err = io.ReadAll(part)
		}
		if err != nil {
			return "", fault.New(fault.Invalid, "the multipart form cannot be read: %.200v", err)
		}
		form.WriteString(url.QueryEscape(part.FormName()) + "=" + url.QueryEscape(string(value)) + "&")
	}
}
