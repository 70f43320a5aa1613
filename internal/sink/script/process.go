package script

import (
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// patience is how long a child may take to start, or overstay its own limits.
const patience = 20 * time.Second

// process is the parent's handle on a child.
type process struct {
	cmd               *exec.Cmd
	requests, replies *os.File
	enc               *gob.Encoder
	dec               *gob.Decoder
	stderr            head
	expiry            *time.Timer
}

func startProcess(ctx context.Context) (*process, error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	childIn, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	replies, childOut, err := os.Pipe()
	if err != nil {
		closeAll(childIn, requests)
		return nil, err
	}
	p := &process{requests: requests, replies: replies, enc: gob.NewEncoder(requests), dec: gob.NewDecoder(replies)}
	p.cmd = &exec.Cmd{
		Path: path,
		Args: []string{"bulkhub-script"},
		// No script can read the environment, and the loader or another
		// package's init may need it.
		Env:        append(os.Environ(), childEnv+"=1", "GOTRACEBACK=none"),
		ExtraFiles: []*os.File{childIn, childOut},
		Stderr:     &p.stderr,
		WaitDelay:  time.Second,
		// Signals from the terminal are for the parent.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	err = p.cmd.Start()
	closeAll(childIn, childOut)
	if err != nil {
		closeAll(requests, replies)
		return nil, err
	}

	var hello string
	disarm := p.killAfter(ctx, patience)
	err = p.dec.Decode(&hello)
	if !disarm() || err != nil || hello != greeting {
		p.stop()
		return nil, fmt.Errorf("%s did not answer as the sandbox (%v); if the binary was replaced, restart it",
			path, p.cmd.ProcessState)
	}
	return p, nil
}

// killAfter kills the child when ctx ends or d has passed, unless disarm is
// called first, which then returns true.
func (p *process) killAfter(ctx context.Context, d time.Duration) (disarm func() bool) {
	ctx, cancel := context.WithTimeout(ctx, d)
	stop := context.AfterFunc(ctx, func() { _ = p.cmd.Process.Kill() })
	return func() bool {
		defer cancel()
		return stop()
	}
}

// state is how an exchange left the child.
type state int

const (
	reusable state = iota
	spent          // it answered in full, and must be stopped
	died           // it ended on the event after the last output
)

func (p *process) exchange(ctx context.Context, req *request) ([]Output, state) {
	disarm := p.killAfter(ctx, req.Limits.Time+patience)
	outputs := make([]Output, 0, len(req.Events))
	var r reply
	err := p.enc.Encode(req)
	for err == nil && !r.Last {
		r = reply{}
		err = p.dec.Decode(&r)
		if err == nil {
			outputs = append(outputs, r.Output)
		}
	}
	switch alive := disarm(); {
	case err != nil:
		return outputs, died
	case r.Spent || !alive:
		return outputs, spent
	}
	return outputs, reusable
}

// stop ends the child and waits for it.
func (p *process) stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait() // the outcome is in ProcessState
	closeAll(p.requests, p.replies)
}

// breach names the limit that a stopped child died of, if it did. Go cannot
// recover from a full stack or a refused allocation, so for those two the only
// evidence is the runtime's last words.
func (p *process) breach(l limits) string {
	code, words := p.cmd.ProcessState.ExitCode(), string(p.stderr)
	switch {
	case code == exitTime:
		return l.timeFailure()
	case code == exitMemory, strings.Contains(words, "out of memory"):
		return l.memoryFailure()
	case strings.Contains(words, "fatal error: stack overflow"):
		return recursionFailure
	}
	return ""
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(b []byte) (int, error) {
	*h = append(*h, b[:min(len(b), 64<<10-len(*h))]...)
	return len(b), nil
}
