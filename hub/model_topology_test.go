package hub_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// modelSubscriber is a queue, a configured handler or a registered callback.
type modelSubscriber struct {
	filter schema.Filter
	// publishes is the type that a handler gives each event again. It is empty for the others.
	publishes string
	settings  string // more of a queue's keys, as YAML
}

// modelTopology is what the file and the registrations say at one time.
type modelTopology struct {
	endpoints   map[string]schema.Topic
	subscribers map[string]modelSubscriber // ids start with q, h or r, by their kind
}

var (
	modelEndpoints  = []string{"e0", "e1"}
	modelQueues     = []string{"q0", "q1", "q2", "q3"}
	modelHandlers   = []string{"h0", "h1"}
	modelRegistered = []string{"r0", "r1", "r2"}
)

// droppingQueue alone has drop_oldest, so that the others are held to every event.
const droppingQueue = "q0"

func pick[T any](rnd *rand.Rand, choices ...T) T { return choices[rnd.IntN(len(choices))] }

func randomTags(rnd *rand.Rand) []string {
	return pick(rnd, nil, nil, []string{"x"}, []string{"y", "x"})
}

func randomTopic(rnd *rand.Rand) schema.Topic {
	return schema.Topic{Type: pick(rnd, "in.a", "in.b"), Tags: randomTags(rnd)}
}

func randomFilter(rnd *rand.Rand) schema.Filter {
	types := pick(rnd, []string{"in.a"}, []string{"in.b"}, []string{"in.*"}, []string{"in.a", "out.*"}, []string{"*"})
	return schema.Filter{Types: types, Tags: randomTags(rnd)}
}

// withNewFile keeps the registrations and draws all else anew. The handlers form a
// chain, whose types are new in each file: a handler that published into another
// file's topology would reach nobody.
func (m modelTopology) withNewFile(rnd *rand.Rand, generation int) modelTopology {
	next := modelTopology{map[string]schema.Topic{}, maps.Clone(m.subscribers)}
	maps.DeleteFunc(next.subscribers, func(id string, _ modelSubscriber) bool { return id[0] != 'r' })
	for _, id := range modelEndpoints {
		next.endpoints[id] = randomTopic(rnd)
	}
	middle, out := fmt.Sprint("middle.", generation), fmt.Sprint("out.", generation)
	last := pick(rnd, modelQueues[1:]...)
	for _, id := range modelQueues {
		if id == last {
			next.subscribers[id] = modelSubscriber{filter: schema.Filter{Types: []string{out, "in.*"}}}
		} else if rnd.IntN(4) > 0 {
			settings := pick(rnd, "", "concurrency: 3, ", "max_size: 2KiB, ")
			if id == droppingQueue {
				settings = "max_size: 2KiB, when_full: drop_oldest, "
			}
			next.subscribers[id] = modelSubscriber{filter: randomFilter(rnd), settings: settings}
		}
	}
	if rnd.IntN(4) > 0 {
		next.subscribers["h0"] = modelSubscriber{filter: schema.Filter{Types: []string{"in.a"}}, publishes: middle}
		next.subscribers["h1"] = modelSubscriber{filter: schema.Filter{Types: []string{middle}}, publishes: out}
	}
	return next
}

// with returns a copy in which a subscriber is replaced, or with nil deleted.
func (m modelTopology) with(id string, s *modelSubscriber) modelTopology {
	m.subscribers = maps.Clone(m.subscribers)
	delete(m.subscribers, id)
	if s != nil {
		m.subscribers[id] = *s
	}
	return m
}

func (m modelTopology) subscribersOf(event schema.Topic) (ids []string) {
	for id, s := range m.subscribers {
		takesType := func(pattern string) bool { return topology.MatchesType(pattern, event.Type) }
		lacksTag := func(tag string) bool { return !slices.Contains(event.Tags, tag) }
		if slices.ContainsFunc(s.filter.Types, takesType) && !slices.ContainsFunc(s.filter.Tags, lacksTag) {
			ids = append(ids, id)
		}
	}
	return ids
}

// flow writes a list as YAML and JSON both read it.
func flow(list []string) string {
	if len(list) == 0 {
		return "[]"
	}
	return `["` + strings.Join(list, `","`) + `"]`
}

const quickRetry = `"retry": {"min": "2ms", "max": "5ms"}`

func (m modelTopology) file(sinkURL string) string {
	endpoints, queues, handlers := "endpoints:\n", "queues:\n", "subscriptions:\n"
	for id, topic := range m.endpoints {
		endpoints += fmt.Sprintf("  - {id: %s, type: %s, tags: %s}\n", id, topic.Type, flow(topic.Tags))
	}
	for id, s := range m.subscribers {
		filter := fmt.Sprintf("type: %s, tags: %s", flow(s.filter.Types), flow(s.filter.Tags))
		switch id[0] {
		case 'q':
			queues += fmt.Sprintf("  - {id: %s, url: %s/%[1]s, max_items: 50, %[3]s%s, subscribe: {%s}}\n",
				id, sinkURL, s.settings, quickRetry, filter)
		case 'h':
			handlers += fmt.Sprintf("  - {id: %s, %s, handler: {name: relay, config: {to: %s}}}\n", id, filter, s.publishes)
		}
	}
	return endpoints + queues + handlers
}

func (s *modelSubscriber) registration(callback string) string {
	return fmt.Sprintf(`{"type":%s,"tags":%s,"handler":{"name":"pass-through","config":{"callback":%q,%s}}}`,
		flow(s.filter.Types), flow(s.filter.Tags), callback, quickRetry)
}
