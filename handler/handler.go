// Package handler lets a Go program that embeds package hub add handlers of its
// own, which subscriptions then name as they do the built-in ones.
//
// A subscription's events wait in its queue and reach its Handler one at a
// time, in order, and at least once: after a crash, or while a queue that it
// publishes to is full, a Handler sees events again.
package handler

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
)

// Event is an event that a Handler is given, or one that it publishes.
type Event struct {
	// ID is the same each time an event is seen. It is ignored in a published event.
	ID   string
	Type string
	Tags []string
	// Data is one JSON value.
	Data json.RawMessage
}

// Handler does something with a subscription's events.
type Handler interface {
	// Handle returns the events to publish, if any. With an error or a panic
	// nothing is published and the event becomes a dead letter, unless the
	// error wraps ErrRetry. It must return soon after ctx ends.
	Handle(ctx context.Context, e Event) ([]Event, error)
}

// ErrRetry, wrapped in a Handler's error, keeps the event first in its queue for another try after a back-off.
var ErrRetry = errors.New("to be retried")

// Func makes a function a Handler.
type Func func(ctx context.Context, e Event) ([]Event, error)

// Handle calls f.
func (f Func) Handle(ctx context.Context, e Event) ([]Event, error) { return f(ctx, e) }

// Subscription is what a Handler is made for.
type Subscription struct {
	ID string
	// Types are the types that it asks for, each of which may end in *. Type is the first of them.
	Type  string
	Types []string
	Tags  []string
	// Config is a JSON object, {} if the subscription has none.
	Config json.RawMessage
	// Configured is true if it is in the configuration file. Otherwise it came
	// over HTTP, and its Config should not get to name files or commands.
	Configured bool
}

// Builder makes a subscription's Handler, or says what is wrong with its
// Config. It is also called only to check one, so it should start nothing.
type Builder func(Subscription) (Handler, error)

var builders sync.Map

// Register gives a Builder its name. Call it before hub.Open. It panics if the
// name is registered already. A built-in handler's name keeps its meaning.
func Register(name string, build Builder) {
	if _, taken := builders.LoadOrStore(name, build); taken {
		panic("handler: " + name + " is registered twice")
	}
}

// Registered returns the Builders by name.
func Registered() map[string]Builder {
	all := map[string]Builder{}
	for name, build := range builders.Range {
		all[name.(string)] = build.(Builder)
	}
	return all
}
