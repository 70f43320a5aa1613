package engine

import "github.com/bulkhub/bulkhub/queue"

// HasWaiting is what decides whether keys may be hashed anew, and whether a subqueue may go.
func (s *Subqueue) HasWaiting() bool { return s.hasWaiting() }

// Mode returns the mode of the subqueue's worker, which must run on this node.
func (s *Subqueue) Mode() queue.Mode { return s.worker.Load().Mode() }
