package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// progress returns a ctl.Progress that keeps one line on standard error up to
// date, if that is a terminal. done erases the line, and must come before any other output.
func (o *output) progress() (report ctl.Progress, done func()) {
	file, isFile := o.stderr.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		return func(ctl.Result) {}, func() {}
	}
	draw := func(text string) { _, _ = fmt.Fprint(file, "\r\x1b[K"+text) }
	return func(sofar ctl.Result) { draw(progressLine(sofar)) }, func() { draw("") }
}

func progressLine(sofar ctl.Result) string {
	line := fmt.Sprintf("%d so far", sofar.Count)
	if sofar.Total > 0 {
		line += fmt.Sprintf("; looked at %d of %d", min(sofar.Examined, sofar.Total), sofar.Total)
	}
	return line + " (Ctrl-C stops)"
}

// follow runs a count or a command with its progress shown, and notes what the result leaves out.
func (o *output) follow(
	ctx context.Context, do func(context.Context, ctl.Progress) (ctl.Result, error),
) (ctl.Result, error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	report, done := o.progress()
	result, err := do(ctx, report)
	done()
	if err != nil && ctx.Err() != nil {
		return result, fault.New(fault.Unavailable, "interrupted after at least %s", plural(result.Count, "item"))
	}
	if result.ConditionErrors > 0 {
		o.note("the condition failed on %s, which the selection leaves out", plural(result.ConditionErrors, "item"))
	}
	if result.Warning != "" {
		o.note("%s", result.Warning)
	}
	return result, err
}

// wording is how a command's result is put: "Moved 2 items from a to b", or "Would move 2 items from a to b".
type wording struct{ verb, done, noun, rest string }

// change runs a command that changes things, and prints how many items it took.
func (o *output) change(
	ctx context.Context, words wording, dryRun bool, do func(context.Context, ctl.Progress) (ctl.Result, error),
) error {
	result, err := o.follow(ctx, do)
	if err != nil {
		return err
	}
	outcome := words.done
	if dryRun {
		outcome = "Would " + words.verb
	}
	return o.print(ctl.Count{Count: result.Count}, func() {
		o.line("%s %s%s", outcome, plural(result.Count, words.noun), words.rest)
	})
}
