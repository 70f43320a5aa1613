// Package proc builds, runs and watches child programs, for the tests, the benchmark and the examples.
package proc

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// Patience bounds every wait. It is long because only a failure ever uses it up.
const Patience = 60 * time.Second

// Process is a running or finished child.
type Process struct {
	// Stdout and Stderr hold all that it has printed so far.
	Stdout, Stderr Buffer

	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts cmd and captures each output stream that has no writer yet.
// On Linux the child is killed if this process dies first.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	cmd.WaitDelay = time.Second // a grandchild may keep the pipes open
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(p.done)
	}()
	return p, nil
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Done is closed once the process has ended and its output is complete.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the exit code, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends sig and waits. A process that outlasts Patience is killed.
func (p *Process) Stop(sig os.Signal) int {
	p.Signal(sig)
	force := time.AfterFunc(Patience, func() { p.Signal(os.Kill) })
	defer force.Stop()
	return p.Wait()
}

// Race returns the race detector's report, if the process has printed one.
func (p *Process) Race() error {
	if _, report, found := strings.Cut(p.Stderr.String(), "WARNING: DATA RACE"); found {
		return fmt.Errorf("data race:%.6000s", report)
	}
	return nil
}

// Await returns once ready holds. If the process ends or Patience runs out first,
// the process is killed and the error has the end of its output.
func (p *Process) Await(ready func() bool) error {
	if Poll(Patience, func() bool { return ready() || p.Exited() }) && ready() {
		return nil
	}
	p.Stop(os.Kill)
	return fmt.Errorf("%s never became ready (%v):\n%s",
		p.cmd.Path, p.cmd.ProcessState, Tail(p.Stdout.String()+p.Stderr.String(), 4000))
}

// Poll reports whether cond came to hold within limit. It asks less often as time passes.
func Poll(limit time.Duration, cond func() bool) bool {
	for began := time.Now(); !cond(); {
		waited := time.Since(began)
		if waited > limit {
			return false
		}
		time.Sleep(min(time.Millisecond+waited/20, 100*time.Millisecond))
	}
	return true
}

// Tail returns at most the last n bytes of text.
func Tail(text string, n int) string { return text[max(0, len(text)-n):] }

var givenAddrs sync.Map

// FreeAddr returns a loopback address that nothing listens on, and that it has
// not returned before. It is below the ports that the system hands out, one of
// which any other socket could take before its server is up, or during a restart.
func FreeAddr() (addr string, err error) {
	for range 1000 {
		addr = fmt.Sprint("127.0.0.1:", 10000+rand.N(17000))
		if _, given := givenAddrs.LoadOrStore(addr, true); given {
			continue
		}
		var ln net.Listener
		ln, err = net.Listen("tcp", addr)
		if err == nil {
			return addr, ln.Close()
		}
	}
	return "", fmt.Errorf("found no free port: %w", err)
}

// Buffer collects output, and may be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
