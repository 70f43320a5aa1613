// Package subscription runs a queue for each subscription, configured or
// registered, and serves the routes that manage them.
package subscription

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/registry"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/internal/server"
	handlersink "github.com/bulkhub/bulkhub/internal/sink/handler"
	"github.com/bulkhub/bulkhub/internal/sink/script"
	"github.com/bulkhub/bulkhub/schema"
)

// Set is the daemon's subscriptions. It is a feature.Feature.
type Set struct {
	daemon  *feature.Daemon
	records *registry.Registry
	runner  *runner
}

// Open reads the registered subscriptions, which run once the first Plan is committed.
func Open(d *feature.Daemon) (s *Set, err error) {
	s = &Set{daemon: d, runner: newRunner(d)}
	s.records, err = registry.Open(d, registry.Kind{
		Noun: "subscription", Check: checkNew, Show: func(r *registry.Record) any { return s.show(r) },
		Changed: s.runner.heard, Enforce: s.runner.enforce,
	})
	s.runner.records = s.records
	return s, err
}

func recordOf(c schema.Subscription) *registry.Record {
	return &registry.Record{
		ID: c.ID, Configured: true, Registration: ctl.Registration{Type: c.Types.First(), Tags: c.Tags, Description: c.Description, Handler: &c.Handler},
	}
}

func subscriptionOf(r *registry.Record, router *routing.Router) handlersink.Subscription {
	s := handlersink.Subscription{ID: r.ID, Topic: r.Topic(), Configured: r.Configured, Router: router}
	if r.Handler != nil {
		s.Handler = *r.Handler
	}
	return s
}

func checkNew(r *registry.Record) error {
	if r.Handler == nil {
		return fault.New(fault.Invalid, `the handler is missing; add one, as in "handler":{"name":"pass-through","config":{"callback":"http://…"}}`)
	}
	return inOneLine(subscriptionOf(r, nil).Check())
}

// inOneLine words a handler's problems for a caller who has no file.
func inOneLine(err error) error {
	if problems, ok := errors.AsType[schema.Problems](err); ok {
		return fault.New(fault.Invalid, "handler.%s", strings.ReplaceAll(problems.Error(), "\n", "; handler."))
	}
	return err
}

// Check finds the mistakes in the configured subscriptions. It passes over a
// setting that still holds a ${…}, as under --no-secrets; Plan does not.
func Check(config *schema.Config) (problems schema.Problems) {
	for i, c := range config.Subscriptions {
		sub := subscriptionOf(recordOf(c), nil)
		if err := routing.CheckTopic(sub.Topic); err != nil {
			problems = append(problems, config.Problem([]string{"subscriptions", strconv.Itoa(i)}, err))
		}
		err := sub.Check()
		if found, ok := errors.AsType[schema.Problems](err); ok {
			err = slices.DeleteFunc(found, func(p schema.Problem) bool { return unresolved(c.Handler, p.Key) })
		}
		problems = append(problems, place(config, i, err)...)
	}
	return problems
}

func unresolved(h schema.Handler, key string) bool {
	value := h.Name
	if setting, ok := strings.CutPrefix(key, "config."); ok {
		setting = setting[:strings.IndexAny(setting+".", ".[")]
		value = gjson.GetBytes(h.Config, gjson.Escape(setting)).Raw
	} else if key == "config" {
		value = string(h.Config)
	}
	return key != "config.script" && strings.Contains(value, "${")
}

// place gives the problems of a subscription's handler their lines in the file.
func place(config *schema.Config, index int, err error) (placed schema.Problems) {
	problems, ok := errors.AsType[schema.Problems](err)
	if !ok && err != nil {
		problems = schema.Problems{{Message: err.Error()}}
	}
	for _, p := range problems {
		placed = append(placed, config.Problem([]string{"subscriptions", strconv.Itoa(index), "handler", p.Key}, errors.New(p.Message)))
	}
	return placed
}

func (s *Set) show(r *registry.Record) ctl.Subscription {
	h := subscriptionOf(r, nil).Handler
	shown := ctl.Subscription{Registered: r.Shown(), HandlerName: h.Name, HandlerConfig: []byte("{}")}
	if gjson.ParseBytes(h.Config).IsObject() {
		shown.HandlerConfig = redact.JSON(h.Config)
	}
	if problem := s.runner.problem(r.ID); problem != nil && !r.Configured {
		shown.Problem = problem.Error()
	}
	return shown
}

func (s *Set) list(w http.ResponseWriter, _ *http.Request) error {
	return server.Reply(w, registry.List(s.records, s.show), nil)
}

// Plan implements feature.Feature.
func (s *Set) Plan(config *schema.Config) (plan feature.Plan, _ error) {
	var configured []*registry.Record
	taken := map[string]bool{}
	for _, q := range config.Queues {
		taken[q.ID] = true
	}
	for i, c := range config.Subscriptions {
		record := recordOf(c)
		spec, err := subscriptionOf(record, s.daemon.Router).Spec()
		if err != nil {
			return plan, place(config, i, err)
		}
		plan.Queues, configured, taken[c.ID] = append(plan.Queues, spec), append(configured, record), true
	}
	plan.Routes = append(s.records.Routes(), server.Route{Pattern: "GET /api/subscriptions", Handle: s.list})
	plan.Commit = func() error { return s.runner.configure(configured, taken) }
	return plan, nil
}

// Close implements feature.Feature.
func (s *Set) Close() error {
	s.records.Close()
	s.runner.close()
	script.CloseIdle()
	return nil
}
