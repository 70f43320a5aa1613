// Package cluster is the queue.Backend that several nodes share. NATS JetStream
// stores and replicates; all agreement between nodes is compare-and-swap on it.
//
// There are two streams, however many queues there are. One holds the logs, a
// subject each. The other holds keys, cursors, leases and heartbeats, and every
// node keeps a copy of it in memory. docs/cluster.md describes the messages.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

// Options configures a Backend.
type Options struct {
	URLs []string
	// Name sets this cluster's streams and subjects apart from others on the same servers.
	Name            string
	Replicas        int
	CredentialsFile string
	Logger          *slog.Logger
	// Synced, if set, is told how long each write to a log took.
	Synced func(log string, took time.Duration)

	beat time.Duration // replaced by tests
}

// Backend is one node's connection to a cluster.
type Backend struct {
	*store
	*leases
	*logs
	link *link
}

var (
	_ queue.Backend = (*Backend)(nil)
	_ queue.Shared  = (*Backend)(nil)
)

// link is what the parts of a Backend share.
type link struct {
	Options
	nc      *nats.Conn
	ctx     context.Context // ends with the Backend
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Open joins a cluster, and makes its streams if they are new. It waits for
// NATS until ctx ends, since a node that does not know the registrations would
// turn away events that have a subscriber.
func Open(ctx context.Context, opts Options) (*Backend, error) {
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	if opts.beat == 0 {
		opts.beat = beatEvery
	}
	warn := rate.Sometimes{Interval: 10 * time.Second}
	for {
		b, err := join(ctx, opts)
		if err == nil {
			opts.Logger.Info("joined the cluster", "name", opts.Name, "node", b.Node(), "nats", redact.URL(b.link.nc.ConnectedUrl()))
			return b, nil
		}
		if errors.As(err, new(misfit)) {
			return nil, fmt.Errorf("cluster: %w", err)
		}
		warn.Do(func() { opts.Logger.Warn("waiting for NATS JetStream", "nats", opts.servers(), "error", err) })
		if !sleep(ctx, 250*time.Millisecond) {
			return nil, fmt.Errorf("cluster: stopped while waiting for NATS at %s: %w", opts.servers(), ctx.Err())
		}
	}
}

// misfit is a reason not to start that waiting will not mend.
type misfit struct{ error }

func misfitf(format string, args ...any) error { return misfit{fmt.Errorf(format, args...)} }

func (o *Options) servers() string {
	masked := make([]string, len(o.URLs))
	for i, u := range o.URLs {
		masked[i] = redact.URL(u)
	}
	return strings.Join(masked, ", ")
}

func join(ctx context.Context, opts Options) (_ *Backend, err error) {
	k, node := &link{Options: opts}, newNodeName()
	if k.nc, err = connect(opts, node); err != nil {
		return nil, err
	}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, k.cancel)()
	defer func() {
		if err != nil {
			k.close()
		}
	}()
	// Older servers ignore the condition that fences a cursor.
	var major, minor int
	if _, err := fmt.Sscanf(k.nc.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 && minor < 11 {
		return nil, misfitf("NATS is release %s, and 2.11 or later is needed", k.nc.ConnectedServerVersion())
	}
	st := newState(k)
	b := &Backend{link: k, store: newStore(st), leases: newLeases(st, node)}
	b.logs = newLogs(st, b.leases)
	b.leases.logs, b.leases.settleAll, b.store.spread = b.logs, b.store.settleAll, b.leases.spread
	st.hooks = map[string]func(string, entry){
		kindKey: b.store.changed, kindCursor: b.logs.cursorChanged,
		kindNode: b.leases.nodeChanged, kindOffers: b.leases.offersChanged, kindLease: b.leases.leaseChanged,
	}
	for _, start := range []func() error{st.stream.open, b.logs.start, b.serveCalls, b.leases.join} {
		if err := start(); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func connect(opts Options, node string) (*nats.Conn, error) {
	logger, warn := opts.Logger, &rate.Sometimes{Interval: 10 * time.Second}
	options := []nats.Option{
		nats.Name("hubd " + node), nats.NoEcho(), nats.NoCallbacksAfterClientClose(),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.ReconnectWait(250 * time.Millisecond),
		// A write that waited for a reconnect would be stored long after its publisher was refused.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(patience),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { logger.Warn("lost the connection to NATS; reconnecting", "error", err) }),
		nats.ReconnectHandler(func(nc *nats.Conn) { logger.Info("reconnected to NATS", "nats", redact.URL(nc.ConnectedUrl())) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			warn.Do(func() { logger.Warn("NATS reports an error", "error", err) })
		}),
	}
	if opts.CredentialsFile != "" {
		credentials := nats.UserCredentials(opts.CredentialsFile)
		if err := credentials(new(nats.Options)); err != nil {
			return nil, misfitf("credentials_file: %w", err)
		}
		options = append(options, credentials)
	}
	// nats.go splits at commas, and would take the rest of a password for a server, and quote it.
	for _, server := range opts.URLs {
		if _, err := url.Parse(server); err != nil || strings.Contains(server, ",") {
			return nil, misfitf("cannot read the URL %s; give one server in each, and percent-encode punctuation in a password", redact.URL(server))
		}
	}
	nc, err := nats.Connect(strings.Join(opts.URLs, ","), options...)
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, misfitf("NATS at %s refuses this node (%w); check credentials_file, or the user and password in the URL", opts.servers(), err)
	}
	return nc, err
}

// Ready implements queue.Backend.
func (b *Backend) Ready() error {
	for _, s := range []*stream{b.store.state.stream, b.logs.data} {
		if err := s.health.problem(); err != nil {
			return unavailable(err)
		}
	}
	return b.Current()
}

// Close implements queue.Backend. The other nodes take over at once.
func (b *Backend) Close() error {
	b.leave()
	b.link.close()
	return nil
}

func (k *link) close() {
	k.cancel()
	k.nc.Close()
	k.workers.Wait()
}

// maxData is the most that one message carries beside its headers.
func (k *link) maxData() int {
	const headroom = 8 << 10
	return max(int(min(k.nc.MaxPayload(), 1<<20)), 2*headroom) - headroom
}

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool { return !await(ctx, nil, d) && ctx.Err() == nil }

// await reports whether something came from a channel in time.
func await(ctx context.Context, c <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-c:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

// signal wakes all who wait for a change. They take next before they look.
type signal struct {
	mu sync.Mutex
	c  chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.c == nil {
		s.c = make(chan struct{})
	}
	return s.c
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}

// until reports whether cond, which only a change can bring about, came to hold in time.
func (s *signal) until(ctx context.Context, d time.Duration, cond func() bool) bool {
	for deadline := time.Now().Add(d); ; {
		if next := s.next(); cond() {
			return true
		} else if !await(ctx, next, time.Until(deadline)) {
			return cond()
		}
	}
}
