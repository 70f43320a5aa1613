package proc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATS is three servers on loopback, run on the configuration that examples/cluster ships.
type NATS struct {
	Servers [3]*NATSServer
	// Password is in the URLs.
	Password string

	// Storage is the limit of all three together, from the next Start. -1 is none.
	Storage string

	dir string
}

// NATSServer is one of the three, or a single server.
type NATSServer struct {
	*Process // the latest run

	Name, URL string
	// Binary is the nats-server that the next Start runs.
	Binary string

	args, env []string
}

// NATSBinary returns the path of nats-server: the release that go.mod names, built once and kept in Go's cache.
var NATSBinary = sync.OnceValues(func() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	var problem strings.Builder
	build := exec.Command("go", "tool", "-n", "nats-server")
	build.Dir, build.Stderr = root, &problem
	path, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("building nats-server: %w\n%s", err, &problem)
	}
	return strings.TrimSpace(string(path)), nil
})

// NewNATS prepares the servers, with their data in a new temporary folder until Close. It does not start them.
func NewNATS() (*NATS, error) {
	path, err := NATSBinary()
	if err != nil {
		return nil, err
	}
	root, err := Root()
	if err != nil {
		return nil, err
	}
	n := &NATS{Password: "p" + rand.Text(), Storage: "3GB"}
	addrs := make([]string, 2*len(n.Servers))
	for i := range addrs {
		addrs[i], err = FreeAddr()
		if err != nil {
			return nil, err
		}
	}
	var routes []string
	for i := range n.Servers {
		routes = append(routes, fmt.Sprintf(`"nats://route:%s@%s"`, n.Password, addrs[2*i+1]))
	}
	n.dir, err = os.MkdirTemp("", "nats")
	if err != nil {
		return nil, err
	}
	for i := range n.Servers {
		name := fmt.Sprint("nats", i+1)
		n.Servers[i] = &NATSServer{
			Name: name, URL: fmt.Sprintf("nats://bulkhub:%s@%s", n.Password, addrs[2*i]),
			Binary: path, args: []string{"--config", filepath.Join(root, "examples", "cluster", "nats.conf")},
			env: []string{
				"NATS_NAME=" + name, fmt.Sprintf("NATS_STORE=%q", filepath.Join(n.dir, name)),
				"NATS_PASSWORD=" + n.Password, "NATS_ROUTE_PASSWORD=" + n.Password,
				"NATS_LISTEN=" + addrs[2*i], "NATS_ROUTE_LISTEN=" + addrs[2*i+1],
				"NATS_ROUTES=[" + strings.Join(routes, ",") + "]",
			},
		}
	}
	return n, nil
}

// Start runs the servers that are not running. They elect a leader in their own time.
func (n *NATS) Start() error {
	for _, s := range n.Servers {
		if s.Process != nil && !s.Exited() {
			continue
		}
		cmd := exec.Command(s.Binary, s.args...)
		cmd.Env = slices.Concat(cmd.Environ(), s.env, []string{"NATS_STORAGE=" + n.Storage})
		p, err := Start(cmd)
		if err != nil {
			return err
		}
		s.Process = p
	}
	for _, s := range n.Servers {
		if err := s.awaitReady(); err != nil {
			return err
		}
	}
	return nil
}

func (s *NATSServer) awaitReady() error {
	return s.Await(func() bool { return strings.Contains(s.Stderr.String(), "Server is ready") })
}

// StartSingleNATS runs one server with JetStream, which keeps its files in dir. settings is added to its configuration.
func StartSingleNATS(binary, dir, settings string) (*NATSServer, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "nats.conf")
	if err := os.WriteFile(file, []byte("server_name: single\n"+settings), 0o600); err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(addr, ":")
	p, err := Start(exec.Command(binary, "--config", file, "--addr", host, "--port", port, "-js", "--store_dir", dir))
	if err != nil {
		return nil, err
	}
	s := &NATSServer{Process: p, Name: "single", URL: "nats://" + addr, Binary: binary}
	return s, s.awaitReady()
}

// URLs lists the servers.
func (n *NATS) URLs() (urls []string) {
	for _, s := range n.Servers {
		urls = append(urls, s.URL)
	}
	return urls
}

// Config is the cluster section of hubd's configuration.
func (n *NATS) Config() string {
	return fmt.Sprintf("cluster:\n  nats: [\"%s\"]\n", strings.Join(n.URLs(), `", "`))
}

// Leader returns the server that leads a stream.
func (n *NATS) Leader(stream string) (leader *NATSServer, err error) {
	nc, err := nats.Connect(strings.Join(n.URLs(), ","))
	if err != nil {
		return nil, err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	found := Poll(Patience, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		s, err := js.Stream(ctx, stream)
		if err != nil {
			return false
		}
		for _, server := range n.Servers {
			if server.Name == s.CachedInfo().Cluster.Leader {
				leader = server
			}
		}
		return leader != nil
	})
	if !found {
		return nil, errors.New("the stream " + stream + " has no leader")
	}
	return leader, nil
}

// Kill sends every server SIGKILL and waits for the end.
func (n *NATS) Kill() {
	for _, s := range n.Servers {
		if s.Process != nil {
			s.Stop(os.Kill)
		}
	}
}

// Close kills the servers and removes their data.
func (n *NATS) Close() error {
	n.Kill()
	return os.RemoveAll(n.dir)
}
