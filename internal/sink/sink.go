// Package sink makes the sender that a queue's settings call for.
package sink

import (
	"github.com/bulkhub/bulkhub/batcher"
	elasticsink "github.com/bulkhub/bulkhub/internal/sink/elastic"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/schema"
)

// New returns the sender for q, whose defaults must be filled in. It does not
// use the network. The sender is also an io.Closer.
func New(q schema.Queue) (batcher.Sender, error) {
	if q.Bulk() {
		return asSender(elasticsink.New(q))
	}
	return asSender(httpsink.New(q))
}

// asSender keeps a nil pointer from becoming an interface that is not nil.
func asSender[S batcher.Sender](sender S, err error) (batcher.Sender, error) {
	if err != nil {
		return nil, err
	}
	return sender, nil
}
