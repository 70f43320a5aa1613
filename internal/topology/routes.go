package topology

import (
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/bulkhub/bulkhub/schema"
)

// Types and tags hold no control character, so these can separate the parts of a route's key.
const (
	beforeID  = "\x00"
	beforeTag = "\x01"
)

// routeTable finds the subscribers of an event. A route's key is a type, then
// the subscriber's tags in sorted order, then its id. A match visits only the
// subsets of an event's tags that someone asked for, however many routes there are.
type routeTable struct {
	exact *btree.Map[string, *Target]
	// In these keys the type is what comes before a final *.
	wildcard *btree.Map[string, *Target]
	// wildcardLengths has the lengths that such types have, or once had. Clones share it, so it is never changed in place.
	wildcardLengths []int
}

func newRouteTable() routeTable {
	return routeTable{exact: new(btree.Map[string, *Target]), wildcard: new(btree.Map[string, *Target])}
}

func (r *routeTable) clone() routeTable {
	return routeTable{r.exact.Copy(), r.wildcard.Copy(), r.wildcardLengths}
}

func (r *routeTable) add(target *Target) {
	r.forEachKey(target, func(tree *btree.Map[string, *Target], key string) {
		tree.Set(key, target)
		length := strings.IndexAny(key, beforeTag+beforeID)
		if tree == r.wildcard && !slices.Contains(r.wildcardLengths, length) {
			r.wildcardLengths = append(slices.Clip(r.wildcardLengths), length)
		}
	})
}

func (r *routeTable) remove(target *Target) {
	r.forEachKey(target, func(tree *btree.Map[string, *Target], key string) { tree.Delete(key) })
}

func (r *routeTable) forEachKey(target *Target, do func(tree *btree.Map[string, *Target], key string)) {
	if target.filter == nil {
		return
	}
	var rest strings.Builder
	for _, tag := range sortedSet(target.filter.Tags) {
		rest.WriteString(beforeTag + tag)
	}
	rest.WriteString(beforeID + target.ID)

	for _, pattern := range withoutOverlap(target.filter.Types) {
		if prefix, isWildcard := strings.CutSuffix(pattern, "*"); isWildcard {
			do(r.wildcard, prefix+rest.String())
		} else {
			do(r.exact, pattern+rest.String())
		}
	}
}

// withoutOverlap leaves out the patterns that another covers, so that no event matches a subscriber twice.
func withoutOverlap(patterns []string) []string {
	patterns = sortedSet(patterns)
	return slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
		return slices.ContainsFunc(patterns, func(other string) bool {
			prefix, isWildcard := strings.CutSuffix(other, "*")
			return isWildcard && other != pattern && strings.HasPrefix(strings.TrimSuffix(pattern, "*"), prefix)
		})
	})
}

// MatchesType reports whether a subscriber's type, which may end in *, takes events of a type.
func MatchesType(pattern, eventType string) bool {
	prefix, isWildcard := strings.CutSuffix(pattern, "*")
	return pattern == eventType || isWildcard && strings.HasPrefix(eventType, prefix)
}

func sortedSet(names []string) []string {
	if len(names) < 2 {
		return names
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (r *routeTable) match(topic schema.Topic) []*Target {
	tags := sortedSet(topic.Tags)
	found := collect(nil, r.exact, topic.Type, tags)
	for _, n := range r.wildcardLengths {
		if n <= len(topic.Type) {
			found = collect(found, r.wildcard, topic.Type[:n], tags)
		}
	}
	return found
}

// collect appends the subscribers whose key is prefix, then any of the tags, then their id.
func collect(found []*Target, tree *btree.Map[string, *Target], prefix string, tags []string) []*Target {
	withMoreTags := false
	tree.Ascend(prefix+beforeID, func(key string, target *Target) bool {
		rest, hasPrefix := strings.CutPrefix(key, prefix)
		if hasPrefix && strings.HasPrefix(rest, beforeID) {
			found = append(found, target)
			return true
		}
		withMoreTags = hasPrefix && strings.HasPrefix(rest, beforeTag)
		return false
	})
	for i := 0; withMoreTags && i < len(tags); i++ {
		found = collect(found, tree, prefix+beforeTag+tags[i], tags[i+1:])
	}
	return found
}
