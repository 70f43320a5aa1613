package ctl

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	dialTimeout = 10 * time.Second
	// readTimeout bounds a plain GET. Orders and streams take as long as their queue is long.
	readTimeout  = 30 * time.Second
	maxErrorSize = 1 << 20
)

// Error is a refusal by the daemon. Its Code is the one in the HTTP reply.
type Error = fault.Error

// Target says where a daemon is: at Server if that is set, else at Socket.
type Target struct {
	// Socket is the path of the control socket.
	Socket string
	// Server is the daemon's http or https URL, and Token its admin token.
	Server, Token string
	// RootCAs replaces the system's authorities.
	RootCAs *x509.CertPool
}

// Client calls one daemon. It is safe for concurrent use.
type Client struct {
	target Target
	base   string
	http   *http.Client
}

// New returns a client. It connects at the first call.
func New(target Target) (*Client, error) {
	transport := &http.Transport{
		IdleConnTimeout:     30 * time.Second,
		TLSHandshakeTimeout: dialTimeout,
		ReadBufferSize:      streamBuffer,
	}
	c := &Client{target: target, base: "http://localhost", http: &http.Client{
		Transport: transport,
		// A redirect would turn an order into a GET, or carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if target.Server == "" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialSocket(ctx, target.Socket)
		}
		return c, nil
	}
	// The URL is not quoted, since it may hold a password.
	u, err := url.Parse(target.Server)
	if err != nil || !isServerURL(u) || strings.ContainsAny(target.Server, "?#") {
		return nil, fault.New(fault.Invalid, "the server must be a URL such as https://hub.example.org:7000, "+
			"with no password or query; the token goes in $HUB_TOKEN")
	}
	c.base = strings.TrimRight(u.String(), "/")
	transport.Proxy = http.ProxyFromEnvironment
	transport.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	transport.TLSClientConfig = &tls.Config{RootCAs: target.RootCAs, MinVersion: tls.VersionTLS12}
	return c, nil
}

func isServerURL(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil
}

// Target returns what the client was made with.
func (c *Client) Target() Target { return c.target }

// HTTP returns an HTTP client that reaches the daemon, and the URL that its
// routes are under. The caller adds the Target's token.
func (c *Client) HTTP() (client *http.Client, baseURL string) { return c.http, c.base }

// Close lets go of idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Path joins escaped segments: Path("api", "queues", id).
func Path(segments ...string) string {
	var path strings.Builder
	for _, s := range segments {
		path.WriteByte('/')
		if s == "." || s == ".." { // A server would resolve these.
			path.WriteString(strings.Repeat("%2E", len(s)))
		} else {
			path.WriteString(url.PathEscape(s))
		}
	}
	return path.String()
}

// Call sends in as JSON to a path, which may have a query, and decodes the
// reply into out. Either may be nil.
func (c *Client) Call(ctx context.Context, method, path string, in, out any) error {
	if method == http.MethodGet {
		var cancel context.CancelFunc
		late := fault.New(fault.Timeout, "hubd at %s did not answer in %s; look at its log", c.where(), readTimeout)
		ctx, cancel = context.WithTimeoutCause(ctx, readTimeout, late)
		defer cancel()
	}
	body, err := c.open(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	reply, err := io.ReadAll(body)
	if err != nil {
		return c.explain(ctx, err)
	}
	if out != nil && json.Unmarshal(reply, out) != nil {
		return c.foreign("its reply cannot be read")
	}
	return nil
}

// call is Call for a reply of type T.
func call[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	err = c.Call(ctx, method, path, in, &out)
	return out, err
}

// ndjson is a request's body that is sent as it is.
type ndjson []byte

func encodeBody(in any) (body []byte, contentType string, err error) {
	switch in := in.(type) {
	case nil:
		return nil, "", nil
	case ndjson:
		return in, "application/x-ndjson", nil
	default:
		body, err = json.Marshal(in)
		return body, "application/json", err
	}
}

// open returns the body of a 2xx reply.
func (c *Client) open(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	body, contentType, err := encodeBody(in)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if in != nil {
		req.Header.Set("Content-Type", contentType)
	}
	if c.target.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.target.Token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	if resp.StatusCode/100 == 2 {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	var refusal Error
	err = json.NewDecoder(io.LimitReader(resp.Body, maxErrorSize)).Decode(&refusal)
	if err != nil || refusal.Code == "" || refusal.Message == "" {
		return nil, c.foreign(fmt.Sprintf("it said %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	}
	if refusal.Code == fault.Unauthorized {
		refusal.Message += "\nSet $HUB_TOKEN to what `hubctl token` prints on the daemon's machine."
	}
	return nil, &refusal
}

func (c *Client) where() string {
	if c.target.Server != "" {
		return c.base
	}
	return c.target.Socket
}

func (c *Client) foreign(how string) error {
	return fault.New(fault.Unavailable,
		"%s does not answer as hubd does (%s); check the address, and any proxy in between", c.where(), how)
}

// explain turns a failure of the connection into advice.
func (c *Client) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	socket := c.target.Server == ""
	var format string
	switch {
	case socket && errors.Is(err, fs.ErrNotExist):
		format = "no hubd is running at %s: there is no such socket. " +
			"Start hubd, or say where it is with --config FILE, --socket PATH or --server URL"
	case socket && errors.Is(err, syscall.ECONNREFUSED):
		format = "no hubd is running at %s: nothing listens there, so it was probably killed. Start hubd again"
	case socket && errors.Is(err, fs.ErrPermission):
		format = "permission denied for %s. Run this as hubd's user or as root, or use --server URL with $HUB_TOKEN"
	case errors.Is(err, syscall.ECONNREFUSED):
		format = "nothing listens at %s. Start hubd, or compare the URL with `listen` in its configuration"
	case untrusted:
		format = "the certificate of %s is from an unknown authority. Name that authority with --ca-file"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		format = "the connection to %s broke before the reply was complete. " +
			"See `hubctl status` and hubd's log for what took effect"
	default:
		return fault.New(fault.Unavailable, "cannot reach hubd at %s: %v", c.where(), err)
	}
	return fault.New(fault.Unavailable, format, c.where())
}
