package hub

import (
	"github.com/bulkhub/bulkhub/internal/endpoint"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/subscription"
)

func init() {
	features = append(features,
		func(h *Hub) (feature.Feature, error) { return endpoint.Open(&h.daemon) },
		func(h *Hub) (feature.Feature, error) { return subscription.Open(&h.daemon) },
	)
	checks = append(checks, endpoint.Check, subscription.Check)
}
