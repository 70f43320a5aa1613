package server

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server/refusals"
)

// QueuesArea is a refusal's Queue if the request is for a queue that does not exist.
const QueuesArea = "/queues"

// report tells the gate of a failed request, if it carried events or its caller was denied.
// Other failures, such as an operator's 404, are the caller's own business.
func (g *Gate) report(route *Route, w *response, r *http.Request) {
	if route.Access == SignIn && r.Method == http.MethodGet { // The sign-in page comes with a 401.
		return
	}
	cause := w.cause()
	publisher := route.takesEvents(r)
	if !publisher && cause.Code != fault.Unauthorized && cause.Code != fault.Forbidden {
		return
	}
	g.Refused(refusals.Refusal{
		Kind:      refusals.Kind{Queue: targetOf(route, r), Caller: w.caller.Name, Code: cause.Code},
		Publisher: publisher,
		Request:   r.Method + " " + startOfPath(r.URL.Path),
		Client:    clientOf(r),
		Cause:     cause.Message,
	})
}

// takesEvents tells a publisher's request from one that only asks a question.
func (route *Route) takesEvents(r *http.Request) bool {
	if route.AccessFor != nil { // It stores the query of a GET too.
		return true
	}
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return false
	}
	return route.Access == Publish || route.Access == PublishWithToken || route.Access == Public
}

// targetOf returns the queue that a request names, or else the first segment of its route.
func targetOf(route *Route, r *http.Request) string {
	_, path, _ := strings.Cut(route.Pattern, "/")
	segment, _, _ := strings.Cut(path, "/")
	area := "/" + segment
	if id := r.PathValue("id"); area == QueuesArea && id != "" && !strings.Contains(id, "/") {
		return id
	}
	return area
}

// startOfPath returns at most two segments. Later ones may hold a document's id or a sender's secret.
func startOfPath(path string) string {
	segments := strings.SplitN(path, "/", 4)
	if len(segments) < 4 {
		return path
	}
	return strings.Join(segments[:3], "/") + "/…"
}

// clientOf returns the address of the other end, and the one for which that claims to be a proxy.
func clientOf(r *http.Request) string {
	client, _, err := net.SplitHostPort(r.RemoteAddr)
	if err != nil {
		return "socket"
	}
	chain := r.Header.Get("X-Forwarded-For")
	last := strings.TrimSpace(chain[strings.LastIndexByte(chain, ',')+1:])
	if forwarded, err := netip.ParseAddr(last); err == nil {
		return client + " for " + forwarded.WithZone("").String()
	}
	return client
}

// cause returns the error that a request was answered with. A route that
// words its own reply without calling Status is judged by that reply.
func (w *response) cause() *fault.Error {
	if w.err != nil {
		return fault.From(w.err)
	}
	cause := &fault.Error{Code: fault.Internal, Message: http.StatusText(w.status)}
	for code, status := range statuses {
		if status == w.status {
			cause.Code = code
		}
	}
	if w.status == http.StatusServiceUnavailable || w.Header().Get("Retry-After") != "" {
		cause.Code = fault.Unavailable
	}
	return cause
}
