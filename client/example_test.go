package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/schema"
)

func Example() {
	url, stop := startDaemon() // In a program, this is where hubd listens.
	defer stop()

	c, err := client.New(client.Options{URL: url, Token: os.Getenv("HUB_TOKEN")})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	// The context says how long to wait for a daemon that is down.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, event := range []string{`{"user":7,"action":"login"}`, `{"user":`} {
		switch err := c.Publish(ctx, "events", []byte(event)); {
		case err == nil:
			fmt.Println("on disk:", event)
		case errors.Is(err, client.ErrInvalid):
			fmt.Println("invalid:", event)
		default:
			fmt.Println("try again later:", err)
		}
	}

	n, err := c.Send(ctx, "events", []byte(`[{"user":8},{"user":9}]`), client.Array)
	fmt.Println(n, err)
	// Output:
	// on disk: {"user":7,"action":"login"}
	// invalid: {"user":
	// 2 <nil>
}

// startDaemon runs what hubd runs, with one queue.
func startDaemon() (url string, stop func()) {
	destination := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	dir := must(os.MkdirTemp("", "hub"))
	yaml := fmt.Appendf(nil, "listen: 127.0.0.1:0\nqueues: [{id: events, url: %q}]", destination.URL)
	config := must(schema.Parse(yaml, filepath.Join(dir, "hub.yaml"), schema.Options{}))
	h := must(hub.Open(context.Background(), config, hub.Options{Logger: slog.New(slog.DiscardHandler)}))
	return must(h.Listen()).URL, func() {
		_ = h.Close()
		destination.Close()
		_ = os.RemoveAll(dir)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
