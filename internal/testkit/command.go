package testkit

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

var binaries = sync.OnceValues(func() (string, error) {
	// The test cache knows nothing of a child's source, but it does watch each folder that a test lists.
	if root, err := proc.Root(); err == nil {
		_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() && path != root && strings.HasPrefix(d.Name(), ".") {
				return fs.SkipDir
			}
			return nil
		})
	}
	return proc.Binaries()
})

// Bin returns the path of "hubd" or "hubctl", which are built once for each test process.
func Bin(t testing.TB, name string) string {
	t.Helper()
	dir, err := binaries()
	check(t, err)
	return filepath.Join(dir, name)
}

// Command is a program to run, and its surroundings.
type Command struct {
	Path  string
	Args  []string
	Dir   string    // default: the test's
	Env   []string  // NAME=value, on top of the test's
	Stdin io.Reader // default: empty
}

// Result is what a finished command left. Code is -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Hubd runs hubd to its end, as for "check" or a start that must fail.
func Hubd(t testing.TB, args ...string) Result {
	t.Helper()
	return Command{Path: Bin(t, "hubd"), Args: args, Dir: TempDir(t)}.Run(t)
}

// Hubctl runs hubctl in an empty folder, with no hint of where a daemon is.
func Hubctl(t testing.TB, args ...string) Result {
	t.Helper()
	return Command{Path: Bin(t, "hubctl"), Args: args, Dir: TempDir(t)}.Run(t)
}

// Run runs the command to its end. Any exit code is a result; a hang fails the test.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	p := c.start(t)
	limit := proc.Patience
	if Long() {
		limit *= 30
	}
	select {
	case <-p.Done():
	case <-time.After(limit):
		p.Stop(syscall.SIGQUIT)
		t.Fatalf("%s did not end:\n%s", c, p.Stderr.String())
	}
	c.checkRaces(t, p)
	return Result{p.Stdout.String(), p.Stderr.String(), p.Wait()}
}

// Start runs the command in the background. It is killed when the test ends,
// and its output is shown if the test has failed.
func (c Command) Start(t testing.TB) *proc.Process {
	t.Helper()
	p := c.start(t)
	t.Cleanup(func() {
		p.Stop(os.Kill)
		c.checkRaces(t, p)
		if t.Failed() {
			t.Logf("output of %s:\n%s%s", c, proc.Tail(p.Stdout.String(), 2000), proc.Tail(p.Stderr.String(), 8000))
		}
	})
	return p
}

func (c Command) String() string {
	return strings.Join(append([]string{filepath.Base(c.Path)}, c.Args...), " ")
}

func (c Command) start(t testing.TB) *proc.Process {
	t.Helper()
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir, cmd.Stdin = c.Dir, c.Stdin
	cmd.Env = append(cmd.Environ(), c.Env...)
	p, err := proc.Start(cmd)
	check(t, err)
	return p
}

func (c Command) checkRaces(t testing.TB, p *proc.Process) {
	t.Helper()
	if err := p.Race(); err != nil {
		t.Errorf("%s: %v", c, err)
	}
}
