package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/internal/inbox/worker"
)

// finishGrace is how long the command in progress gets after a signal.
const finishGrace = 10 * time.Second

const (
	maxParallel = 1000
	// minLease leaves time for a renewal to be synced.
	minLease = time.Second
)

func (a *app) inboxWork() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "work [--sender S] [--parallel N] -- COMMAND [ARG…]",
		Short: "Feed each record to a command, and delete those that it handles",
		Long: `Feed each record to a command, oldest first, and wait for more.

The command reads the body on standard input. Its environment has HUB_INBOX_ID,
_SENDER, _METHOD, _PATH, _QUERY, _REFERRER, _TIMESTAMP, _HEADERS (JSON) and one
variable for each header, such as HUB_INBOX_HEADER_CONTENT_TYPE.

Exit 0 deletes the record. Anything else leaves it for a later try, while the
other records go on. Any number of workers may run: each claims its records.`,
		Example: `  hubctl inbox work --sender github --parallel 4 -- ./handle.sh
  hubctl inbox work --once -- sh -c 'cat > "$HUB_INBOX_ID.json"'`,
	}
	w := worker.Worker{Retry: backoff.Backoff{Min: time.Second, Max: 5 * time.Minute}}
	command := worker.Command{Stdout: os.Stdout, Stderr: os.Stderr}
	senderFlag(cmd, &w.Sender)
	flags := cmd.Flags()
	flags.IntVar(&w.Parallel, "parallel", 1, "run up to `N` commands at once")
	flags.DurationVar(&w.Lease, "lease", ctl.DefaultLease, "how long the records of a worker that has died stay claimed")
	flags.BoolVar(&w.Once, "once", false, "try each record once and end, with exit 1 if any failed")
	flags.DurationVar(&command.Timeout, "timeout", 5*time.Minute, "end a command that runs longer; 0 is no limit")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return usageError(cmd, "the command is missing")
		case w.Parallel < 1 || w.Parallel > maxParallel:
			return usageError(cmd, fmt.Sprintf("--parallel must be from 1 to %d", maxParallel))
		case w.Lease < minLease:
			return usageError(cmd, fmt.Sprintf("--lease must be at least %v", minLease))
		}
		return nil
	}
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		if _, err := exec.LookPath(args[0]); err != nil {
			return fmt.Errorf("cannot run the command: %w", err)
		}
		if err := a.noteUnknownSender(ctx, c, w.Sender); err != nil {
			return err
		}
		command.Argv, w.Inbox = args, c
		if a.json {
			command.Stdout = os.Stderr // Standard output is for the JSON.
		}
		return a.work(ctx, &w, command)
	})
	return cmd
}

func (a *app) noteUnknownSender(ctx context.Context, c *ctl.Client, sender string) error {
	summary, err := c.InboxSummary(ctx, ctl.RecordQuery{Before: 1}) // No record is counted.
	if err == nil && sender != "" && len(summary.Senders) > 0 && !slices.Contains(summary.Senders, sender) {
		a.note("%s is not in inbox.senders, or not among the token's ids, so there are no new records of it", sender)
	}
	return err
}

func (a *app) work(ctx context.Context, w *worker.Worker, command worker.Command) error {
	stopping, aborting, release := stopInTwoSteps(ctx)
	defer release()
	var failed uint64
	w.Handle = func(claimed context.Context, r ctl.Record) error {
		ctx, cancel := context.WithCancelCause(aborting)
		defer cancel(nil)
		stop := context.AfterFunc(claimed, func() { cancel(context.Cause(claimed)) })
		defer stop()
		return command.Run(ctx, r)
	}
	w.Away = func(err error) { a.note("waiting for the daemon: %v", err) }
	w.Report = func(o worker.Outcome) {
		if o.Err != nil {
			failed++
		}
		a.workOutcome(o)
	}
	if err := w.Run(stopping); err != nil || !w.Once || failed == 0 {
		return err
	}
	return fmt.Errorf("the command failed on %s, which stay in the inbox", plural(failed, "record"))
}

func (o *output) workOutcome(outcome worker.Outcome) {
	line := struct {
		ID      uint64 `json:"id"`
		Deleted bool   `json:"deleted"`
		Error   string `json:"error,omitempty"`
	}{ID: outcome.ID, Deleted: outcome.Err == nil}
	if outcome.Err != nil {
		line.Error = outcome.Err.Error()
	}
	// main reports a failure of standard output.
	_ = o.print(line, func() {
		if outcome.RetryIn > 0 {
			o.note("record %d: %v; next try in %v", outcome.ID, outcome.Err, outcome.RetryIn.Round(time.Second))
		} else if outcome.Err != nil {
			o.note("record %d: %v", outcome.ID, outcome.Err)
		}
	})
	_ = o.flush()
}

// stopInTwoSteps ends stopping at SIGINT or SIGTERM, and aborting at a second signal or after finishGrace.
func stopInTwoSteps(ctx context.Context) (stopping, aborting context.Context, release func()) {
	aborting, abort := context.WithCancelCause(ctx)
	stopping, stop := context.WithCancel(aborting)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		select {
		case <-signals:
		case <-aborting.Done():
		}
		stop()
		select {
		case <-signals:
		case <-time.After(finishGrace):
		case <-aborting.Done():
		}
		abort(errors.New("it was ended, since the worker is stopping"))
	}()
	return stopping, aborting, func() {
		signal.Stop(signals)
		abort(nil)
	}
}
