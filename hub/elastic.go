package hub

import (
	"github.com/bulkhub/bulkhub/internal/elastic"
	"github.com/bulkhub/bulkhub/internal/feature"
)

func init() {
	features = append(features, func(h *Hub) (feature.Feature, error) { return elastic.Routes(&h.daemon), nil })
}
