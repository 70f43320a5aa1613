package schema

import (
	"maps"
	"slices"

	"github.com/bulkhub/bulkhub/internal/event/condition"
	"github.com/bulkhub/bulkhub/internal/event/field"
)

// checkShapes reports the conditions and the paths that do not compile.
func (d *decoder) checkShapes(c *Config) {
	for i := range c.Queues {
		d.checkShape(&c.Queues[i].Shape, item("queues", i))
	}
	for i := range c.Subscriptions {
		d.checkShape(&c.Subscriptions[i].Shape, item("subscriptions", i))
	}
	for i := range c.Endpoints {
		d.checkShape(&c.Endpoints[i].Shape, item("endpoints", i))
	}
}

func (d *decoder) checkShape(s *Shape, key string) {
	// An empty condition, perhaps from an empty variable, must not quietly let every event through.
	if isWritten := d.lines[join(key, "where")] != 0; isWritten || s.Where != "" {
		if _, err := condition.Compile(s.Where); err != nil {
			d.relate(key, []string{"where"}, "in the condition, at %v", err)
		}
	}
	for i, text := range s.Remove {
		if _, err := field.Parse(text); err != nil {
			d.relate(key, []string{item("remove", i), "remove"}, "%v", err)
		}
	}
	for _, text := range slices.Sorted(maps.Keys(s.Set)) {
		if _, err := field.Parse(text); err != nil {
			d.relate(key, []string{"set"}, "%v", err)
		}
	}
}
