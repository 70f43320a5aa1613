package topology

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/bulkhub/bulkhub/schema"
)

// ShapingNotices finds where a configuration's shaping does less than its writer may think.
func ShapingNotices(config *schema.Config) schema.Problems {
	subscribers := subscribersIn(config)
	return append(unshapedCopies(config, subscribers), refusedInvalidLines(config, subscribers)...)
}

// subscribersIn returns a table of the queues and subscriptions in a file. Its Targets have their Settings and no more.
func subscribersIn(config *schema.Config) routeTable {
	table := newRouteTable()
	add := func(q *schema.Queue) {
		table.add(&Target{ID: q.ID, Input: Input{Settings: q}, filter: q.Subscribe})
	}
	for i := range config.Queues {
		add(&config.Queues[i])
	}
	for _, s := range config.Subscriptions {
		add(&schema.Queue{ID: s.ID, Shape: s.Shape, Subscribe: &s.Filter})
	}
	return table
}

// unshapedCopies reports each sender whose webhooks are stored whole, although a queue removes fields from them.
func unshapedCopies(config *schema.Config, subscribers routeTable) (notices schema.Problems) {
	if config.Inbox == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(config.Inbox.Senders)) {
		sender := config.Inbox.Senders[name]
		if sender.Publish == nil {
			continue
		}
		// The tags are left aside, because an event may gain one for its name.
		removing := subscribers.withType(sender.Publish.Type, func(q *schema.Queue) bool { return len(q.Remove) > 0 })
		if removing == nil {
			continue
		}
		if copies := copiesOf(&sender); copies != "" {
			notices = append(notices, config.Problem([]string{"inbox", "senders", name, "publish"},
				fmt.Errorf("%s has `remove`, but %s", removing.ID, copies)))
		}
	}
	return notices
}

func copiesOf(sender *schema.Sender) string {
	switch {
	case sender.Forward != nil:
		return "inbox records and forwards are never shaped, so the fields stay on disk and are forwarded"
	case sender.Keep:
		return "inbox records are never shaped, so the fields stay on disk; keep: false stores no record"
	}
	return ""
}

// withType returns a Target that subscribes to a type, with any tags, and whose settings are wanted; or nil.
func (r routeTable) withType(eventType string, wanted func(*schema.Queue) bool) *Target {
	matches := func(pattern string) bool { return MatchesType(pattern, eventType) }
	for _, target := range slices.Concat(r.exact.Values(), r.wildcard.Values()) {
		if slices.ContainsFunc(target.filter.Types, matches) && wanted(target.Input.Settings) {
			return target
		}
	}
	return nil
}

// refusedInvalidLines reports each endpoint whose remove overrules a subscriber's on_invalid.
func refusedInvalidLines(config *schema.Config, subscribers routeTable) (notices schema.Problems) {
	for i, endpoint := range config.Endpoints {
		if len(endpoint.Remove) == 0 {
			continue
		}
		for _, target := range subscribers.match(schema.Topic{Type: endpoint.Type, Tags: endpoint.Tags}) {
			if target.Input.Settings.OnInvalid == schema.DeadLetter {
				notices = append(notices, config.Problem([]string{"endpoints", strconv.Itoa(i), "remove"},
					fmt.Errorf("a line that is not JSON cannot be cleaned, so this endpoint refuses it, "+
						"although %s has on_invalid: dead_letter", target.ID)))
			}
		}
	}
	return notices
}
