package hub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/schema"
)

func ExampleHub_Publish() {
	arrived := make(chan []byte, 1)
	destination := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		arrived <- body
	}))
	defer destination.Close()
	dir, err := os.MkdirTemp("", "hub")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	// schema.Load reads a file instead. The data goes in hub-data, beside it.
	yaml := fmt.Appendf(
		nil,
		"queues: [{id: mail, url: %q, format: jsonarray, min_items: 2, max_items: 500}]",
		destination.URL,
	)
	config, err := schema.Parse(yaml, filepath.Join(dir, "hub.yaml"), schema.Options{})
	if err != nil {
		panic(err)
	}
	h, err := hub.Open(context.Background(), config, hub.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		panic(err)
	}
	defer h.Close()

	for _, event := range []string{`{"to":"a@example.org"}`, `to=b`, `{"to":"c@example.org"}`} {
		switch err := h.Publish(context.Background(), "mail", []byte(event)); {
		case err == nil:
			fmt.Println("on disk:", event)
		case errors.Is(err, hub.ErrInvalid):
			fmt.Println("invalid:", event)
		default:
			panic(err)
		}
	}
	fmt.Printf("delivered: %s\n", <-arrived)
	// Output:
	// on disk: {"to":"a@example.org"}
	// invalid: to=b
	// on disk: {"to":"c@example.org"}
	// delivered: [{"to":"a@example.org"},{"to":"c@example.org"}]
}
