// Cluster runs three NATS servers, two hubd nodes and a small receiver, and
// shows that events outlive the node that took them. It needs only Go, and
// keeps its data in temporary folders. nats.conf is what the servers run on.
//
//	go run ./examples/cluster
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

const config = `listen: 127.0.0.1:0
auth: {admin_token: %s}
%squeues:
  - {id: events, url: %q, concurrency: 4, max_items: 100}
`

const next = `
Both nodes are running. Try this in another terminal:

  export PATH=%[1]s:"$PATH" HUB_TOKEN=%[2]s

  # Publish to one node, and ask the other who delivers what.
  curl -sS -H "Authorization: Bearer $HUB_TOKEN" -d '{"hello":"world"}' %[3]s/queues/events
  hubctl --server %[4]s status

  # Kill a NATS server. Within ten seconds the other two carry on.
  kill -9 %[5]d

Press Ctrl-C to stop.

`

func main() {
	exit := flag.Bool("exit", false, "stop once the sample events have arrived")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *exit)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, exit bool) (err error) {
	fmt.Fprintln(out, "Building hubd, hubctl and nats-server. The first time, this takes a few minutes.")
	bin, err := proc.Binaries()
	if err != nil {
		return err
	}
	servers, err := proc.NewNATS()
	if err != nil {
		return err
	}
	defer servers.Close()
	if err := servers.Start(); err != nil {
		return err
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A real receiver would answer 503 to a body that is cut off.
		fmt.Fprintf(out, "receiver: %s\n", strings.Join(strings.Fields(string(body)), " "))
	}))
	defer receiver.Close()

	token := rand.Text()
	yaml := fmt.Sprintf(config, token, servers.Config(), receiver.URL)
	fmt.Fprintf(out, "\nThree NATS servers are running. Both nodes start on this configuration:\n\n%s", yaml)
	a := &node{name: "A", out: out, bin: bin, token: token, config: yaml}
	b := &node{name: "B", out: out, bin: bin, token: token, config: yaml}
	defer func() { err = errors.Join(err, a.destroy(), b.destroy()) }()
	for _, step := range []func() error{
		a.start,
		b.start,
		func() error { return a.ctl("", "stop", "events", "--all") },
		func() error { return a.ctl(`{"order":1} {"order":2} {"order":3} {"order":4}`, "publish", "events") },
		func() error { return b.ctl("", "status") },
		func() error {
			fmt.Fprintln(out, "\nKilling node A, which took the events, and deleting its folder.")
			return a.destroy()
		},
		func() error { return b.ctl("", "start", "events", "--all") },
		func() error { return b.ctl("", "drain", "events") },
		func() error { return b.ctl("", "status") },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if exit {
		return nil
	}
	if err := a.start(); err != nil {
		return err
	}
	fmt.Fprintf(out, next, shellescape.Quote(bin), token, a.url, b.url, servers.Servers[0].Pid())
	<-ctx.Done()
	return nil
}

// node is a hubd with a folder of its own.
type node struct {
	name, bin, token, config string
	out                      io.Writer

	dir, url string
	process  *proc.Process
}

func (n *node) start() (err error) {
	n.dir, err = os.MkdirTemp("", "bulkhub")
	if err != nil {
		return err
	}
	file := filepath.Join(n.dir, "hub.yaml")
	if err := os.WriteFile(file, []byte(n.config), 0o600); err != nil {
		return err
	}
	n.process, err = proc.Start(exec.Command(filepath.Join(n.bin, "hubd"), "--config", file))
	if err != nil {
		return err
	}
	n.url, err = n.process.AwaitURL(proc.Listening)
	if err == nil {
		fmt.Fprintf(n.out, "\nNode %s is on %s.\n", n.name, n.url)
	}
	return err
}

func (n *node) ctl(stdin string, args ...string) error {
	fmt.Fprintf(n.out, "\n%s$ hubctl %s\n", n.name, strings.Join(args, " "))
	cmd := exec.Command(filepath.Join(n.bin, "hubctl"), append([]string{"--server", n.url}, args...)...)
	cmd.Env = append(cmd.Environ(), "HUB_TOKEN="+n.token)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), n.out, n.out
	return cmd.Run()
}

func (n *node) destroy() error {
	if n.process != nil {
		n.process.Stop(os.Kill)
	}
	return os.RemoveAll(n.dir)
}
