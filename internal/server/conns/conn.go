package conns

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// progressBytes is how much a client must send to count as moving. A trickle does not.
const progressBytes = 16 << 10

const notWaiting = 0

var epoch = time.Now().Add(-time.Hour)

// now returns monotonic nanoseconds, and never notWaiting.
func now() int64 { return int64(time.Since(epoch)) }

// conn knows whether the server is waiting for its client, and since when.
//
// While a handler works, net/http reads too, but only to learn whether the client hangs up. It clears
// the read deadline first. So a read means that the server is waiting only if there is a deadline.
type conn struct {
	*net.TCPConn
	listener *Listener

	hasDeadline  atomic.Bool
	waitingSince atomic.Int64 // notWaiting, unless a Read or a Write is waiting for the client

	// The rest belongs to the goroutine that serves the connection.
	lastProgress  int64 // when the wait for this request began, or progressBytes last arrived
	sinceProgress int64 // the bytes that were read since then
	inHeader      bool
	headerBytes   int64
	hasLongHeader bool
}

// TrackState is the ConnState of an http.Server that serves a Listener, with or without TLS.
func TrackState(served net.Conn, state http.ConnState) {
	if encrypted, ok := served.(*tls.Conn); ok {
		served = encrypted.NetConn()
	}
	c := served.(*conn)
	switch state {
	case http.StateActive:
		c.inHeader = false
	case http.StateIdle:
		c.awaitRequest()
	}
}

func (c *conn) awaitRequest() {
	c.noteProgress()
	c.inHeader = true
	c.headerBytes = 0
	if c.hasLongHeader {
		c.hasLongHeader = false
		c.listener.removeLongHeader(c)
	}
}

func (c *conn) noteProgress() {
	c.lastProgress = now()
	c.sinceProgress = 0
}

func (c *conn) SetReadDeadline(at time.Time) error {
	c.hasDeadline.Store(!at.IsZero())
	return c.TCPConn.SetReadDeadline(at)
}

func (c *conn) Read(p []byte) (int, error) {
	if !c.hasDeadline.Load() {
		return c.TCPConn.Read(p)
	}
	if c.inHeader && !c.hasLongHeader && c.headerBytes >= c.listener.longHeader {
		c.hasLongHeader = true
		c.listener.addLongHeader(c)
	}
	c.waitingSince.Store(c.lastProgress)
	n, err := c.TCPConn.Read(p)
	c.waitingSince.Store(notWaiting)

	c.headerBytes += int64(n)
	c.sinceProgress += int64(n)
	if c.sinceProgress >= progressBytes {
		c.noteProgress()
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.waitingSince.Store(now())
	n, err := c.TCPConn.Write(p)
	c.waitingSince.Store(notWaiting)
	return n, err
}

func (c *conn) Close() error {
	err := c.TCPConn.Close()
	c.listener.remove(c)
	return err
}
