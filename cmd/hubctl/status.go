package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func statusCommand(a *app) *cobra.Command {
	var all, watch bool
	cmd := &cobra.Command{
		Use:   "status [Q]",
		Short: "Show a table of all queues, or one subqueue in full",
		Example: `  hubctl status
  hubctl status --watch
  hubctl status elastic.2
  hubctl status elastic --all --json`,
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeSubqueues(),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			show := func(o *output) error {
				if len(args) == 0 {
					return o.showAll(ctx, c, watch)
				}
				s, err := choose(ctx, c, args[0], all)
				if err != nil {
					return err
				}
				return o.showScope(s, watch)
			}
			if watch {
				return a.watch(ctx, show)
			}
			return show(a.output)
		}),
	}
	allFlag(cmd, &all)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again every second, until interrupted")
	return cmd
}

// showAll prints the status of every queue. Outside a watch it fails if a part of that is unknown.
func (o *output) showAll(ctx context.Context, c *ctl.Client, watching bool) error {
	queues, err := c.Queues(ctx)
	if err != nil {
		return err
	}
	var daemon ctl.Daemon
	if !o.json {
		daemon, err = c.Daemon(ctx)
	}
	if err != nil {
		return err
	}
	if err := o.print(queues, func() { o.overview(queues, daemon) }); err != nil || watching {
		return err
	}
	var unanswered []string
	for _, q := range queues {
		o.noteMinItems(q)
		if q.Unknown || slices.ContainsFunc(q.Subqueues, func(s ctl.Subqueue) bool { return s.State == ctl.Unknown }) {
			unanswered = append(unanswered, q.ID)
		}
	}
	return errUnknown(unanswered)
}

// showScope is showAll for the subqueues that were named.
func (o *output) showScope(s scope, watching bool) error {
	err := printEach(o, s, s.subqueues, func(d ctl.SubqueueDetail) { o.detail(d, s.all) })
	if err != nil || watching {
		return err
	}
	var named ctl.Queue
	var unanswered []string
	for _, d := range s.subqueues {
		named.Subqueues = append(named.Subqueues, d.Subqueue)
		if d.State == ctl.Unknown {
			unanswered = append(unanswered, d.Name)
		}
	}
	o.noteMinItems(named)
	s.noteOthers(o)
	return errUnknown(unanswered)
}

func (o *output) noteMinItems(q ctl.Queue) {
	if o.json {
		return
	}
	for _, line := range shared(q, minItemsHint) {
		o.note("%s", line)
	}
}

func errUnknown(names []string) error {
	if len(names) == 0 {
		return nil
	}
	return fault.New(fault.Unavailable, "the status of %s is unknown", shorten(strings.Join(names, ", "), 200))
}

// watch shows a view every second. Once it has worked it outlives errors, so
// that a restart of the daemon can be watched.
func (o *output) watch(ctx context.Context, show func(*output) error) error {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for first := true; ; first = false {
		var frame strings.Builder
		view := *o
		view.stdout = bufio.NewWriter(&frame)
		err := show(&view)
		_ = view.flush() // A strings.Builder never fails.
		switch {
		case err != nil && first:
			return err
		case o.terminal && !o.json:
			if err != nil {
				frame.WriteString(printable(err.Error()) + "\n")
			}
			o.redraw(timestamp(time.Now()) + "  (Ctrl-C ends)\n\n" + frame.String())
		case err != nil:
			o.fail(err)
		case first || o.json:
			_, _ = o.stdout.WriteString(frame.String())
		default:
			_, _ = o.stdout.WriteString("\n" + frame.String())
		}
		if err := o.flush(); err != nil {
			return err
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// redraw overwrites the screen in place, which does not flicker, with as much as fits.
func (o *output) redraw(frame string) {
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width < 3 || height < 3 {
		width, height = 200, 100
	}
	if len(lines) >= height {
		lines = append(lines[:height-2], fmt.Sprintf("… and %d more lines", len(lines)-height+2))
	}
	_, _ = o.stdout.WriteString("\x1b[H")
	for _, line := range lines {
		_, _ = o.stdout.WriteString(shorten(line, width-2) + "\x1b[K\n")
	}
	_, _ = o.stdout.WriteString("\x1b[J")
}

func (o *output) detail(d ctl.SubqueueDetail, named bool) {
	if named {
		if d.Name != d.Subqueues[0] {
			o.line("")
		}
		o.line("name: %s", d.Name)
	}
	o.line("state: %s", d.State)
	o.line("status: %s", activity(d.Subqueue))
	if d.Error != "" {
		o.line("error: %s", d.Error)
	}
	o.line("requests-sent: %d", d.RequestsSent)
	o.line("requests-failed: %d", d.RequestsFailed)
	o.line("item-sent: %d", d.ItemsSent)
	o.line("items: %d", d.Items)
	o.line("bytes: %d", d.Bytes)
	o.line("oldest: %s", age(d.Oldest))
	o.line("dead: %d", d.Dead)
	if d.OneByOne {
		o.line("mode: one item a request, until start")
	}
	if d.Node != "" {
		o.line("node: %s", d.Node)
	}
	if d.Warning != "" {
		o.line("warning: %s", d.Warning)
	}
	o.detailExtras(d)
}

// detailExtras prints the lines that few queues have.
func (o *output) detailExtras(d ctl.SubqueueDetail) {
	if d.Deferred > 0 {
		o.line("deferred: %d", d.Deferred)
	}
	if d.Deferred > 0 && d.DeferredError != "" {
		o.line("deferred-error: %s", d.DeferredError)
	}
	if d.Retained > 0 {
		o.line("retained: %d", d.Retained)
	}
	if d.Filtered > 0 {
		o.line("filtered: %d", d.Filtered)
	}
	if d.Refused > 0 {
		o.line("refused: %d", d.Refused)
	}
	for _, node := range d.Nodes {
		o.line("destination: %s", describeNode(node))
	}
	if nearlyFull(d.Disk) {
		o.line("disk: %s", describeDisk(d.Disk))
	}
	if d.StopReason != "" {
		o.line("stop-reason: %s", d.StopReason)
	}
	if hint := stuckHint(d.Subqueue); hint != "" {
		o.line("hint: %s", hint)
	}
}

func activity(s ctl.Subqueue) string {
	length := time.Duration(s.Seconds * float64(time.Second))
	switch s.Activity {
	case ctl.Sending:
		return fmt.Sprintf("sending (%.1fs)", s.Seconds)
	case ctl.Retrying:
		return fmt.Sprintf("retrying (in %s)", (length + time.Second - 1).Truncate(time.Second))
	default:
		return string(s.Activity)
	}
}

func number(n uint64) string { return strconv.FormatUint(n, 10) }
