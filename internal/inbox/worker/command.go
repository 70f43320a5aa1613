package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
)

const (
	// envPrefix keeps a stranger's header from becoming a variable that programs obey, such as HTTP_PROXY.
	envPrefix = "HUB_INBOX_"
	// killAfter is how long a command gets after SIGTERM.
	killAfter = 5 * time.Second
)

// plainHeader has no underscore, so that X_Event cannot stand in for X-Event.
var plainHeader = regexp.MustCompile(`^[A-Za-z0-9-]+$`)

// Command is a program that handles a record. No shell is involved.
type Command struct {
	Argv           []string
	Timeout        time.Duration // 0 is no limit
	Stdout, Stderr io.Writer
}

// Run gives the program the body as its input, and succeeds if it exits with 0.
// When ctx ends or time runs out, the program and its children are ended.
func (c Command) Run(ctx context.Context, r ctl.Record) error {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		tooLong := fmt.Errorf("it ran for longer than --timeout (%v)", c.Timeout)
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, tooLong)
		defer cancel()
	}
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Env = environment(os.Environ(), r)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(r.Body()), c.Stdout, c.Stderr
	// In a group of its own it does not hear a Ctrl-C, and can finish.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	endWithWorker(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = killAfter
	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // It succeeded, and left a child with its input open.
		return nil
	case ctx.Err() != nil:
		if cmd.Process != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // There may be no child left.
		}
		return context.Cause(ctx)
	}
	return err
}

// environment adds a record's fields. It leaves out the token, since the program reads strangers' input.
func environment(inherited []string, r ctl.Record) []string {
	env := slices.DeleteFunc(slices.Clone(inherited), func(pair string) bool {
		return strings.HasPrefix(pair, envPrefix) || strings.HasPrefix(pair, "HUB_TOKEN=")
	})
	set := func(name, value string) { env = append(env, envPrefix+name+"="+value) }
	set("ID", strconv.FormatUint(r.ID, 10))
	set("SENDER", r.Sender)
	set("METHOD", r.Method)
	set("PATH", r.Path)
	set("QUERY", r.Query)
	set("REFERRER", r.Referrer)
	set("TIMESTAMP", r.Timestamp.Format(time.RFC3339Nano))
	var headers strings.Builder
	encoder := json.NewEncoder(&headers)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r.Headers) // Strings always encode.
	set("HEADERS", strings.TrimSuffix(headers.String(), "\n"))
	for name, values := range r.Headers {
		if plainHeader.MatchString(name) {
			set("HEADER_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")), strings.Join(values, ", "))
		}
	}
	return env
}
