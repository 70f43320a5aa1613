package ingest

import (
	"crypto/sha256"
	"fmt"
	"net/http"

	"github.com/bulkhub/bulkhub/queue"
)

// IDs hands out the ids of a Write's events. The zero value draws new ones.
type IDs struct {
	derived bool
	next    queue.ID
}

// DerivedIDs returns ids that depend on the parts alone, so that events that are published again get the same ones.
func DerivedIDs(parts ...[]byte) IDs {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(part)
	}
	return IDs{derived: true, next: queue.DerivedID(sum.Sum(nil))}
}

// RequestIDs derives the ids from the route, the Idempotency-Key and the body if
// the request has such a key, so that a publisher's retry gets the same ones.
func RequestIDs(r *http.Request, body []byte) IDs {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return IDs{}
	}
	return DerivedIDs(fmt.Appendf(nil, "%q %q ", r.URL.RequestURI(), key), body)
}

func (ids *IDs) stamp(items []queue.Item) {
	if !ids.derived {
		ids.next = queue.NewIDs(len(items))
	}
	queue.Stamp(items, ids.next)
	ids.next = ids.next.Plus(len(items))
}
