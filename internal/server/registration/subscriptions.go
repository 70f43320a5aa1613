package registration

import (
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	handlersink "github.com/bulkhub/bulkhub/internal/sink/handler"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

type subscriptions struct{ registry }

func (s subscriptions) add(w http.ResponseWriter, r *http.Request) error {
	record, err := s.readChecked(w, r)
	if err != nil {
		return err
	}
	return s.store(w, record, admitAll)
}

// put creates a subscription with the caller's own id, or replaces one in place. Its queue stays the same.
func (s subscriptions) put(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	if err := schema.CheckID(id); err != nil {
		return err
	}
	record, err := s.readChecked(w, r)
	if err != nil {
		return err
	}
	record.ID = id
	if err := s.Topologies.UpToDate(); err != nil {
		return err
	}
	caller := server.CallerOf(w)
	return s.store(w, record, func(old *topology.Record) error {
		if err := s.checkIDIsFree(caller, id, old); err != nil {
			return err
		}
		if err := checkNotMasked(record, old); err != nil {
			return err
		}
		if old != nil {
			record.Created, record.Owner = old.Created, old.Owner
		}
		if old != nil && !caller.IsAdmin() { // A token cannot set these, so it does not undo what the admin has set.
			record.Shape, record.Retain = old.Shape, old.Retain
		}
		return nil
	})
}

// checkIDIsFree returns nil if the caller may use an id, under which old is stored. old may be nil.
func (s subscriptions) checkIDIsFree(caller *auth.Caller, id string, old *topology.Record) error {
	t := s.Topologies.Current()
	switch {
	case !caller.IsAdmin() && (t.InFile(id) || old == nil && s.hasQueue(id) || old != nil && old.Owner != caller.Name):
		// The caller is not told whose it is. An orphan's backlog may be somebody else's.
		return fault.New(fault.Conflict, "the id %q is in use, or was until just now; choose another", id)
	case t.InFile(id):
		return fault.New(fault.Conflict,
			"the id %q is in the configuration file; change it there and run `hubctl reload`, or choose another", id)
	case old == nil && t.HasOtherCase(id):
		return fault.New(fault.Conflict, "the id %q differs only by case from another queue's; choose another", id)
	}
	return nil
}

// hasQueue reports whether any node has a queue with the id. The engine does not know an empty one of another node.
func (s subscriptions) hasQueue(id string) bool {
	if _, err := s.Engine.Queue(id); err == nil {
		return true
	}
	shared, inCluster := s.Backend.(queue.Shared)
	if !inCluster {
		return false
	}
	for _, settings := range shared.Peers(id) {
		if settings != queue.StandIn {
			return true
		}
	}
	return false
}

// readChecked returns the subscription in a request's body, if the caller may register it.
func (s subscriptions) readChecked(w http.ResponseWriter, r *http.Request) (*topology.Record, error) {
	record, err := s.read(w, r)
	if err != nil {
		return nil, err
	}
	if record.Handler == nil {
		return nil, fault.New(fault.Invalid,
			`the handler is missing; add one, as in "handler":{"name":"pass-through","config":{"callback":"http://…"}}`)
	}
	if caller := server.CallerOf(w); !caller.IsAdmin() {
		if err := checkTokenMayRegister(caller, record); err != nil {
			return nil, err
		}
		record.Owner = caller.Name
	}
	compiler := handlersink.Compiler{Config: s.Topologies.Current().Config}
	return record, compiler.CheckNew(record)
}

// tokenKeys are the keys of a handler's config that a register token may set.
var tokenKeys = []string{
	"callback", "method", "headers", "username", "password", "sign_secret", "timeout", "ordered", "retry",
}

func checkTokenMayRegister(caller *auth.Caller, record *topology.Record) error {
	for _, pattern := range record.Type {
		if err := caller.AllowPattern(auth.Register, pattern); err != nil {
			return err
		}
	}
	forbid := func(what string) error {
		return fault.New(fault.Forbidden, "the token %q cannot use %.80s; that needs the admin token", caller.Name, what)
	}
	if record.Handler.Name != handlersink.PassThrough {
		return forbid("any handler but " + handlersink.PassThrough)
	}
	if record.Where != "" || record.Remove != nil || record.Set != nil || record.Retain != 0 {
		return forbid("where, remove, set or retain")
	}
	for key := range gjson.ParseBytes(record.Handler.Config).Map() {
		if !slices.Contains(tokenKeys, key) {
			return forbid("handler.config." + key)
		}
	}
	return nil
}

// maySee reports whether a subscription exists for a caller.
func maySee(caller *auth.Caller, s *topology.Subscription) bool {
	return caller.IsAdmin() || s.Owner == caller.Name
}

func (s subscriptions) find(w http.ResponseWriter, r *http.Request) (*topology.Subscription, error) {
	subscription := s.Topologies.Current().Subscription(r.PathValue("id"))
	if subscription == nil || !maySee(server.CallerOf(w), subscription) {
		return nil, s.errUnknown()
	}
	return subscription, nil
}

func (s subscriptions) show(w http.ResponseWriter, r *http.Request) error {
	subscription, err := s.find(w, r)
	if err != nil {
		return err
	}
	return server.Reply(w, showSubscription(subscription), nil)
}

func (s subscriptions) remove(w http.ResponseWriter, r *http.Request) error {
	subscription, err := s.find(w, r)
	if err != nil {
		return err
	}
	return s.delete(w, subscription.Record)
}

// selected returns the subscriptions that the caller may see, that take events of ?type=, and that have every ?tag=.
func (s subscriptions) selected(w http.ResponseWriter, r *http.Request) ([]*topology.Subscription, error) {
	query, err := server.Query(r, "type", "tag")
	if err != nil {
		return nil, err
	}
	caller := server.CallerOf(w)
	takesType := func(pattern string) bool { return topology.MatchesType(pattern, query.Get("type")) }
	list := slices.DeleteFunc(s.Topologies.Current().Subscriptions(), func(s *topology.Subscription) bool {
		lacksTag := func(tag string) bool { return !slices.Contains(s.Tags, tag) }
		return !maySee(caller, s) ||
			query.Has("type") && !slices.ContainsFunc(s.Type, takesType) ||
			slices.ContainsFunc(query["tag"], lacksTag)
	})
	return sortOldestFirst(list, func(s *topology.Subscription) *topology.Record { return s.Record }), nil
}

func (s subscriptions) listIDs(w http.ResponseWriter, r *http.Request) error {
	list, err := s.selected(w, r)
	if err != nil {
		return err
	}
	return replyEach(w, list, func(s *topology.Subscription) string { return s.ID })
}

func (s subscriptions) list(w http.ResponseWriter, r *http.Request) error {
	list, err := s.selected(w, r)
	if err != nil {
		return err
	}
	return replyEach(w, list, showSubscription)
}

func showSubscription(s *topology.Subscription) ctl.Subscription {
	result := ctl.Subscription{Registered: shown(s.Record), HandlerConfig: []byte("{}"), Retain: s.Retain, Owner: s.Owner}
	if h := s.Handler; h != nil {
		result.HandlerName = h.Name
		if gjson.ParseBytes(h.Config).IsObject() {
			result.HandlerConfig = redact.JSON(h.Config)
		}
	}
	if s.Problem != nil {
		result.Problem = s.Problem.Error()
	}
	return result
}
