package batcher

// ForgetTurns clears what Loops share, for a test whose fake clock starts again.
func ForgetTurns() { gatherTurns = turns{} }
