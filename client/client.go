// Package client publishes events to a running hubd. A call returns once its
// events are synced to disk, and rides out restarts of the daemon.
//
// Every request has an idempotency key, so a retry gives its events the ids
// that they had: a queue with format: elasticsearch then indexes each once.
// Any other destination may get the events of a retried request twice.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/gather"
)

// What an error matches with errors.Is. Package hub has the same values.
var (
	// ErrInvalid is data that the queue will never take: malformed, or too large.
	ErrInvalid = fault.ErrInvalid
	// ErrNoQueue is an id that no configured queue has.
	ErrNoQueue = fault.ErrNoQueue
	// ErrDenied is a missing or wrong token, a socket that this user may not
	// open, a certificate that is not trusted, or an event for an index that
	// the queue's `indices` do not allow.
	ErrDenied = fault.ErrDenied
	// ErrFull is a queue that was at its max_size until the context ended.
	ErrFull = fault.ErrFull
	// ErrUnavailable is a daemon that could not be reached, or could not store,
	// until the context ended; or a closed Client.
	ErrUnavailable = fault.ErrUnavailable
)

// Options say where the daemon is. Set URL or Socket.
type Options struct {
	// URL is like http://127.0.0.1:7000, and Token is the publish token or the admin token.
	URL, Token string
	// Socket is the path of the control socket, which needs no token.
	Socket string
	// Transport, if set, makes the connections: for a private authority, say.
	Transport http.RoundTripper
	// OnRetry, if set, is told of each failure that will be retried, and of the
	// wait before that. Several goroutines may call it at once.
	OnRetry func(err error, wait time.Duration)
}

// Client publishes to one daemon. It is safe for concurrent use, and is fastest when shared.
type Client struct {
	opts     Options
	http     *http.Client
	base     string
	gatherer *gather.Gatherer
	failing  sync.Map // the latest error of each queue whose requests are being retried

	closing context.Context
	close   context.CancelFunc
}

// New returns a Client. It connects at the first call.
func New(opts Options) (*Client, error) {
	if (opts.URL == "") == (opts.Socket == "") {
		return nil, errors.New("client: set either URL or Socket")
	}
	if len(opts.Socket) >= len(syscall.RawSockaddrUnix{}.Path) && opts.Transport == nil {
		return nil, errors.New("client: the path of Socket is too long for a socket address; " +
			"give a relative path or a symbolic link")
	}
	// The URL is not quoted, since it may hold a password.
	base := strings.TrimRight(cmp.Or(opts.URL, "http://localhost"), "/")
	if !isBaseURL(base) {
		return nil, errors.New("client: URL must be like https://hub.example.org:7000, with no password or query; " +
			"the token goes in Token")
	}
	if opts.Transport == nil {
		opts.Transport = newTransport(opts.Socket)
	}
	c := &Client{opts: opts, base: base, http: &http.Client{
		Transport: opts.Transport,
		// A redirect could turn the POST into a GET that succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.closing, c.close = context.WithCancel(context.Background())
	c.gatherer = gather.New(func(ctx context.Context, queue string, batch []byte) (gather.Receipt, error) {
		return c.post(ctx, queue, "/_batch", batch)
	})
	return c, nil
}

func newTransport(socket string) *http.Transport {
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer.DialContext,
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     30 * time.Second,
	}
	if socket != "" {
		t.Proxy = nil
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
	}
	return t
}

// Publish stores data in a queue, and returns nil only once it is synced. Data
// is read as the body of POST /queues/{id} is: usually one JSON event, or any
// bytes for a queue with format: custom. It is neither changed nor kept.
// Concurrent calls share requests, but not mistakes.
//
// While the daemon is down or the queue is full, Publish retries until the
// context ends. The error then matches both the context's and the latest
// failure, and the data may or may not be stored.
func (c *Client) Publish(ctx context.Context, queue string, data []byte) error {
	return c.explain(ctx, queue, c.gatherer.Publish(ctx, queue, data))
}

// Split says how Send's body is cut into events.
type Split string

// The ways to split. The zero value leaves it to the queue's format.
const (
	// Array makes an event of each element of a JSON array.
	Array Split = "array"
	// Lines and CSV make an event of each line or record, for format: custom.
	Lines Split = "lines"
	CSV   Split = "csv"
)

// Send is Publish for a body of many events. The body goes in a request of its
// own, without a copy, and Send returns how many events it held.
func (c *Client) Send(ctx context.Context, queue string, body []byte, split Split) (int, error) {
	if c.closing.Err() != nil {
		return 0, gather.ErrClosed
	}
	var query string
	if split != "" {
		query = "?split=" + url.QueryEscape(string(split))
	}
	open, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.closing, func() { cancel(gather.ErrClosed) })()
	receipt, err := c.post(open, queue, query, body)
	return receipt.Accepted, c.explain(ctx, queue, err)
}

// explain adds to a context's error what it was waiting for.
func (c *Client) explain(ctx context.Context, queue string, err error) error {
	if err == nil || ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)) && !errors.Is(err, ctx.Err()) {
		return err
	}
	if failure, ok := c.failing.Load(queue); ok {
		return fmt.Errorf("%w: %w", ctx.Err(), failure.(error))
	}
	return ctx.Err()
}

// Close ends the calls in progress with ErrUnavailable, and lets go of the
// connections. There is nothing to flush: a call that has returned nil is stored.
func (c *Client) Close() {
	c.close()
	c.gatherer.Close()
	c.http.CloseIdleConnections()
}

func isBaseURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return false
	}
	return u.Host != "" && u.User == nil && !strings.ContainsAny(text, "?#")
}
