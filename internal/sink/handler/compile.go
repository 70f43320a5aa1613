// Package handlersink turns a subscription into a queue whose Sender is its
// handler: a built-in one, or one from package handler.
package handlersink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/handler"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/netguard"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// PassThrough names the handler that sends each event to a callback.
const PassThrough = "pass-through"

// Compiler makes the queues of subscriptions under one configuration.
type Compiler struct {
	Config *schema.Config
	// Writer takes what handlers publish. It may be nil if no event is to be handled.
	Writer *ingest.Writer
}

// subscription is what a queue is made for.
type subscription struct {
	*topology.Record
	writer *ingest.Writer
	// guard limits the addresses that it may call. It is nil if there is no limit.
	guard *netguard.Guard
}

// maker reads a handler's settings. Whatever is slow is left to the spec's NewSender.
type maker func(*subscription, *settings) topology.QueueSpec

var builtIn = map[string]maker{
	PassThrough:           passThrough,
	"hubot-say":           hubotSay,
	"zabbix-to-hubot-say": zabbixToHubotSay,
	"transmogrify":        transmogrify,
}

func makerOf(name string) (maker, error) {
	if build := builtIn[name]; build != nil {
		return build, nil
	}
	registered := handler.Registered()
	if build := registered[name]; build != nil {
		return custom(build), nil
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(builtIn)), maps.Keys(registered))
	slices.Sort(names)
	message := fmt.Sprintf("this program has no handler %.60q; it has %s", name, strings.Join(names, ", "))
	return nil, schema.Problems{{Key: "name", Message: message}}
}

func (c Compiler) subscription(record *topology.Record) *subscription {
	sub := &subscription{Record: record, writer: c.Writer}
	if record.Owner != "" {
		sub.guard = &netguard.Guard{Allow: c.Config.Auth.AllowNetworks}
	}
	return sub
}

// spec returns a subscription's queue. It is quick, so it neither compiles a
// script nor calls a program's Builder; the spec's NewSender does. A mistake
// that either finds is schema.Problems, whose keys start at the handler.
func (s *subscription) spec() (topology.QueueSpec, error) {
	if s.Handler == nil {
		return topology.QueueSpec{}, errors.New("the subscription has no handler")
	}
	build, err := makerOf(s.Handler.Name)
	if err != nil {
		return topology.QueueSpec{}, err
	}
	config := readSettings(s.Handler.Config)
	if config.problems != nil {
		return topology.QueueSpec{}, config.problems
	}
	spec := build(s, config)
	if config.problems != nil {
		return topology.QueueSpec{}, config.problems
	}
	spec.DependsOn = fmt.Sprint(s.Handler.Name, " ", string(s.Handler.Config), " ", s.guard)
	subscribe(&spec, s.Record)
	return spec, nil
}

// subscribe adds the settings that a subscription has whatever its handler.
func subscribe(spec *topology.QueueSpec, record *topology.Record) {
	spec.Settings.Subscribe = new(record.Filter())
	spec.Settings.Subscription = true
	spec.Settings.Shape = record.Shape
	spec.Settings.Retain = record.Retain.Duration()
}

// Configured returns the queues of the subscriptions in the configuration file.
func (c Compiler) Configured() ([]topology.QueueSpec, error) {
	var specs []topology.QueueSpec
	for i := range c.Config.Subscriptions {
		spec, err := c.subscription(topology.SubscriptionRecord(&c.Config.Subscriptions[i])).spec()
		if err != nil {
			return nil, problemsInFile(c.Config, i, err)
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

// Stored returns a registered subscription's queue. If it was registered with
// another program or version, and cannot run in this one, the queue keeps its
// events and gives the problem as the reason.
func (c Compiler) Stored(record *topology.Record) (spec topology.QueueSpec, problem error) {
	sub := c.subscription(record)
	spec, problem = sub.spec()
	if problem != nil {
		return failingSpec(record, problem), inOneLine(problem)
	}
	spec.NewSender = func(revision string) (batcher.Sender, error) {
		return &lazySender{subscription: *sub, revision: revision}, nil
	}
	return spec, nil
}

// failingSpec returns a queue whose every attempt fails with a problem.
func failingSpec(record *topology.Record, problem error) topology.QueueSpec {
	fail := batcher.SenderFunc(func(context.Context, []queue.Item) batcher.Result { return failedResult(problem) })
	spec := topology.QueueSpec{
		Settings:  localQueue(record.ID),
		NewSender: func(string) (batcher.Sender, error) { return fail, nil },
	}
	subscribe(&spec, record)
	return spec
}

// CheckNew returns why a subscription that a caller wants to register cannot run, or nil.
func (c Compiler) CheckNew(record *topology.Record) error { return inOneLine(c.check(record)) }

// check returns what spec or its NewSender would.
func (c Compiler) check(record *topology.Record) error {
	spec, err := c.subscription(record).spec()
	if err != nil {
		return err
	}
	if record.Configured && !spec.Republishes { // As for any queue, its TLS files need not be on this machine.
		return nil
	}
	if record.Owner != "" {
		if err := checkCallbackAddress(spec.Settings.URLs.First(), c.Config.Auth.AllowNetworks); err != nil {
			return err
		}
	}
	sender, err := spec.NewSender("")
	if err != nil {
		return err
	}
	return closeSender(sender)
}

// inOneLine words a handler's problems for a caller who has no file.
func inOneLine(err error) error {
	if problems, ok := errors.AsType[schema.Problems](err); ok {
		return fault.New(fault.Invalid, "handler.%s", strings.ReplaceAll(problems.Error(), "\n", "; handler."))
	}
	return err
}
