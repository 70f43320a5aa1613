package server

import (
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// takesEvents tells publishers' routes from those that only answer questions.
func (r *Route) takesEvents() bool {
	reads := strings.HasPrefix(r.Pattern, "GET ") || strings.HasPrefix(r.Pattern, "HEAD ")
	return r.AccessFor != nil || !reads && (r.Access == Publish || r.Access == Public)
}

// statusWriter notices the refusals of routes that word their own errors.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for http.ResponseController.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// reporting tells refused of each request that handle turns down.
func reporting(handle handler, refused func(fault.Code)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		watched := &statusWriter{ResponseWriter: w}
		err := handle(watched, r)
		if err != nil {
			refused(fault.From(err).Code)
		} else if watched.status >= http.StatusBadRequest {
			refused(codeOf(watched))
		}
		return err
	}
}

func codeOf(w *statusWriter) fault.Code {
	if w.Header().Get("Retry-After") != "" {
		return fault.Unavailable
	}
	for code, status := range statuses {
		if status == w.status && status != http.StatusServiceUnavailable {
			return code
		}
	}
	return fault.Internal
}
