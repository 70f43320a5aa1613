package topology

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhub/bulkhub/schema"
)

func randomWords(rnd *rand.Rand, most int, words ...string) (drawn []string) {
	for range rnd.IntN(most + 1) {
		drawn = append(drawn, words[rnd.IntN(len(words))])
	}
	return drawn
}

func subscribersByDefinition(filters map[string]*schema.Filter, event schema.Topic) (ids []string) {
	for id, filter := range filters {
		takesType := func(pattern string) bool { return MatchesType(pattern, event.Type) }
		lacksTag := func(tag string) bool { return !slices.Contains(event.Tags, tag) }
		if slices.ContainsFunc(filter.Types, takesType) && !slices.ContainsFunc(filter.Tags, lacksTag) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// It also holds an earlier Topology against the filters of its time, which no later change may alter.
func TestMatchAgreesWithItsDefinition(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 2))
	tags := []string{"a", "ab", "b", "c"}
	type version struct {
		topology *Topology
		filters  map[string]*schema.Filter
	}
	versions := []version{{newTopology(nil), map[string]*schema.Filter{}}}
	for range 2000 {
		last := versions[len(versions)-1]
		next, id := version{last.topology.clone(), maps.Clone(last.filters)}, fmt.Sprint("q", rnd.IntN(100))
		if rnd.IntN(4) == 0 {
			next.topology.deleteTarget(id)
			delete(next.filters, id)
		} else {
			types := randomWords(rnd, 3, "a", "ab", "b", "*", "a*", "ab*", "a**", "a*b")
			next.filters[id] = &schema.Filter{Types: types, Tags: randomWords(rnd, 3, tags...)}
			next.topology.putTarget(&Target{ID: id, filter: next.filters[id]})
		}
		versions = append(versions, next)

		for _, v := range []version{next, versions[rnd.IntN(len(versions))]} {
			event := schema.Topic{Type: "a" + strings.Join(randomWords(rnd, 2, "a", "b", "*"), "")}
			event.Tags = randomWords(rnd, 5, tags...)
			var got []string
			for _, target := range v.topology.Match(event) {
				got = append(got, target.ID)
			}
			slices.Sort(got)
			if want := subscribersByDefinition(v.filters, event); !slices.Equal(got, want) {
				t.Fatalf("%v matched %v, want %v", event, got, want)
			}
		}
	}
}

func TestAQueueIsUnpinnedOnceEveryEarlierTopologyIsReleased(t *testing.T) {
	first, second, third := newTopology(nil), newTopology(nil), newTopology(nil)
	first.users.Store(1)
	first.tryAcquire() // This is a slow write.
	unpinned := false
	second.retired = []func(){func() { unpinned = true }}
	first.replaceWith(second)
	first.Release()
	second.replaceWith(third)
	second.Release()
	if unpinned {
		t.Fatal("a write could still reach the queue")
	}
	first.Release()
	if !unpinned || second.tryAcquire() || !third.tryAcquire() {
		t.Fatal("the old topologies were not given up, or the current one was")
	}
}

func TestCheckTopic(t *testing.T) {
	if err := CheckTopic(schema.Topic{Type: "größe", Tags: []string{"env:prod", "two words"}}); err != nil {
		t.Error(err)
	}
	for _, bad := range []schema.Topic{
		{}, {Type: "a\n"}, {Type: strings.Repeat("a", maxName+1)}, {Type: "t", Tags: []string{""}},
		{Type: "t", Tags: []string{"a\x7f"}}, {Type: "t", Tags: slices.Repeat([]string{"a"}, maxTags+1)},
	} {
		if CheckTopic(bad) == nil || CheckFilter(schema.Filter{Types: []string{bad.Type}, Tags: bad.Tags}) == nil {
			t.Errorf("%q passes", bad)
		}
	}
}
