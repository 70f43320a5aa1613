// Package server is what all HTTP routes share: how a request is admitted and
// routed, how an error is answered, and how a refusal is reported.
package server

import (
	"encoding/json"
	"net/http"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Access says who may call a route. The control socket may call all of them.
type Access uint8

// The levels of access. The zero value is the strictest.
const (
	// Control needs the admin token.
	Control Access = iota
	// Register needs the right auth.Register.
	Register
	// Inbox needs the right auth.Inbox.
	Inbox
	// Metrics needs the right auth.Metrics.
	Metrics
	// Publish needs the right auth.Publish.
	Publish
	// PublishWithToken is Publish, but a local caller needs a token too.
	PublishWithToken
	// SignIn is open to anyone, but is not served on public_listen.
	SignIn
	// Public is open to anyone, and is served on public_listen too.
	Public
)

// Route is a handler at an http.ServeMux pattern.
type Route struct {
	Pattern string
	Access  Access
	// AccessFor, if set, replaces Access for a route whose level depends on the request.
	AccessFor func(*http.Request) Access
	// Handle answers, or returns an error for WriteError before it has written anything.
	Handle func(http.ResponseWriter, *http.Request) error
}

var statuses = map[fault.Code]int{
	fault.Invalid:      http.StatusBadRequest,
	fault.Unauthorized: http.StatusUnauthorized,
	fault.Forbidden:    http.StatusForbidden,
	fault.NotFound:     http.StatusNotFound,
	fault.Method:       http.StatusMethodNotAllowed,
	fault.Timeout:      http.StatusRequestTimeout,
	fault.Conflict:     http.StatusConflict,
	fault.TooLarge:     http.StatusRequestEntityTooLarge,
	fault.Encoding:     http.StatusUnsupportedMediaType,
	fault.QueueFull:    http.StatusServiceUnavailable,
	fault.Overloaded:   http.StatusServiceUnavailable,
	fault.Unavailable:  http.StatusServiceUnavailable,
}

// Status returns the HTTP status for an error, and sets Retry-After if waiting can help.
// It notes the error as the cause of the request's refusal, so a route that words its own errors calls it too.
func Status(w http.ResponseWriter, err error) int {
	if reply := responseOf(w); reply != nil {
		reply.err = err
	}
	status, known := statuses[fault.From(err).Code]
	if !known {
		return http.StatusInternalServerError
	}
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	return status
}

// WriteError answers {"code":"…","message":"…"}.
func WriteError(w http.ResponseWriter, err error) { WriteJSON(w, Status(w, err), fault.From(err)) }

// WriteJSON answers with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	_ = out.Encode(value) // The caller has gone.
}
