package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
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
	servers, err = proc.NewNATS()
	if err == nil {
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
	logger := slog.New(slog.NewTextHandler(&c.logs, nil))
	c.options = Options{URLs: servers.URLs(), Name: rand.Text(), Replicas: 3, Logger: logger, uncapped: true}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.logs.String())
		}
	})
	return c
}

// newSingleServerCluster is for a test that needs no replicas, or a server with settings of its own.
func newSingleServerCluster(t *testing.T, settings string) *cluster {
	c := newCluster(t)
	c.useSingleServer(sure(proc.NATSBinary()), settings)
	return c
}

func (c *cluster) useSingleServer(binary, settings string) {
	c.Helper()
	server, err := proc.StartSingleNATS(binary, c.TempDir(), settings)
	c.must(err)
	c.Cleanup(func() { server.Stop(os.Kill) })
	c.options.URLs, c.options.Replicas, c.options.uncapped = []string{server.URL}, 1, false
}

// newServers prepares three servers for one test.
func newServers(t *testing.T) *proc.NATS {
	own := sure(proc.NewNATS())
	t.Cleanup(func() { _ = own.Close() })
	return own
}

// wantRefusal requires a node to fail to start, without waiting, for a reason that contains why.
func (c *cluster) wantRefusal(why string) {
	c.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), proc.Patience)
	defer cancel()
	b, err := Open(ctx, c.options)
	if err == nil {
		_ = b.Close()
	}
	if !errors.As(err, new(permanentError)) || !strings.Contains(err.Error(), why) {
		c.Fatalf("want an error about %q, got %v", why, err)
	}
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
	b.heartbeatMu.Lock()
	b.store.state.stream.applyMu.Lock()
	return sync.OnceFunc(func() {
		b.store.state.stream.applyMu.Unlock()
		b.heartbeatMu.Unlock()
	})
}
