package httpsink

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/schema"
)

// DialFunc opens a connection, as net.Dialer.DialContext does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// connSettings is all that decides whether two senders may share connections.
type connSettings struct {
	// host keeps one destination's failures from closing another's connections.
	host                      string
	connectTimeout            time.Duration
	verify                    bool
	caFile, certFile, keyFile string
	// withSystemCAs trusts the system's authorities as well as those in caFile.
	withSystemCAs bool
}

func connSettingsOf(q *schema.Queue, host string) connSettings {
	return connSettings{
		host: host, connectTimeout: q.ConnectTimeout,
		verify: q.TLSVerify, caFile: q.TLSCAFile, certFile: q.TLSCertFile, keyFile: q.TLSKeyFile,
	}
}

// connPool is an http.RoundTripper that follows its TLS files as they change.
type connPool struct {
	connSettings
	dial  DialFunc // nil: any address, through the environment's proxy
	users int      // guarded by sharedPools

	mu        sync.Mutex
	transport *http.Transport
	stamps    [3]fileStamp
	// lastWorked is the latest success, and lastShared the latest by any other sender.
	lastWorked, lastShared success
}

// success is a request that was delivered.
type success struct {
	by *Sender
	at time.Time
}

// trustedFor is how long one sender's success shows that a pool's connections are good.
const trustedFor = 20 * time.Second

type fileStamp struct{ modified, size int64 }

var sharedPools = struct {
	sync.Mutex
	m map[connSettings]*connPool
}{m: map[connSettings]*connPool{}}

// acquirePool returns a pool that the caller must release. One with its own dial is not shared.
func acquirePool(s connSettings, dial DialFunc) (*connPool, error) {
	sharedPools.Lock()
	defer sharedPools.Unlock()
	p := sharedPools.m[s]
	if p == nil || dial != nil {
		p = &connPool{connSettings: s, dial: dial}
		if _, err := p.current(); err != nil {
			return nil, err
		}
		if dial == nil {
			sharedPools.m[s] = p
		}
	}
	p.users++
	return p, nil
}

func (p *connPool) release() {
	sharedPools.Lock()
	p.users--
	last := p.users == 0
	if last && p.dial == nil {
		delete(sharedPools.m, p.connSettings)
	}
	sharedPools.Unlock()
	if last {
		p.closeIdle()
	}
}

func (p *connPool) worked(by *Sender) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lastWorked.by != by {
		p.lastShared = p.lastWorked
	}
	p.lastWorked = success{by, time.Now()}
}

// reconnect makes the next request look the host up and connect anew, unless the
// connections work for another sender. Closing one can cost its request the answer.
func (p *connPool) reconnect(failed *Sender) {
	p.mu.Lock()
	other := p.lastWorked
	if other.by == failed {
		other = p.lastShared
	}
	p.mu.Unlock()
	if time.Since(other.at) > trustedFor {
		p.closeIdle()
	}
}

func (p *connPool) closeIdle() {
	p.mu.Lock()
	t := p.transport
	p.mu.Unlock()
	t.CloseIdleConnections()
}

// RoundTrip sends one request, and follows no redirect.
func (p *connPool) RoundTrip(req *http.Request) (*http.Response, error) {
	t, loadErr := p.current()
	resp, err := t.RoundTrip(req)
	if err != nil && loadErr != nil {
		err = fmt.Errorf("%w (the former TLS files are still in use: %w)", err, loadErr)
	}
	return resp, err
}

// current returns the transport for the TLS files as they are now. If they do
// not load, as in the middle of a rotation, it returns the former one and the error.
func (p *connPool) current() (*http.Transport, error) {
	var stamps [3]fileStamp
	for i, name := range [...]string{p.caFile, p.certFile, p.keyFile} {
		if name == "" {
			continue
		}
		if info, err := os.Stat(name); err == nil {
			stamps[i] = fileStamp{info.ModTime().UnixNano(), info.Size()}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transport != nil && stamps == p.stamps {
		return p.transport, nil
	}
	config, err := p.loadTLS()
	if err != nil {
		return p.transport, err
	}
	if p.transport != nil {
		go p.transport.CloseIdleConnections()
	}
	p.transport, p.stamps = p.newTransport(config), stamps
	return p.transport, nil
}

func (p *connPool) loadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: !p.verify}
	if p.caFile != "" {
		pem, err := os.ReadFile(p.caFile)
		if err != nil {
			return nil, fmt.Errorf("tls_ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if p.withSystemCAs {
			system, _ := x509.SystemCertPool() // A system without any leaves only those of the file.
			config.RootCAs = cmp.Or(system, config.RootCAs)
		}
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls_ca_file: %s holds no PEM certificate", p.caFile)
		}
	}
	if p.certFile != "" || p.keyFile != "" {
		cert, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
		if err != nil {
			return nil, fmt.Errorf("tls_cert_file and tls_key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}

// newTransport speaks HTTP/1.1 only. A request that times out then takes its
// connection with it, where HTTP/2 would send the retry down the same dead one.
func (p *connPool) newTransport(config *tls.Config) *http.Transport {
	t := &http.Transport{
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    p.connectTimeout,
		DisableCompression:     true,
		MaxIdleConns:           1024,
		MaxIdleConnsPerHost:    mostNewRequests,
		IdleConnTimeout:        20 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
		WriteBufferSize:        2 * smallBody,
	}
	dial := p.dial
	if dial == nil {
		dial, t.Proxy = new(net.Dialer).DialContext, http.ProxyFromEnvironment
	}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if p.connectTimeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, p.connectTimeout)
			defer cancel()
		}
		c, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		openConnections.Add(1)
		return &bodyConn{Conn: c, closed: make(chan struct{})}, nil
	}
	return t
}

// bodyConn is a connection that is good at large request bodies.
type bodyConn struct {
	net.Conn
	closed chan struct{}
	once   sync.Once
}

// ReadFrom writes a Body at once, where net/http would copy it 32 KiB at a time.
func (c *bodyConn) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if body, ok := limited.R.(*bodyReader); ok && body.size == limited.N {
			n, err := body.sendTo(c.Conn)
			limited.N -= n
			if err != nil {
				c.awaitAnswer()
			}
			return n, err
		}
	}
	return io.Copy(struct{ io.Writer }{c}, r)
}

func (c *bodyConn) Write(b []byte) (int, error) {
	const longestAlert = 128 // Closing a TLS connection writes one, and must not wait.
	n, err := c.Conn.Write(b)
	if err != nil && len(b) > longestAlert {
		c.awaitAnswer()
	}
	return n, err
}

// awaitAnswer holds back the error of a body that the server hung up on. Servers
// do that after answering 413, and net/http would report the broken pipe in place
// of the answer, so the batch would never be split.
func (c *bodyConn) awaitAnswer() {
	select {
	case <-c.closed:
	case <-time.After(time.Second):
	}
}

func (c *bodyConn) Close() error {
	c.once.Do(func() {
		openConnections.Add(-1)
		close(c.closed)
	})
	return c.Conn.Close()
}
