// Package inbox stores the webhooks that arrive at /hooks/{sender} until a
// worker deletes them, and hands them to queues on the way.
package inbox

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/signature"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// Feature is the inbox as a part of the daemon.
type Feature struct {
	daemon   feature.Daemon
	store    *store // nil until a configuration has an inbox
	requests *prometheus.CounterVec
}

// inbox serves the routes under one configuration.
type inbox struct {
	feature.Daemon
	store   *store
	senders map[string]*sender
	anyone  *sender // set if no senders are listed
}

// sender is what happens to one sender's requests.
type sender struct {
	schema.Sender
	verifier *signature.Verifier // nil without Verify
	stored   prometheus.Counter
	// Each has a limit of its own, so that bad signatures cannot drown out a full inbox.
	unauthorized, refused mishap
	warnUnfit             rate.Sometimes
}

// mishap is counted every time, and logged once a minute.
type mishap struct {
	prometheus.Counter
	warn rate.Sometimes
}

// New returns the Feature, which opens nothing until a configuration turns it on.
func New(d feature.Daemon) *Feature {
	f := &Feature{daemon: d, requests: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "bulkhub_inbox_requests_total",
		Help: "Requests to /hooks by outcome: stored, unauthorized or refused. The sender is * unless senders are listed.",
	}, []string{"sender", "outcome"})}
	d.Metrics.MustRegister(f.requests)
	return f
}

// Check finds what the schema cannot see.
func Check(config *schema.Config) (problems schema.Problems) {
	if config.Inbox == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(config.Inbox.Senders)) {
		s := config.Inbox.Senders[name]
		if s.Publish != nil {
			if err := topology.CheckTopic(s.Publish.Topic); err != nil {
				problems = append(problems, config.Problem([]string{"inbox", "senders", name, "publish"}, err))
			}
		}
		if v := s.Verify; v != nil && strings.TrimSpace(v.Secrets.First()) == "" {
			_, err := signature.New(v.Scheme, v.Secrets.First())
			problems = append(problems, config.Problem([]string{"inbox", "senders", name, "verify", "secret"}, err))
		}
	}
	return problems
}

// Plan implements feature.Feature.
func (f *Feature) Plan(config *schema.Config) (plan feature.Plan, err error) {
	if config.Inbox == nil {
		return feature.Plan{Routes: []server.Route{{Pattern: "/api/inbox", Handle: off}, {Pattern: "/api/inbox/", Handle: off}}}, nil
	}
	in := &inbox{Daemon: f.daemon, senders: map[string]*sender{}}
	for name, settings := range config.Inbox.Senders {
		s := f.newSender(name, settings)
		if v := s.Verify; v != nil {
			if s.verifier, err = signature.New(v.Scheme, v.Secrets.First()); err != nil {
				return plan, fmt.Errorf("inbox.senders.%s.verify: %w", name, err)
			}
		}
		if in.senders[name] = s; s.Forward != nil {
			plan.Queues = append(plan.Queues, s.forwardSpec())
		}
	}
	if len(in.senders) == 0 {
		in.anyone = f.newSender("*", schema.Sender{Keep: true})
	}
	maxSize := int64(config.Inbox.MaxSize)
	if in.store, err = f.open(maxSize); err != nil {
		return plan, fmt.Errorf("inbox: %w", err)
	}
	plan.Routes = append(in.apiRoutes(),
		server.Route{Pattern: "/hooks/{sender}", Access: server.Public, Handle: in.receive},
		server.Route{Pattern: "/hooks/{sender}/{rest...}", Access: server.Public, Handle: in.receive})
	plan.Commit = func() { in.store.setMaxSize(maxSize) }
	return plan, nil
}

func off(http.ResponseWriter, *http.Request) error {
	return fault.New(fault.NotFound, "the inbox is off; add an `inbox:` section to the configuration and run `hubctl reload`")
}

func (f *Feature) newSender(label string, settings schema.Sender) *sender {
	count := func(outcome string) prometheus.Counter { return f.requests.WithLabelValues(label, outcome) }
	return &sender{
		Sender: settings, stored: count("stored"), warnUnfit: rate.Sometimes{Interval: time.Minute},
		unauthorized: mishap{count("unauthorized"), rate.Sometimes{Interval: time.Minute}},
		refused:      mishap{count("refused"), rate.Sometimes{Interval: time.Minute}},
	}
}

// open opens the store once. It outlasts its section, since requests may still be using it.
func (f *Feature) open(maxSize int64) (*store, error) {
	if f.store != nil {
		return f.store, nil
	}
	s, err := openStore(f.daemon.Backend, maxSize, f.daemon.Logger)
	if err != nil {
		return nil, err
	}
	f.store = s
	f.daemon.Metrics.MustRegister(s.metrics()...)
	return s, nil
}

// Close implements feature.Feature.
func (f *Feature) Close() error {
	if f.store != nil {
		return f.store.close()
	}
	return nil
}
