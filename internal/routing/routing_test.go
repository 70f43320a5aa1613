package routing

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/queue/disk"
	"github.com/bulkhub/bulkhub/schema"
)

// idleQueues returns a Router over queues q0 and upwards, to which nothing is published.
func idleQueues(t testing.TB, n int) *Router {
	logger := slog.New(slog.DiscardHandler)
	backend, err := disk.Open(disk.Options{Dir: t.TempDir(), NoSync: true, Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = backend.Close() })
	e, err := engine.Open(engine.Options{Backend: backend, Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	for i := range n {
		config, _ := schema.ParseDelivery(fmt.Sprint("q", i), "http://127.0.0.1:1", nil, true)
		if err := e.Apply(engine.Change{Put: []engine.Spec{{Config: config}}}); err != nil {
			t.Fatal(err)
		}
	}
	return NewRouter(e, logger)
}

func TestMatchAgreesWithItsDefinition(t *testing.T) {
	const queues = 20
	r, rnd := idleQueues(t, queues), rand.New(rand.NewPCG(1, 2))
	topic := func() schema.Topic {
		t := schema.Topic{Type: string(rune('a' + rnd.IntN(2)))}
		for range rnd.IntN(5) {
			t.Tags = append(t.Tags, string(rune('a'+rnd.IntN(4))))
		}
		return t
	}
	model := map[string]*schema.Topic{}
	for range 3000 {
		id := fmt.Sprint("q", rnd.IntN(queues))
		if model[id] = new(topic()); rnd.IntN(4) == 0 {
			model[id] = nil
		}
		r.Subscribe(id, model[id])

		event := topic()
		var got, want []string
		for id, s := range model {
			if s != nil && s.Type == event.Type && !slices.ContainsFunc(s.Tags, func(tag string) bool { return !slices.Contains(event.Tags, tag) }) {
				want = append(want, id)
			}
		}
		for _, q := range r.Match(event) {
			got = append(got, q.ID())
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Fatalf("%v matched %v, want %v", event, got, want)
		}
	}
	for id := range model {
		r.Subscribe(id, nil)
	}
	if len(r.root.children) > 0 {
		t.Errorf("ended subscriptions left %v", r.root.children)
	}
}

func TestNoFamilyOutgrowsItsBounds(t *testing.T) {
	rnd := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		most := 1 << rnd.IntN(11)
		generation := []Lineage{LineageOf(nil)}
		for depth := 0; len(generation) > 0; depth++ {
			if depth > maxHops || len(generation) > maxSpread {
				t.Fatalf("generation %d has %d events", depth, len(generation))
			}
			var next []Lineage
			total := 0
			for _, parent := range generation {
				children, size := 1+rnd.IntN(most), rnd.IntN(1<<20)
				if l, err := parent.Next(children, size); err == nil {
					next, total = append(next, slices.Repeat([]Lineage{LineageOf(l.Meta(nil))}, children)...), total+size
				}
			}
			if generation = next; total > maxBytes {
				t.Fatalf("generation %d has %d bytes", depth, total)
			}
		}
	}
}

func TestAForgedLineageGainsNothing(t *testing.T) {
	for _, header := range []string{"", "x", "-5;1", "1;0", "1;-1", "99999999999999999999;1"} {
		if l, ok := parseLineage([]string{header}); ok {
			t.Errorf("%q gave %v", header, l)
		}
	}
	for _, header := range []string{"9223372036854775807;1", "1;9223372036854775807"} {
		l, _ := parseLineage([]string{header})
		if _, err := l.Next(2, 1); err == nil {
			t.Errorf("%q may have children", header)
		}
	}
}

func TestCheckTopic(t *testing.T) {
	if err := CheckTopic(schema.Topic{Type: "größe", Tags: []string{"env:prod", "two words"}}); err != nil {
		t.Error(err)
	}
	for _, bad := range []schema.Topic{
		{}, {Type: "a\n"}, {Type: strings.Repeat("a", maxName+1)},
		{Type: "t", Tags: []string{""}}, {Type: "t", Tags: []string{"a\x7f"}}, {Type: "t", Tags: slices.Repeat([]string{"a"}, maxTags+1)},
	} {
		if CheckTopic(bad) == nil {
			t.Errorf("%q passed", bad)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, others := range []int{1, 10000} {
		b.Run(fmt.Sprint(others), func(b *testing.B) {
			r, event := idleQueues(b, 1), schema.Topic{Type: "t", Tags: []string{"a", "b"}}
			r.Subscribe("q0", &event)
			for i := range others {
				r.Subscribe(fmt.Sprint("other", i), &schema.Topic{Type: "t", Tags: []string{"a", fmt.Sprint(i)}})
			}
			for b.Loop() {
				r.Match(event)
			}
		})
	}
}
