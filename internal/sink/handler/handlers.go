// Package handlersink turns a subscription into a queue whose Sender is its
// handler: a built-in one, or one from package handler.
package handlersink

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/handler"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/schema"
)

// Subscription is what a queue is made for.
type Subscription struct {
	ID      string
	Topic   schema.Topic
	Handler schema.Handler
	// Configured is set for one in the configuration file, which alone may use the daemon's files and identity.
	Configured bool
	// Router takes what the handler publishes. It may be nil if no event is to be handled.
	Router *routing.Router
}

// maker reads a handler's settings. Whatever is slow is left to the Spec's NewSender.
type maker func(*Subscription, *settings) engine.Spec

var builtIn = map[string]maker{
	"pass-through":        passThrough,
	"hubot-say":           hubotSay,
	"zabbix-to-hubot-say": zabbixToHubotSay,
	"transmogrify":        transmogrify,
}

// Spec returns the subscription's queue. It is quick, so it neither compiles a
// script nor calls a program's Builder; the Spec's NewSender does. A mistake
// that either finds is schema.Problems, whose keys start at the handler.
func (s Subscription) Spec() (engine.Spec, error) {
	build := builtIn[s.Handler.Name]
	if build == nil {
		registered := handler.Registered()
		if registered[s.Handler.Name] == nil {
			names := slices.AppendSeq(slices.Collect(maps.Keys(builtIn)), maps.Keys(registered))
			slices.Sort(names)
			return engine.Spec{}, schema.Problems{{Key: "name", Message: fmt.Sprintf("this program has no handler %.60q; it has %s", s.Handler.Name, strings.Join(names, ", "))}}
		}
		build = custom(registered[s.Handler.Name])
	}
	config := readSettings(s.Handler.Config)
	if config.problems != nil {
		return engine.Spec{}, config.problems
	}
	spec := build(&s, config)
	if config.problems != nil {
		return engine.Spec{}, config.problems
	}
	spec.Config.Subscribe = &schema.Filter{Types: schema.Strings{s.Topic.Type}, Tags: s.Topic.Tags}
	spec.Revision = s.Handler.Name + " " + string(s.Handler.Config)
	return spec, nil
}

// Check returns what Spec or its NewSender would.
func (s Subscription) Check() error {
	spec, err := s.Spec()
	if err != nil || s.Configured && spec.Config.URLs != nil { // As for any queue, its TLS files need not be on this machine.
		return err
	}
	sender, err := spec.NewSender()
	if closer, ok := sender.(io.Closer); ok {
		return closer.Close()
	}
	return err
}

// Holding returns a queue that keeps the subscription's events and gives err as the reason.
func (s Subscription) Holding(err error) engine.Spec {
	spec := engine.Spec{Config: localQueue(s.ID), NewSender: func() (batcher.Sender, error) { return nil, err }}
	spec.Config.Subscribe = &schema.Filter{Types: schema.Strings{s.Topic.Type}, Tags: s.Topic.Tags}
	return spec
}

// settings is a handler's config, from which the handler takes its own keys.
type settings struct {
	rest     map[string]json.RawMessage
	problems schema.Problems
}

func readSettings(raw json.RawMessage) *settings {
	s := new(settings)
	if len(raw) > 0 && json.Unmarshal(raw, &s.rest) != nil {
		s.report("", "must be an object")
	}
	if s.rest == nil {
		s.rest = map[string]json.RawMessage{}
	}
	return s
}

func configProblem(key, message string) schema.Problem {
	return schema.Problem{Key: strings.TrimSuffix("config."+key, "."), Message: message}
}

func (s *settings) report(key, message string) {
	s.problems = append(s.problems, configProblem(key, message))
}

// text takes a key out. A number is read as its digits, as YAML does not quote a room's.
func (s *settings) text(key string) (text string) {
	raw, found := s.rest[key]
	delete(s.rest, key)
	var number json.Number
	if found && json.Unmarshal(raw, &text) != nil && json.Unmarshal(raw, &number) != nil {
		s.report(key, "must be a string")
	}
	return text + string(number)
}

func (s *settings) required(key, what string) string {
	before := len(s.problems)
	text := s.text(key)
	if text == "" && len(s.problems) == before {
		s.report(key, "is missing; it is "+what)
	}
	return text
}

// refuseRest reports the keys that were not taken.
func (s *settings) refuseRest(advice string) {
	for _, key := range slices.Sorted(maps.Keys(s.rest)) {
		s.report(fmt.Sprintf("%.60s", key), "is an unknown key; "+advice)
	}
}

func (s *settings) restJSON() json.RawMessage {
	raw, _ := json.Marshal(s.rest) // It was read from JSON.
	return raw
}

// anyURL stands in where there is no destination, or a bad one.
const anyURL = "http://localhost"

// delivery takes the destination from one key, and reads all that remain as delivery keys.
func (s *settings) delivery(sub *Subscription, urlKey string) schema.Queue {
	url := s.required(urlKey, "the URL to send to")
	if _, err := schema.ParseDelivery(sub.ID, url, nil, true); err != nil {
		if url != "" {
			s.report(urlKey, strings.TrimPrefix(err.Error(), "the destination "))
		}
		url = anyURL
	}
	q, err := schema.ParseDelivery(sub.ID, url, s.restJSON(), sub.Configured)
	problems, _ := errors.AsType[schema.Problems](err)
	for _, p := range problems {
		s.report(p.Key, p.Message)
	}
	return q
}

// localQueue returns the queue of a handler that sends no request, and so has no URL.
func localQueue(id string) schema.Queue {
	q, _ := schema.ParseDelivery("defaults", anyURL, nil, true) // Nothing in it can be wrong.
	q.ID, q.URLs, q.MaxItems = id, nil, 1000
	return q
}
