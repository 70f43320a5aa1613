package server

import (
	"fmt"
	"net/http"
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
		Main: newMux(routes, gate, gate.admit),
		Public: newMux(public, gate, func(_ http.ResponseWriter, r *http.Request, access Access) error {
			if access != Public {
				return noRoute(r)
			}
			return nil
		}),
		Socket: newMux(routes, gate, func(http.ResponseWriter, *http.Request, Access) error { return nil }),
	}, nil
}

type handler = func(http.ResponseWriter, *http.Request) error

func newMux(routes []Route, gate *Gate, admit func(http.ResponseWriter, *http.Request, Access) error) http.Handler {
	mux := http.NewServeMux()
	for _, route := range routes {
		handle := func(w http.ResponseWriter, r *http.Request) error {
			access := route.Access
			if route.AccessFor != nil {
				access = route.AccessFor(r)
			}
			if err := admit(w, r, access); err != nil {
				return err
			}
			return route.Handle(w, r)
		}
		if gate.Refused != nil && route.takesEvents() {
			handle = reporting(handle, gate.Refused)
		}
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				WriteError(w, err)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { WriteError(w, unmatched(mux, w, r)) })
	return mux
}

func unmatched(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) error {
	var allowed []string
	probe := *r
	for _, probe.Method = range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := mux.Handler(&probe); pattern != "/" {
			allowed = append(allowed, probe.Method)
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
