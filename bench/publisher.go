package main

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzip"
)

// patience is the time for one request to be accepted, retries included.
const patience = 20 * time.Second

// publisher sends a load's requests over its connections.
type publisher struct {
	load
	addr   string
	pools  [][]template // whole requests, for each connection
	zipped [][]byte     // with gzip, every request: compressed text cannot be renumbered

	next, acked atomic.Int64
	began       time.Time
	sent        []time.Time     // by request
	took        []time.Duration // by request, until its 2xx
}

// newPublisher prepares all that it can, so that run does little but send.
func newPublisher(l load, addr string, seed uint64) *publisher {
	p := &publisher{load: l, addr: addr, sent: make([]time.Time, l.requests), took: make([]time.Duration, l.requests)}
	rnd := rand.New(rand.NewPCG(seed, 0))
	if l.gzip {
		p.compress(l.bodies(rnd))
		return p
	}
	for range l.conns {
		pool := l.bodies(rnd)
		for i, body := range pool {
			pool[i] = newTemplate(p.request(body.text))
		}
		p.pools = append(p.pools, pool)
	}
	return p
}

func (p *publisher) compress(bodies []template) {
	var zipped bytes.Buffer
	zw := gzip.NewWriter(&zipped)
	for n := range p.requests {
		zipped.Reset()
		zw.Reset(&zipped)
		_, _ = zw.Write(bodies[n%len(bodies)].number(n * p.perRequest)) // to memory
		_ = zw.Close()
		p.zipped = append(p.zipped, p.request(zipped.Bytes()))
	}
}

func (p *publisher) request(body []byte) []byte {
	var headers strings.Builder
	for _, header := range p.headers {
		headers.WriteString(header + "\r\n")
	}
	if p.gzip {
		headers.WriteString("Content-Encoding: gzip\r\n")
	}
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\n"+
		"%sContent-Length: %d\r\n\r\n%s",
		p.path, p.addr, headers.String(), len(body), body)
}

// run publishes every request, each until it is answered with 2xx.
func (p *publisher) run() error {
	p.began = time.Now()
	errs := make([]error, p.conns)
	var wg sync.WaitGroup
	for c := range p.conns {
		wg.Go(func() { errs[c] = p.drive(c) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

func (p *publisher) drive(c int) error {
	conn := connection{addr: p.addr}
	defer conn.close()
	for turn := 0; ; turn++ {
		n := int(p.next.Add(1)) - 1
		if n >= p.requests {
			return nil
		}
		var wire []byte
		if p.gzip {
			wire = p.zipped[n]
		} else {
			wire = p.pools[c][turn%len(p.pools[c])].number(n * p.perRequest)
		}
		if p.pace > 0 {
			time.Sleep(time.Until(p.began.Add(time.Duration(n) * p.pace)))
		}
		p.sent[n] = time.Now()
		if err := conn.deliver(wire); err != nil {
			return fmt.Errorf("publishing: %w", err)
		}
		p.took[n] = time.Since(p.sent[n])
		p.acked.Add(1)
	}
}

// connection is a bare keep-alive client, far cheaper than net/http's.
type connection struct {
	addr  string
	conn  net.Conn
	in    *bufio.Reader
	reply bytes.Buffer // the body of the last failure
}

// deliver repeats a request until it gets a 2xx. Only a 4xx other than 429 is final.
func (c *connection) deliver(wire []byte) error {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		status, err := c.exchange(wire)
		if err == nil && status/100 == 2 {
			return nil
		}
		c.close()
		if err == nil {
			err = fmt.Errorf("status %d: %.300s", status, c.reply.Bytes())
		}
		if status/100 == 4 && status != http.StatusTooManyRequests || time.Since(began) > patience {
			return err
		}
	}
}

func (c *connection) exchange(wire []byte) (status int, err error) {
	if c.conn == nil {
		c.conn, err = net.Dial("tcp", c.addr)
		if err != nil {
			return 0, err
		}
		c.in = bufio.NewReader(c.conn)
	}
	_ = c.conn.SetDeadline(time.Now().Add(patience))
	if _, err := c.conn.Write(wire); err != nil {
		return 0, err
	}
	resp, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	keep := io.Discard
	if resp.StatusCode/100 != 2 {
		c.reply.Reset()
		keep = &c.reply
	}
	if _, err := io.Copy(keep, resp.Body); err != nil || resp.Close {
		c.close()
	}
	return resp.StatusCode, nil
}

func (c *connection) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}
