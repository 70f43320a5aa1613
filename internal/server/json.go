package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Reply answers 200 with a value that no cache may keep, unless there is an error to return.
func Reply(w http.ResponseWriter, value any, err error) error {
	if err == nil {
		w.Header().Set("Cache-Control", "no-store")
		WriteJSON(w, http.StatusOK, value)
	}
	return Explain(err)
}

// Explain words a cancellation for a caller who is still there to read it.
func Explain(err error) error {
	if errors.Is(err, context.Canceled) {
		return fault.New(fault.Unavailable, "hubd is stopping; try again once it is back")
	}
	return err
}

// ReadJSON reads an operator's order, which is all in the body. It refuses a key that into lacks, and every query
// parameter but progress, since an order that is read in part would do more than it says.
func ReadJSON(r *http.Request, limit int64, into any) error {
	if _, err := Query(r, "progress"); err != nil {
		return fault.New(fault.Invalid, "%v, and the rest in its JSON body", err)
	}
	in := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	in.DisallowUnknownFields()
	err := in.Decode(into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || errors.Is(err, io.EOF) {
		return fault.New(fault.Invalid, "the body must be a JSON object of at most %s", humanize.IBytes(uint64(limit)))
	}
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the body: %v", err)
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		return fault.New(fault.Invalid, "the body must be one JSON object, with nothing after it")
	}
	return nil
}

// Query returns a request's query parameters. It refuses one that is not known or cannot be read, where URL.Query
// would pass over it, and so widen a selection or make a dry run real.
func Query(r *http.Request, known ...string) (url.Values, error) {
	takes := "this route takes no parameters"
	if len(known) > 0 {
		takes = "this route takes " + strings.Join(known, ", ") + " in its query"
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot read the query: %v; %s", err, takes)
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, fault.New(fault.Invalid, "unknown parameter %.60q; %s", name, takes)
		}
	}
	return query, nil
}
