package batcher

import (
	"time"

	"github.com/bulkhub/bulkhub/internal/backoff"
)

// Backoff is the wait after each failure in a row: it doubles from Min up to Max, with jitter.
type Backoff backoff.Backoff

// After returns the wait after a number of failures, counted from 1.
func (b Backoff) After(failures int) time.Duration { return backoff.Backoff(b).After(failures) }
