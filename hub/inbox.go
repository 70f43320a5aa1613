package hub

import (
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/inbox"
)

func init() {
	features = append(features, func(h *Hub) (feature.Feature, error) { return inbox.New(h.daemon), nil })
	checks = append(checks, inbox.Check)
}
