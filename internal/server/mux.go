package server

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server/auth"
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

// admitter returns a request's caller, and an error if that caller may not call a route with that access.
type admitter func(http.ResponseWriter, *http.Request, Access) (*auth.Caller, error)

func (g *Gate) admit(w http.ResponseWriter, r *http.Request, access Access) (*auth.Caller, error) {
	if access == Public || access == SignIn {
		return g.Identify(r), nil
	}
	caller, err := g.Admit(r, rights[access])
	if fault.Is(err, fault.Unauthorized) {
		w.Header().Set("WWW-Authenticate", auth.Challenge(rights[access]))
	}
	return caller, err
}

func admitPublic(_ http.ResponseWriter, r *http.Request, access Access) (*auth.Caller, error) {
	if access != Public {
		return auth.Anonymous, noRoute(r)
	}
	return auth.Anonymous, nil
}

func admitSocket(http.ResponseWriter, *http.Request, Access) (*auth.Caller, error) {
	return auth.Socket, nil
}

func newMux(routes []Route, gate *Gate, admit admitter) http.Handler {
	mux := http.NewServeMux()
	for _, route := range routes {
		reports := gate.Refused != nil && route.takesEvents()
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			access := route.Access
			if route.AccessFor != nil {
				access = route.AccessFor(r)
			}
			caller, err := admit(w, r, access)
			reply := &response{ResponseWriter: w, caller: caller}
			if err == nil {
				err = route.Handle(reply, r)
			}
			if err != nil {
				WriteError(reply, err)
			}
			if reports && reply.status >= http.StatusBadRequest {
				gate.Refused(codeOf(reply, err))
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
