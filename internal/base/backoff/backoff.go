// Package backoff is the one back-off. It stands alone so that package client can share it.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Backoff is the wait after each failure in a row: it doubles from Min up to
// Max, with jitter so that senders that failed together do not retry together.
type Backoff struct{ Min, Max time.Duration }

// After returns the wait after a number of failures, counted from 1.
func (b Backoff) After(failures int) time.Duration {
	wait := b.Min
	for ; failures > 1 && 0 < wait && wait < b.Max; failures-- {
		wait *= 2
	}
	return max(b.Min, min(wait+rand.N(wait/2+1), b.Max-rand.N(b.Max/4+1)))
}
