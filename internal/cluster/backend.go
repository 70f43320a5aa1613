// Package cluster is the queue.Backend that several nodes share. NATS JetStream
// stores and replicates; all agreement between nodes is compare-and-swap on it.
//
// There are two streams, however many queues there are. The log stream holds the
// logs, a subject each. The state stream holds keys, cursors, leases and heartbeats,
// and every node keeps a copy of it in memory. NATS republishes each stored message
// to all nodes, which this package calls news. docs/cluster.md describes the messages.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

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

	heartbeatEvery time.Duration // replaced by tests
	uncapped       bool          // set by tests whose clusters share servers, so that none measures their storage
}

// Backend is one node's connection to a cluster.
type Backend struct {
	*store
	*leases
	*logs
	connection *connection
}

var (
	_ queue.Backend       = (*Backend)(nil)
	_ queue.Shared        = (*Backend)(nil)
	_ queue.Writer        = (*Backend)(nil)
	_ queue.SpaceReporter = (*Backend)(nil)
)

// Open joins a cluster. It makes the streams if they are new, and migrates them
// if they have the earlier format. It waits for NATS until ctx ends, since a node
// that does not know the registrations would turn away events that have a subscriber.
func Open(ctx context.Context, opts Options) (*Backend, error) {
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	if opts.heartbeatEvery == 0 {
		opts.heartbeatEvery = heartbeatEvery
	}
	warn := rate.Sometimes{Interval: 10 * time.Second}
	for {
		b, err := join(ctx, opts)
		if err == nil {
			for _, s := range b.streams() {
				s.warnOfSettings()
			}
			server := redact.URL(b.connection.nc.ConnectedUrl())
			opts.Logger.Info("joined the cluster", "name", opts.Name, "node", b.Node(), "nats", server)
			return b, nil
		}
		if errors.As(err, new(permanentError)) {
			return nil, fmt.Errorf("cluster: %w", err)
		}
		warn.Do(func() { opts.Logger.Warn("waiting for NATS JetStream", "nats", opts.servers(), "error", err) })
		if !sleep(ctx, 250*time.Millisecond) {
			return nil, fmt.Errorf("cluster: stopped while waiting for NATS at %s: %w", opts.servers(), ctx.Err())
		}
	}
}

// permanentError is a reason not to start that waiting will not mend.
type permanentError struct{ error }

func permanentf(format string, args ...any) error { return permanentError{fmt.Errorf(format, args...)} }

// join makes one attempt to become a member.
func join(ctx context.Context, opts Options) (*Backend, error) {
	node := newNodeName()
	conn, err := connect(opts, node)
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, conn.cancel)
	defer stopWatching()

	b := newBackend(conn, node)
	steps := []func() error{
		b.checkServers, // before anything is made on a server that is too old
		b.store.state.stream.open,
		b.logs.data.open,
		b.watchServers,
		b.migrate,
		b.logs.start,
		b.serveCalls,
		b.leases.join,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			conn.close()
			return nil, err
		}
	}
	return b, nil
}

func newBackend(conn *connection, node string) *Backend {
	st := newState(conn)
	b := &Backend{connection: conn, store: newStore(st), leases: newLeases(st, node)}
	b.logs = newLogs(st, b.leases)
	b.leases.logs = b.logs
	b.leases.flushWatchers = b.store.flushWatchers
	b.store.propagate = b.leases.propagate
	st.hooks = map[string]func(string, entry){
		kindKey:    b.store.changed,
		kindCursor: b.logs.cursorChanged,
		kindNode:   b.leases.nodeChanged,
		kindOffers: b.leases.offersChanged,
		kindLease:  b.leases.leaseChanged,
	}
	return b
}

func (b *Backend) streams() []*stream { return []*stream{b.store.state.stream, b.logs.data} }

// Ready implements queue.Backend.
func (b *Backend) Ready() error {
	if err := b.connection.versions.check(); err != nil {
		return err
	}
	for _, s := range b.streams() {
		if err := s.health.problem(); err != nil {
			return unavailable(err)
		}
	}
	return b.Current()
}

// Close implements queue.Backend. The other nodes take over at once.
func (b *Backend) Close() error {
	b.leave()
	b.connection.close()
	return nil
}
