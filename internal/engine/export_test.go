package engine

// HasWaiting is what decides whether keys may be hashed anew, and whether a subqueue may go.
func (s *Subqueue) HasWaiting() bool { return s.hasWaiting() }
