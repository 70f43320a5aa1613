// Package testkit is the harness of the black-box tests: the built programs, a recording
// destination and real OpenSearch. Everything it starts is on loopback and ends with the test.
//
// It reads these variables:
//
//	BULKHUB_BIN              a folder with hubd and hubctl, instead of building them
//	BULKHUB_REQUIRE_ALL=1    fail, rather than skip, when an outside component is missing
//	BULKHUB_LONG=1           run the long forms
//	BULKHUB_OPENSEARCH_URL   a running OpenSearch that tests share
//	BULKHUB_OPENSEARCH_HOME  conda-forge's opensearch, for tests that kill their own
//	BULKHUB_NODE_MODULES     a node_modules folder with the npm packages that tests use
//	BULKHUB_OLD_NATS         a nats-server of release 2.11.6, which hubd must refuse
//	BULKHUB_FORMAT1_BIN      a folder with the hubd and hubctl that wrote format 1
package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// No test, and no child of one, may reach for a cloud's metadata service or the user's own daemon.
func init() {
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	_ = os.Unsetenv("HUB_SOCKET")
	_ = os.Unsetenv("HUB_TOKEN")
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // a child built with -race otherwise takes a second to exit
}

// Long reports whether the long forms of tests were asked for.
func Long() bool { return os.Getenv("BULKHUB_LONG") == "1" }

// NeedLong is for a test that has no short form. Its name must start with TestLong, which .ci/run leaves out.
func NeedLong(t testing.TB) {
	t.Helper()
	if !Long() {
		Missing(t, "this test takes minutes, and runs only with BULKHUB_LONG=1")
	}
}

// Size returns short, or long if the long forms were asked for.
func Size(short, long int) int {
	if Long() {
		return long
	}
	return short
}

// Missing skips the test for want of a component, or fails it if all are required.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("BULKHUB_REQUIRE_ALL") == "1" {
		t.Fatalf("BULKHUB_REQUIRE_ALL is set, but "+format, args...)
	}
	t.Skipf(format, args...)
}

// Need returns the path of a program, which is otherwise Missing.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, "%s is not installed", program)
	}
	return path
}

// NeedEnv returns the value of a variable, which is otherwise Missing.
func NeedEnv(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		Missing(t, "%s is not set", name)
	}
	return value
}

// NeedFile returns path if it exists; it is otherwise Missing.
func NeedFile(t testing.TB, path string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		Missing(t, "%v", err)
	}
	return path
}

// NeedNodeModule returns the folder of an npm package, which is otherwise Missing.
func NeedNodeModule(t testing.TB, name string) string {
	t.Helper()
	return NeedFile(t, filepath.Join(NeedEnv(t, "BULKHUB_NODE_MODULES"), name))
}

// NeedRoot treats root's rights as a component.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "this test must run as root")
	}
}

// Eventually waits for cond. what completes the sentence "gave up waiting for".
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !proc.Poll(proc.Patience, cond) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// EventuallyEqual waits for get to return want, and otherwise shows the last value.
func EventuallyEqual[T comparable](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	var got T
	if !proc.Poll(proc.Patience, func() bool { got = get(); return got == want }) {
		t.Fatalf("gave up waiting: %s is %v, want %v", what, got, want)
	}
}

// FreeAddr returns a loopback HOST:PORT that nothing listens on.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr, err := proc.FreeAddr()
	check(t, err)
	return addr
}

// TempDir is like t.TempDir, but short enough to hold a Unix socket.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "hub")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Events returns n JSON objects, {"n":first} and upwards.
func Events(first, n int) []string {
	events := make([]string, n)
	for i := range events {
		events[i] = fmt.Sprintf(`{"n":%d}`, first+i)
	}
	return events
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
