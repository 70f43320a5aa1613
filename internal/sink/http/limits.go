package httpsink

import (
	"context"
	"sync/atomic"
	"time"
)

// These limits are the whole daemon's. They keep an event for ten thousand
// subscribers from opening ten thousand connections at once, or leaving them open.
const (
	// mostNewRequests bounds the requests in flight that are younger than newRequestAge.
	// Older ones do not count, so destinations that hang cannot keep the others waiting.
	mostNewRequests = 256
	newRequestAge   = 100 * time.Millisecond
	// MostKeptConnections is how many may be open before each is closed after its request.
	MostKeptConnections = 2048
)

var (
	newRequests     = make(gate, mostNewRequests)
	openConnections atomic.Int64
)

func tooManyConnections() bool { return openConnections.Load() > MostKeptConnections }

// gate is a semaphore whose places lapse after newRequestAge.
type gate chan struct{}

// enter waits for a place. The caller must call leave once.
func (g gate) enter(ctx context.Context) (leave func(), err error) {
	select {
	case g <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	lapse := time.AfterFunc(newRequestAge, func() { <-g })
	return func() {
		if lapse.Stop() {
			<-g
		}
	}, nil
}
