// Package inbox stores the webhooks that arrive at /hooks/{sender} until a
// worker deletes them, and publishes or forwards them on the way.
package inbox

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/signature"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// Feature is the inbox as a part of the daemon.
type Feature struct {
	daemon   feature.Daemon
	store    *store.Store // nil until a configuration has an inbox
	requests *prometheus.CounterVec
}

// inbox serves the routes under one configuration.
type inbox struct {
	feature.Daemon
	store    *store.Store
	onDelete *schema.Topic
	senders  map[string]*sender
	anyone   *sender // set if no senders are listed
}

// sender is how one sender's requests are checked and counted.
type sender struct {
	schema.Sender
	verifier *signature.Verifier // nil without Verify

	stored, unauthorized, refused prometheus.Counter
	warnNoEvent                   rate.Sometimes
}

// New returns the Feature, which opens nothing until a configuration turns it on.
func New(d feature.Daemon) *Feature {
	f := &Feature{daemon: d, requests: newRequestCounter()}
	d.Metrics.MustRegister(f.requests)
	return f
}

// Check finds the mistakes in a configuration's inbox section that loading it does not.
func Check(config *schema.Config) (problems schema.Problems) {
	if config.Inbox == nil {
		return nil
	}
	report := func(err error, path ...string) {
		if err != nil {
			problems = append(problems, config.Problem(append([]string{"inbox"}, path...), err))
		}
	}
	if topic := config.Inbox.OnDelete; topic != nil {
		report(topology.CheckTopic(*topic), "on_delete")
	}
	for _, name := range slices.Sorted(maps.Keys(config.Inbox.Senders)) {
		s := config.Inbox.Senders[name]
		if s.Publish != nil {
			report(topology.CheckTopic(s.Publish.Topic), "senders", name, "publish")
		}
		_, err := newVerifier(s.Verify)
		report(err, "senders", name, "verify", "secret")
	}
	return problems
}

// newVerifier returns nil for nil.
func newVerifier(v *schema.Verify) (*signature.Verifier, error) {
	if v == nil {
		return nil, nil
	}
	return signature.New(signature.Settings{
		Scheme: v.Scheme, Secrets: v.Secrets,
		Header: v.Header, Hash: v.Hash, Encoding: v.Encoding, Prefix: v.Prefix, URL: v.URL,
	})
}

// Plan implements feature.Feature.
func (f *Feature) Plan(config *schema.Config) (plan feature.Plan, err error) {
	settings := config.Inbox
	if settings == nil {
		return feature.Plan{Routes: []server.Route{
			{Pattern: "/api/inbox", Access: server.Inbox, Handle: inboxIsOff},
			{Pattern: "/api/inbox/", Access: server.Inbox, Handle: inboxIsOff},
		}}, nil
	}
	in := &inbox{Daemon: f.daemon, onDelete: settings.OnDelete, senders: map[string]*sender{}}
	for name, senderSettings := range settings.Senders {
		s := f.newSender(name, senderSettings)
		s.verifier, err = newVerifier(s.Verify)
		if err != nil {
			return plan, fmt.Errorf("inbox.senders.%s.verify: %w", name, err)
		}
		in.senders[name] = s
		if s.Forward != nil {
			plan.Queues = append(plan.Queues, s.forwardSpec())
		}
	}
	if len(in.senders) == 0 {
		in.anyone = f.newSender("*", schema.Sender{Keep: true})
	}
	in.store, err = f.open(int64(settings.MaxSize))
	if err != nil {
		return plan, fmt.Errorf("inbox: %w", err)
	}
	plan.Routes = append(in.apiRoutes(),
		server.Route{Pattern: "/hooks/{sender}", Access: server.Public, Handle: in.receive},
		server.Route{Pattern: "/hooks/{sender}/{rest...}", Access: server.Public, Handle: in.receive})
	plan.Commit = func() { in.store.Configure(int64(settings.MaxSize), settings.Retain) }
	return plan, nil
}

func inboxIsOff(http.ResponseWriter, *http.Request) error {
	return fault.New(fault.NotFound,
		"the inbox is off; add an `inbox:` section to the configuration and run `hubctl reload`")
}

func (f *Feature) newSender(label string, settings schema.Sender) *sender {
	return &sender{
		Sender:       settings,
		stored:       f.requests.WithLabelValues(label, "stored"),
		unauthorized: f.requests.WithLabelValues(label, "unauthorized"),
		refused:      f.requests.WithLabelValues(label, "refused"),
		warnNoEvent:  rate.Sometimes{Interval: time.Minute},
	}
}

// open opens the store once. It outlasts its section, since requests may still be using it.
func (f *Feature) open(maxSize int64) (*store.Store, error) {
	if f.store != nil {
		return f.store, nil
	}
	s, err := store.Open(f.daemon.Backend, maxSize, f.daemon.Logger)
	if err != nil {
		return nil, err
	}
	f.store = s
	f.daemon.Metrics.MustRegister(storeMetrics(s)...)
	return s, nil
}

// Close implements feature.Feature.
func (f *Feature) Close() error {
	if f.store == nil {
		return nil
	}
	return f.store.Close()
}
