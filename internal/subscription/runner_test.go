package subscription

import (
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/routing"
	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Writing to the store behind the Set's back is what another node does, or an earlier run did.
func TestItFollowsTheStore(t *testing.T) {
	d := &feature.Daemon{Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()}
	d.Backend = must(disk.Open(disk.Options{Dir: t.TempDir(), NoSync: true, Logger: d.Logger}))
	defer d.Backend.Close()
	d.Engine = must(engine.Open(engine.Options{Backend: d.Backend, Logger: d.Logger}))
	defer d.Engine.Close()
	d.Router = routing.NewRouter(d.Engine, d.Logger)
	put := func(id string, value []byte) {
		if err := queue.Put(d.Backend, "subscription/"+id, value); err != nil {
			t.Fatal(err)
		}
	}
	// This is the stored format, which later versions must go on reading.
	stored := []byte(`{"type":"t","tags":["a"],"description":"d","created":"2027-01-02T08:00:00Z","from_a_later_version":1,
		"handler":{"name":"pass-through","config":{"callback":"http://127.0.0.1:1/","key":"k","concurrency":2}}}`)
	matches := func() int { return len(d.Router.Match(schema.Topic{Type: "t", Tags: []string{"a"}})) }

	put("earlier", stored)
	put("unreadable", []byte("{"))
	s := must(Open(d))
	defer s.Close()
	if err := must(s.Plan(schema.Default())).Commit(); err != nil || matches() != 1 {
		t.Fatalf("%d subscriptions run after the start (%v)", matches(), err)
	}
	put("later", stored)
	testkit.EventuallyEqual(t, "the number of matches", 2, matches)
	put("earlier", nil)
	put("later", nil)
	testkit.EventuallyEqual(t, "the number of queues", 0, func() int { return matches() + len(d.Engine.Queues()) })
}
