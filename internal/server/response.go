package server

import (
	"net/http"

	"github.com/bulkhub/bulkhub/internal/server/auth"
)

// response is the http.ResponseWriter that a route gets. It carries the caller, which
// spares every request the copy that a value in its context would cost.
type response struct {
	http.ResponseWriter
	gate   *auth.Gate
	caller *auth.Caller
	status int
	err    error // what the request was refused with, if that is known
}

func (w *response) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for http.ResponseController.
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// responseOf returns the response beneath any writers that a route has wrapped around it, or nil.
func responseOf(w http.ResponseWriter) *response {
	for {
		switch writer := w.(type) {
		case *response:
			return writer
		case interface{ Unwrap() http.ResponseWriter }:
			w = writer.Unwrap()
		default:
			return nil
		}
	}
}

// CallerOf returns who makes the request that w answers. On a public route that may be auth.Anonymous.
func CallerOf(w http.ResponseWriter) *auth.Caller {
	if reply := responseOf(w); reply != nil {
		return reply.caller
	}
	return auth.Anonymous
}

// GateOf returns the gate that is in force for the request that w answers.
func GateOf(w http.ResponseWriter) *auth.Gate { return responseOf(w).gate }
