package hub

import (
	"cmp"
	"slices"

	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/schema"
)

// noticeSources each find what is allowed in a configuration, but may surprise its writer.
var noticeSources = []func(*schema.Config) schema.Problems{
	(*schema.Config).Notices,
	topology.ShapingNotices,
}

// Notices returns what the writer of a valid configuration should know, in the order of the file.
// Like Check, it uses no network and writes nothing.
func Notices(config *schema.Config) schema.Problems {
	var notices schema.Problems
	for _, source := range noticeSources {
		notices = append(notices, source(config)...)
	}
	slices.SortStableFunc(notices, func(a, b schema.Problem) int { return cmp.Compare(a.Line, b.Line) })
	return notices
}

// logNotices is called for each configuration that comes into force.
func (h *Hub) logNotices(config *schema.Config) {
	for _, notice := range Notices(config) {
		h.opts.Logger.Warn("a note on the configuration", "note", notice.Error())
	}
}
