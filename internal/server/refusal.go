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

func codeOf(w *response, err error) fault.Code {
	if err != nil {
		return fault.From(err).Code
	}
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
