// Quickstart runs hubd beside a small receiver, publishes some events and shows
// them arriving in batches. It needs only Go, and keeps its data in a temporary folder.
//
//	go run ./examples/quickstart
package main

import (
	"context"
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
	"sync/atomic"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/term"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

const samples = 12

const config = `listen: 127.0.0.1:0     # any free port
queues:
  - id: events
    url: %s
    format: ndjson
    min_items: 5        # send once five events wait,
    max_interval: 1s    # or once the oldest has waited a second
    max_items: 5
`

const next = `
Every event was synced to disk before its publisher got an answer.
Try this in another terminal:

  export PATH=%[1]s:"$PATH" HUB_SOCKET=%[2]s

  # Publish an event, and look at the queue.
  curl -sS -d '{"hello":"world"}' %[3]s
  hubctl status

  # Pause delivery. Events wait on disk until it resumes.
  hubctl stop events
  curl -sS -d '{"hello":"again"}' %[3]s
  hubctl head events
  hubctl start events

  # The receiver refuses this one, so it is kept as a dead letter.
  curl -sS -d '{"hello":"poison"}' %[3]s
  hubctl drain events
  hubctl dead list events

Press Ctrl-C to stop.

`

func main() {
	exit := flag.Bool("exit", !term.IsTerminal(int(os.Stdin.Fd())),
		"stop once the sample events have arrived; this is the default when the input is not a terminal")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *exit)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, exit bool) error {
	fmt.Fprintln(out, "Building hubd and hubctl. The first time, this takes a minute or two.")
	bin, err := proc.Binaries()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bulkhub")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	destination := &receiver{out: out}
	server := httptest.NewServer(destination)
	defer server.Close()

	file, yaml := filepath.Join(dir, "hub.yaml"), fmt.Sprintf(config, server.URL)
	if err := os.WriteFile(file, []byte(yaml), 0o600); err != nil {
		return err
	}
	hubd, err := proc.Start(exec.Command(filepath.Join(bin, "hubd"), "--config", file))
	if err != nil {
		return err
	}
	defer hubd.Stop(syscall.SIGTERM)
	url, err := hubd.AwaitURL(proc.Listening)
	if err != nil {
		return err
	}
	url += "/queues/events"
	fmt.Fprintf(out, "\nhubd is running on %s:\n\n%s\n", file, yaml)
	fmt.Fprintf(out, "Publishing %d events, one a request, to %s\n\n", samples, url)

	for n := range samples {
		if err := publish(url, fmt.Sprintf(`{"order":%d,"status":"paid"}`, 1001+n)); err != nil {
			return err
		}
	}
	if err := hubd.Await(func() bool { return destination.events.Load() >= samples }); err != nil || exit {
		return err
	}

	fmt.Fprintf(out, next, shellescape.Quote(bin), shellescape.Quote(filepath.Join(dir, "hub-data", "hubd.sock")), url)
	select {
	case <-ctx.Done():
	case <-hubd.Done(): // Ctrl-C reaches it too
		if hubd.Wait() != 0 {
			return errors.New("hubd ended:\n" + proc.Tail(hubd.Stderr.String(), 2000))
		}
	}
	return nil
}

// publish is all that a program must do to hand an event over.
func publish(url, event string) error {
	resp, err := http.Post(url, "application/json", strings.NewReader(event))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusAccepted {
		return fmt.Errorf("hubd answered %s", resp.Status)
	}
	return nil
}

// receiver stands where Elasticsearch, or any other HTTP service, would.
type receiver struct {
	out    io.Writer
	events atomic.Int64
}

func (rc *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	events := strings.Split(strings.TrimSuffix(string(body), "\n"), "\n")
	if strings.Contains(string(body), "poison") {
		fmt.Fprintf(rc.out, "receiver: refused a batch of %d\n", len(events))
		http.Error(w, "this receiver takes no poison", http.StatusBadRequest)
		return
	}
	fmt.Fprintf(rc.out, "receiver: got a batch of %d\n    %s\n", len(events), strings.Join(events, "\n    "))
	rc.events.Add(int64(len(events)))
}
