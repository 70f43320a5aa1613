package hub_test

import (
	"testing"

	"go.uber.org/goleak"
)

// TestMain fails if a goroutine outlives the Hub that started it. The tests
// here run every feature, on both back ends, across reloads and restarts.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}
