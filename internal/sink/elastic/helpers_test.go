package elasticsink

import (
	"testing"

	"github.com/bulkhub/bulkhub/internal/sink/sinktest"
	"github.com/bulkhub/bulkhub/schema"
)

// senderTo returns the sender of a queue with format: elasticsearch, unless change says otherwise.
func senderTo(t testing.TB, url string, change func(*schema.Queue)) *Sender {
	t.Helper()
	q := schema.DefaultQueue("q", url)
	q.Format = schema.Elasticsearch
	return sinktest.Open(t, New, q, change)
}
