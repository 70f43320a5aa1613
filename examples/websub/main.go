// Websub runs hubd as a WebSub hub beside a subscriber that logs what it gets,
// and publishes advice to the topic "advice". It needs only Go.
//
//	go run ./examples/websub
package main

import (
	"context"
	"crypto/rand"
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
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

const config = `listen: %[1]s
auth: {publish_token: "${PUBLISH_TOKEN}"}
websub:
  url: http://%[1]s/hub
  topics: [advice]
  allow_networks: [127.0.0.1]   # only because this subscriber is on the same machine
`

var advice = []string{
	"Sync first, then answer.",
	"A backup is what you have restored at least once.",
	"Read the error message before you restart anything.",
}

func main() {
	every := flag.Duration("every", time.Second, "the pause between two pieces of advice")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *every)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "websub:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, every time.Duration) error {
	dir, err := os.MkdirTemp("", "bulkhub")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	token := rand.Text()
	hubd, err := startHub(out, dir, token)
	if err != nil {
		return err
	}
	defer hubd.Stop(syscall.SIGTERM)
	hub, err := hubd.AwaitURL(proc.Listening)
	if err != nil {
		return err
	}

	reader := &subscriber{out: out, topic: "advice", secret: rand.Text()}
	site := httptest.NewServer(reader)
	defer site.Close()
	if err := reader.subscribe(hub+"/hub", site.URL+"/inbox"); err != nil {
		return err
	}
	for _, text := range advice {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(every):
		}
		if err := publish(hub, token, text); err != nil {
			return err
		}
	}
	return hubd.Await(func() bool { return int(reader.updates.Load()) >= len(advice) })
}

func startHub(out io.Writer, dir, token string) (*proc.Process, error) {
	fmt.Fprintln(out, "Building hubd. The first time, this takes a minute or two.")
	bin, err := proc.Binaries()
	if err != nil {
		return nil, err
	}
	addr, err := proc.FreeAddr()
	if err != nil {
		return nil, err
	}
	file, yaml := filepath.Join(dir, "hub.yaml"), fmt.Sprintf(config, addr)
	if err := os.WriteFile(file, []byte(yaml), 0o600); err != nil {
		return nil, err
	}
	fmt.Fprintf(out, "\n%s\n", yaml)
	cmd := exec.Command(filepath.Join(bin, "hubd"), "--config", file)
	cmd.Env = append(cmd.Environ(), "PUBLISH_TOKEN="+token)
	return proc.Start(cmd)
}

// publish is all that a publisher does. The hub answers once the content is on disk.
func publish(hub, token, text string) error {
	req, err := http.NewRequest(http.MethodPost, hub+"/topics?topic=advice", strings.NewReader(text))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "text/plain; charset=utf-8")
	return send(req, http.StatusNoContent)
}

func send(req *http.Request, want int) error {
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != want {
		why, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("the hub answered %s: %s", resp.Status, why)
	}
	return nil
}
