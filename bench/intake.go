package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/client"
	"github.com/bulkhub/bulkhub/hub"
	"github.com/bulkhub/bulkhub/schema"
)

// The other ways in, each with the events of bulk.
func init() {
	actions := func(line, path string) load {
		l := bulkLoad
		l.queue, l.path = elasticsearch, path
		l.generate = func(b []byte, rnd *rand.Rand, size int) []byte {
			return appendEvent(append(append(b, line...), '\n'), rnd, size)
		}
		return l
	}
	for _, sc := range []scenario{
		{
			name: "bulk-route", about: "bulk as _bulk actions, into format elasticsearch",
			run: actions(`{"create":{"_index":"bench"}}`, "/queues/q0/_bulk").run,
		},
		{
			name: "bulk-route-rewrite", about: "the same, with the index in the URL",
			run: actions(`{"create":{}}`, "/queues/q0/bench/_bulk").run,
		},
		{name: "client", about: "package client, one event a call from 4,000 goroutines", run: viaClient},
		{name: "embedded", about: "Hub.Publish in this process, one event a call from 4,000 goroutines", run: viaHub},
	} {
		sc.group, sc.base = "intake", "bulk"
		register(sc)
	}
}

func viaClient(t *trial) error {
	l := bulkLoad.sized(t)
	if err := t.startSink(1, l.events()); err != nil {
		return err
	}
	if err := t.startHubd(queues(ndjson, t.sink.url(0))); err != nil {
		return err
	}
	c, err := client.New(client.Options{URL: "http://" + t.daemon.addr})
	if err != nil {
		return err
	}
	defer c.Close()
	return publishSingly(t, l, c.Publish)
}

func viaHub(t *trial) error {
	l := bulkLoad.sized(t)
	if err := t.startSink(1, l.events()); err != nil {
		return err
	}
	text := queues(ndjson, t.sink.url(0))
	config, err := schema.Parse([]byte(text), filepath.Join(t.dir, "hub.yaml"), schema.Options{})
	if err != nil {
		return err
	}
	h, err := hub.Open(context.Background(), config, hub.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	return cmp.Or(publishSingly(t, l, h.Publish), h.Close())
}

// publishSingly has as many events under way as the load's requests hold together, each in a call of its own.
func publishSingly(t *trial, l load, publish func(ctx context.Context, queue string, data []byte) error) error {
	var events []template
	for _, body := range l.bodies(rand.New(rand.NewPCG(t.seed, 0))) {
		for line := range bytes.Lines(body.text) {
			events = append(events, newTemplate(line))
		}
	}
	callers := l.conns * l.perRequest
	errs, began := make([]error, callers), time.Now()
	var wg sync.WaitGroup
	for c := range callers {
		wg.Go(func() {
			// Each caller has a context of its own, as a server's requests do.
			ctx, cancel := context.WithTimeout(context.Background(), 15*patience)
			defer cancel()
			own := template{text: slices.Grow([]byte(nil), 2*l.eventSize)}
			for n := c; n < l.events() && errs[c] == nil; n += callers {
				event := events[n%len(events)]
				own.text, own.ids = append(own.text[:0], event.text...), event.ids
				errs[c] = publish(ctx, "q0", own.number(n))
			}
		})
	}
	wg.Wait()
	if err := cmp.Or(errs...); err != nil {
		return fmt.Errorf("publishing: %w", err)
	}
	t.finish(began)
	return nil
}
