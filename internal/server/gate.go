package server

import (
	"net/http"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/refusals"
)

// Gate admits requests to the routes.
type Gate struct {
	*auth.Gate
	// Refused is told of each publisher's request that fails, and of each caller who is denied, on any listener.
	// Its Queue is an id that may not exist, or else starts with a slash.
	Refused func(refusals.Refusal)
}

// rights has the right that each level needs. The route itself checks the id, with Caller.Allow.
var rights = [...]auth.Right{
	Control:          auth.Admin,
	Register:         auth.Register,
	Inbox:            auth.Inbox,
	Metrics:          auth.Metrics,
	Publish:          auth.Publish,
	PublishWithToken: auth.Publish,
}

// admitter returns a request's caller, and an error if that caller may not call a route with that access.
type admitter func(http.ResponseWriter, *http.Request, Access) (*auth.Caller, error)

func (g *Gate) admit(w http.ResponseWriter, r *http.Request, access Access) (*auth.Caller, error) {
	if access == Public || access == SignIn {
		return g.Identify(r), nil
	}
	admit := g.Admit
	if access == PublishWithToken {
		admit = g.AdmitByToken
	}
	caller, err := admit(r, rights[access])
	if fault.Is(err, fault.Unauthorized) {
		w.Header().Set("WWW-Authenticate", auth.Challenge(rights[access]))
	}
	return caller, err
}

// admitPublic looks at no token, so that public_listen cannot be used to try tokens out.
func admitPublic(_ http.ResponseWriter, r *http.Request, access Access) (*auth.Caller, error) {
	if access != Public {
		return auth.Anonymous, noRoute(r)
	}
	return auth.Anonymous, nil
}

func admitSocket(http.ResponseWriter, *http.Request, Access) (*auth.Caller, error) {
	return auth.Socket, nil
}
