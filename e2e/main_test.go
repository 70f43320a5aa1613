// Package e2e tests the built hubd and hubctl from outside, as their users meet them.
// Each topic has a file, and internal/testkit is the harness.
package e2e

import (
	"flag"
	"os"
	"runtime"
	"strconv"
	"testing"
)

// These tests mostly wait on other processes, so more of them than there are cores can run at once.
// An explicit -parallel still wins, because the command line is parsed later.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0))))
	os.Exit(m.Run())
}
