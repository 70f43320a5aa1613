// Package conns keeps idle and stalled clients from using up the daemon's descriptors and memory.
// When a listener is full it closes the connections that have kept it waiting longest, so that
// a client with something to send always gets through.
package conns

import (
	"cmp"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	maxConnections = 8192 // for each listener
	// grace is how long a connection may keep the server waiting before it can be closed to make room.
	grace      = 250 * time.Millisecond
	retryEvery = 10 * time.Millisecond

	// maxLongHeaders is how many connections may hold a request's header of more than longHeader bytes.
	maxLongHeaders = 256
	longHeader     = 8 << 10
	// tlsAllowance is for the handshake, and for a first record that holds the start of the body too.
	tlsAllowance = 20 << 10
)

// Capacity returns how many connections each of a number of listeners may hold. Together they get
// half of the process's descriptors. The rest are for storage, deliveries and the control socket.
func Capacity(listeners int) (int, error) {
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return 0, err
	}
	return int(min(descriptors.Cur/2/uint64(listeners), maxConnections)), nil
}

// Options configure a Listener.
type Options struct {
	Capacity int
	// TLS says that the connections carry TLS, whose bytes are not all header.
	TLS bool
	// Evicted is told how many connections were closed to make room.
	Evicted func(count int)
}

// Listener is for an http.Server that has a ReadTimeout, and TrackState as its ConnState.
type Listener struct {
	*net.TCPListener
	opts       Options
	longHeader int64

	mu          sync.Mutex
	open        set
	longHeaders set // those of the open connections whose request has a long header
	closed      bool
}

type set map[*conn]struct{}

// Limit wraps a listener.
func Limit(listener *net.TCPListener, opts Options) *Listener {
	l := &Listener{TCPListener: listener, opts: opts, longHeader: longHeader, open: set{}, longHeaders: set{}}
	if opts.TLS {
		l.longHeader += tlsAllowance
	}
	return l
}

// Accept returns the next connection once there is room for it. Later clients wait in the kernel's backlog.
func (l *Listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	c := &conn{TCPConn: tcp, listener: l}
	for {
		added, closed := l.add(c)
		switch {
		case added:
			c.awaitRequest()
			return c, nil
		case closed:
			_ = tcp.Close() // It was never served.
			return nil, net.ErrClosed
		}
		// Making room for many at once spares the next clients the search.
		if l.evict(l.open, l.opts.Capacity/16+1, grace) == 0 {
			time.Sleep(retryEvery)
		}
	}
}

// Close stops accepting. Open connections stay open.
func (l *Listener) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	return l.TCPListener.Close()
}

func (l *Listener) add(c *conn) (added, closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) >= l.opts.Capacity {
		return false, l.closed
	}
	l.open[c] = struct{}{}
	return true, false
}

func (l *Listener) remove(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, c)
	delete(l.longHeaders, c)
}

// addLongHeader notes that a connection's header is long, and makes room if too many are.
// It gives no grace, since an honest client sends its header all at once.
func (l *Listener) addLongHeader(c *conn) {
	l.mu.Lock()
	if _, open := l.open[c]; open {
		l.longHeaders[c] = struct{}{}
	}
	excess := len(l.longHeaders) - maxLongHeaders
	l.mu.Unlock()
	if excess > 0 {
		l.evict(l.longHeaders, excess, 0)
	}
}

func (l *Listener) removeLongHeader(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.longHeaders, c)
}

// evict closes up to most of the connections that have kept the server waiting
// for at least minWait, longest first. It returns how many it closed.
func (l *Listener) evict(among set, most int, minWait time.Duration) int {
	type candidate struct {
		conn  *conn
		since int64
	}
	var candidates []candidate
	latest := now() - int64(minWait)
	l.mu.Lock()
	for c := range among {
		since := c.waitingSince.Load()
		if since != notWaiting && since <= latest {
			candidates = append(candidates, candidate{c, since})
		}
	}
	l.mu.Unlock()
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })
	candidates = candidates[:min(most, len(candidates))]
	for _, victim := range candidates {
		_ = victim.conn.Close() // It may have just closed by itself.
	}
	if len(candidates) > 0 {
		l.opts.Evicted(len(candidates))
	}
	return len(candidates)
}
