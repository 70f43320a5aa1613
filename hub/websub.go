package hub

import (
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/websub"
)

func init() {
	features = append(features, func(h *Hub) (feature.Feature, error) { return websub.New(&h.daemon), nil })
	checks = append(checks, websub.Check)
}
