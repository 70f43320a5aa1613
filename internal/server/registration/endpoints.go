package registration

import (
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/topology"
)

type endpoints struct{ registry }

func (e endpoints) add(w http.ResponseWriter, r *http.Request) error {
	record, err := e.read(w, r)
	switch {
	case err != nil:
		return err
	case record.Handler != nil || record.Retain != 0:
		return fault.New(fault.Invalid,
			"an endpoint has no handler and no retain; for a subscription, use POST /subscription")
	case len(record.Type) > 1:
		return fault.New(fault.Invalid, "an endpoint gives its events one type; only a subscription takes a list")
	}
	return e.store(w, record, admitAll)
}

func (e endpoints) find(r *http.Request) (*topology.Endpoint, error) {
	if endpoint := e.Topologies.Current().Endpoint(r.PathValue("id")); endpoint != nil {
		return endpoint, nil
	}
	return nil, e.errUnknown()
}

func (e endpoints) show(w http.ResponseWriter, r *http.Request) error {
	endpoint, err := e.find(r)
	if err != nil {
		return err
	}
	return server.Reply(w, showEndpoint(endpoint), nil)
}

func (e endpoints) remove(w http.ResponseWriter, r *http.Request) error {
	endpoint, err := e.find(r)
	if err != nil {
		return err
	}
	return e.delete(w, endpoint.Record)
}

func (e endpoints) all() []*topology.Endpoint {
	record := func(e *topology.Endpoint) *topology.Record { return e.Record }
	return sortOldestFirst(e.Topologies.Current().Endpoints(), record)
}

func (e endpoints) listIDs(w http.ResponseWriter, _ *http.Request) error {
	return replyEach(w, e.all(), func(e *topology.Endpoint) string { return e.ID })
}

// list leaves only enough of a secret id to tell endpoints apart, unless it is asked to reveal them.
func (e endpoints) list(w http.ResponseWriter, r *http.Request) error {
	reveal := r.URL.Query().Get("reveal") == "true"
	return replyEach(w, e.all(), func(endpoint *topology.Endpoint) ctl.Endpoint {
		shown := showEndpoint(endpoint)
		if !reveal && topology.IsSecretID(shown.ID) {
			shown.ID = shown.ID[:len("01234567-")] + redact.Mask
		}
		return shown
	})
}

func showEndpoint(e *topology.Endpoint) ctl.Endpoint {
	if e.Configured {
		return ctl.Endpoint{Registered: shown(e.Record)}
	}
	return ctl.Endpoint{Registered: shown(e.Record), Created: new(e.Created)}
}
