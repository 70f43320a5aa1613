package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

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

// Answer returns a Route's Handle that replies with what a function returns.
func Answer[T any](answer func(*http.Request) (T, error)) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := answer(r)
		return Reply(w, value, err)
	}
}

// Explain words a cancellation for a caller who is still there to read it.
func Explain(err error) error {
	if errors.Is(err, context.Canceled) {
		return fault.New(fault.Unavailable, "hubd is stopping; try again once it is back")
	}
	return err
}

// ReadJSON reads an operator's order, and refuses a key that into lacks.
func ReadJSON(r *http.Request, limit int64, into any) error {
	in := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	in.DisallowUnknownFields()
	if err := in.Decode(into); err != nil {
		return fault.New(fault.Invalid, "the body must be a JSON object of at most %s: %v",
			humanize.IBytes(uint64(limit)), err)
	}
	return nil
}
