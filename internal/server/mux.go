package server

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// Handlers serves one set of routes to each kind of listener.
type Handlers struct {
	// Main has every route, behind the Gate.
	Main http.Handler
	// Public has the public routes only.
	Public http.Handler
	// Socket has every route, open to whoever can reach it.
	Socket http.Handler
}

// NewHandlers returns an error if two routes claim the same requests.
func NewHandlers(routes []Route, gate *Gate) (h *Handlers, err error) {
	defer func() {
		if conflict := recover(); conflict != nil { // That is how ServeMux reports one.
			err = fmt.Errorf("two routes conflict: %v", conflict)
		}
	}()
	var public []Route
	for _, route := range routes {
		if route.Access == Public || route.AccessFor != nil {
			public = append(public, route)
		}
	}
	return &Handlers{
		Main:   newMux(routes, gate, gate.admit),
		Public: newMux(public, gate, admitPublic),
		Socket: newMux(routes, gate, admitSocket),
	}, nil
}

func newMux(routes []Route, gate *Gate, admit admitter) http.Handler {
	mux := http.NewServeMux()
	// A publisher with a wrong URL lands here, and is reported like any other.
	catchAll := Route{Pattern: "/", Access: Public, Handle: func(w http.ResponseWriter, r *http.Request) error {
		return unmatched(mux, w, r)
	}}
	for _, route := range append(slices.Clip(routes), catchAll) {
		mux.Handle(route.Pattern, &routeHandler{route, gate, admit})
	}
	return mux
}

// routeHandler serves one route on one kind of listener.
type routeHandler struct {
	route Route
	gate  *Gate
	admit admitter
}

func (h *routeHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	access := h.route.Access
	if h.route.AccessFor != nil {
		access = h.route.AccessFor(r)
	}
	caller, err := h.admit(w, r, access)
	reply := &response{ResponseWriter: w, gate: h.gate.Gate, caller: caller}
	if err == nil {
		err = h.route.Handle(reply, r)
	}
	if err != nil {
		WriteError(reply, err)
	}
	if reply.status >= http.StatusBadRequest {
		h.gate.report(&h.route, reply, r)
	}
}

func unmatched(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) error {
	var allowed []string
	probe := *r
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		probe.Method = method
		if _, pattern := mux.Handler(&probe); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		return noRoute(r)
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return fault.New(fault.Method, "this path takes %s", strings.Join(allowed, " or "))
}

func noRoute(r *http.Request) error {
	return fault.New(fault.NotFound, "there is no route %.200q on this address", r.URL.Path)
}
