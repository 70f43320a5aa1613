// Package clustertest gives a test in-process cluster nodes on a real NATS server.
// The server is a single one that does not sync, so it starts and answers quickly.
package clustertest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"testing"

	"github.com/bulkhub/bulkhub/internal/cluster"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// Server is a NATS server that ends with the test that started it.
type Server struct {
	// URL is for a configuration's cluster.nats, beside replicas: 1.
	URL string
}

// settings limit each stream, or the first cluster would reserve most of the server's storage.
const settings = `
jetstream {max_file_store: 1000TB}
accounts {A {users: [{user: a, password: a}], jetstream {disk_max_stream_bytes: 4GB}}}
no_auth_user: a
`

// Start runs a server.
func Start(t testing.TB) Server {
	t.Helper()
	binary, err := proc.NATSBinary()
	if err != nil {
		t.Fatal(err)
	}
	server, err := proc.StartSingleNATS(binary, t.TempDir(), settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Stop(os.Kill) })
	return Server{URL: server.URL}
}

// Cluster is the streams of one cluster. Any number of clusters can share a Server.
type Cluster struct {
	// Options is what the next Open uses.
	Options cluster.Options
}

// NewCluster returns an empty cluster whose nodes log nothing.
func (s Server) NewCluster() *Cluster {
	return &Cluster{Options: cluster.Options{
		URLs: []string{s.URL}, Name: rand.Text(), Replicas: 1, Logger: slog.New(slog.DiscardHandler),
	}}
}

// Open joins a node, which the caller closes. Opening again is a restart, or a second node.
// Unlike a lone machine, a node starts a job a few milliseconds after Compete has returned.
func (c *Cluster) Open(t testing.TB) *cluster.Backend {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), proc.Patience)
	defer cancel()
	node, err := cluster.Open(ctx, c.Options)
	if err != nil {
		t.Fatal(err)
	}
	return node
}
