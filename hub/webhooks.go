package hub

import (
	"github.com/bulkhub/bulkhub/internal/endpoint"
	"github.com/bulkhub/bulkhub/internal/feature"
)

func init() {
	features = append(features, func(h *Hub) (feature.Feature, error) { return endpoint.Open(&h.daemon) })
}
