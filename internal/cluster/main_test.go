package cluster

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/queuetest"
)

// servers are shared: each test has a cluster name of its own on them.
var servers *proc.NATS

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // They mostly wait.
	var err error
	if servers, err = proc.NewNATS(); err == nil {
		servers.Storage = "-1" // Or the first cluster would reserve most of it.
		err = servers.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer servers.Close()
	m.Run()
}

func TestConformance(t *testing.T) {
	t.Parallel()
	queuetest.Run(t, func(t *testing.T) func() queue.Backend {
		c := newCluster(t)
		return func() queue.Backend { return c.open() }
	})
}

// cluster is the nodes of one test.
type cluster struct {
	*testing.T
	options Options
	logs    proc.Buffer
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{T: t}
	c.options = Options{URLs: servers.URLs(), Name: rand.Text(), Replicas: 3, Logger: slog.New(slog.NewTextHandler(&c.logs, nil))}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.logs.String())
		}
	})
	return c
}

func (c *cluster) open() *Backend {
	c.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), proc.Patience)
	defer cancel()
	b, err := Open(ctx, c.options)
	c.must(err)
	return b
}

// node opens a Backend that closes with the test.
func (c *cluster) node() *Backend {
	c.Helper()
	b := c.open()
	c.Cleanup(func() { _ = b.Close() })
	return b
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) log(b *Backend, name string) queue.Log {
	c.Helper()
	log, err := b.OpenLog(queue.LogOptions{Name: name})
	c.must(err)
	return log
}

// freeze stops a node's heartbeats, and with them its knowledge that it has lost its leases.
func freeze(b *Backend) (thaw func()) {
	b.beatMu.Lock()
	b.store.state.stream.applyMu.Lock()
	return sync.OnceFunc(func() {
		b.store.state.stream.applyMu.Unlock()
		b.beatMu.Unlock()
	})
}
