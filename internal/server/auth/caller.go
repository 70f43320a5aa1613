// Package auth is the one place that decides who may do what. A Gate tells who is
// calling, and the Caller that it returns says what that caller may do.
package auth

import (
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/glob"
)

// Right is a kind of thing that a caller may do.
type Right string

// The rights. All but Admin can be listed in a token's `can`.
const (
	// Publish writes to queues, endpoints, event types and WebSub topics.
	Publish Right = "publish"
	// Metrics reads /metrics.
	Metrics Right = "metrics"
	// Register manages the caller's own subscriptions.
	Register Right = "register"
	// Inbox lists, reads, claims and deletes inbox records.
	Inbox Right = "inbox"
	// Admin includes every other right.
	Admin Right = "admin"
)

// Caller is whoever makes a request. It never changes once it is made.
type Caller struct {
	// Name is a token's name. Other callers' names are in parentheses, which a token's name cannot hold.
	Name string

	rights []Right
	ids    glob.Set // nil allows every id
}

var (
	// Daemon is hubd itself, or a Go program that embeds it. It may do everything.
	Daemon = NewCaller("(hubd)", []Right{Admin}, nil)
	// Anonymous has presented no valid token. It may do nothing.
	Anonymous = NewCaller("(anonymous)", nil, nil)
	// Socket has opened the control socket. It may do everything.
	Socket = NewCaller("(socket)", []Right{Admin}, nil)

	administrator = NewCaller("(admin_token)", []Right{Admin}, nil)
	session       = NewCaller("(dashboard)", []Right{Admin}, nil)
	publisher     = NewCaller("(publish_token)", []Right{Publish, Metrics}, nil)
	localProgram  = NewCaller("(local)", []Right{Publish, Metrics}, nil)
)

// NewCaller returns a caller whose rights hold for the ids that match a pattern, or for all ids if there is none.
func NewCaller(name string, rights []Right, patterns []string) *Caller {
	return &Caller{Name: name, rights: rights, ids: glob.NewSet(patterns)}
}

// IsAdmin reports whether the caller may do everything.
func (c *Caller) IsAdmin() bool { return slices.Contains(c.rights, Admin) }

// Has reports whether the caller has a right, for some ids at least.
func (c *Caller) Has(right Right) bool { return slices.Contains(c.rights, right) || c.IsAdmin() }

// Limited reports whether the caller's rights hold only for some ids.
func (c *Caller) Limited() bool { return c.ids != nil }

// May is Allow without the explanation, for filtering a list.
func (c *Caller) May(right Right, id string) bool {
	return c.Has(right) && (!c.Limited() || c.ids.Matches(id))
}

// Allow returns nil if the caller has a right to a queue, endpoint, event type, sender or topic.
// Otherwise it returns a fault.Forbidden.
func (c *Caller) Allow(right Right, id string) error {
	if c.May(right, id) {
		return nil
	}
	return c.forbid(right, id)
}

// AllowPattern is Allow for a subscription's type. If that ends in *, the caller
// must have the right to every type that it can match.
func (c *Caller) AllowPattern(right Right, pattern string) error {
	prefix, wildcard := strings.CutSuffix(pattern, "*")
	if !wildcard || !c.Limited() {
		return c.Allow(right, pattern)
	}
	covers := func(p glob.Pattern) bool { return p.MatchesAllWithPrefix(prefix) }
	if c.Has(right) && slices.ContainsFunc(c.ids, covers) {
		return nil
	}
	return c.forbid(right, pattern)
}

// forbid words a refusal. It does not list the token's ids, since an endpoint's id may be a secret.
func (c *Caller) forbid(right Right, id string) error {
	switch {
	case c == Anonymous:
		return fault.New(fault.Forbidden, "this needs a token; send one as `Authorization: Bearer TOKEN`")
	case right == Admin:
		return fault.New(fault.Forbidden,
			"the token %q cannot do this; it needs the admin token, which `hubctl token` prints", c.Name)
	case !c.Has(right):
		return fault.New(fault.Forbidden,
			"the token %q lacks the right %q; use a token that lists it in `can`, under auth.tokens", c.Name, right)
	}
	return fault.New(fault.Forbidden,
		"the token %q has no %s right to %.200q; use a name that matches its `ids`, or add one under auth.tokens",
		c.Name, right, id)
}
