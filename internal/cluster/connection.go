package cluster

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/internal/base/redact"
)

// connection is what the parts of a Backend share.
type connection struct {
	Options
	nc       *nats.Conn
	js       jetstream.JetStream
	versions serverVersions
	ctx      context.Context // ends with the Backend
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

func connect(opts Options, node string) (*connection, error) {
	c := &connection{Options: opts}
	options := c.natsOptions(node)
	if opts.CredentialsFile != "" {
		credentials := nats.UserCredentials(opts.CredentialsFile)
		if err := credentials(new(nats.Options)); err != nil {
			return nil, permanentf("credentials_file: %w", err)
		}
		options = append(options, credentials)
	}
	// nats.go splits at commas, and would take the rest of a password for a server, and quote it.
	for _, server := range opts.URLs {
		if _, err := url.Parse(server); err != nil || strings.Contains(server, ",") {
			return nil, permanentf("cannot read the URL %s; give one server in each, "+
				"and percent-encode punctuation in a password", redact.URL(server))
		}
	}
	nc, err := nats.Connect(strings.Join(opts.URLs, ","), options...)
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, permanentf("NATS at %s refuses this node (%w); "+
			"check credentials_file, or the user and password in the URL", opts.servers(), err)
	}
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		nc.Close()
		return nil, err
	}
	c.nc, c.js = nc, js
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

func (c *connection) natsOptions(node string) []nats.Option {
	warn := &rate.Sometimes{Interval: 10 * time.Second}
	return []nats.Option{
		nats.Name("hubd " + node), nats.NoEcho(), nats.NoCallbacksAfterClientClose(),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.ReconnectWait(250 * time.Millisecond),
		// A write that waited for a reconnect would be stored long after its publisher was refused.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(outageTimeout),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			c.Logger.Warn("lost the connection to NATS; reconnecting", "error", err)
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) {
			c.versions.recordConnected(nc)
			c.Logger.Info("reconnected to NATS", "nats", redact.URL(nc.ConnectedUrl()))
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			warn.Do(func() { c.Logger.Warn("NATS reports an error", "error", err) })
		}),
	}
}

// servers lists the configured URLs without their passwords.
func (o *Options) servers() string {
	masked := make([]string, len(o.URLs))
	for i, u := range o.URLs {
		masked[i] = redact.URL(u)
	}
	return strings.Join(masked, ", ")
}

func (c *connection) close() {
	c.cancel()
	c.nc.Close()
	c.workers.Wait()
}

// maxData is the most that one message carries beside its headers.
func (c *connection) maxData() int {
	const headroom = 8 << 10
	return max(int(min(c.nc.MaxPayload(), 1<<20)), 2*headroom) - headroom
}
