package main

import (
	"bufio"
	"cmp"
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
					queues, err := c.Queues(ctx)
					if err != nil {
						return err
					}
					return o.print(queues, func() { o.overview(queues) })
				}
				s, err := choose(ctx, c, args[0], all)
				if err != nil {
					return err
				}
				if !watch {
					defer s.noteOthers(o)
				}
				return printEach(o, s, s.subqueues, func(d ctl.SubqueueDetail) { o.detail(d, all) })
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

// overview prints a row for each subqueue, their totals, and what is wrong.
func (o *output) overview(queues []ctl.Queue) {
	if len(queues) == 0 {
		o.line("No queues. Add one under `queues:` in the configuration, then run `hubctl reload`.")
		return
	}
	rows := [][]string{{"QUEUE", "STATE", "STATUS", "ITEMS", "BYTES", "OLDEST", "SENT", "FAILED", "DEAD", "NODE"}}
	var (
		total     ctl.Subqueue
		dead      uint64
		clustered bool
	)
	for _, q := range queues {
		dead += q.Dead
		for i, s := range q.Subqueues {
			state, queueDead := string(s.State), "-"
			if s.OneByOne && s.State == ctl.Running {
				state += " (start-one)"
			}
			if i == 0 {
				queueDead = number(q.Dead)
			}
			rows = append(rows, slices.Concat([]string{s.Name, state, activity(s)}, figures(s), []string{queueDead, cmp.Or(s.Node, "-")}))
			addTo(&total, s)
			clustered = clustered || s.Node != ""
		}
	}
	rows = append(rows, slices.Concat([]string{"TOTAL", "", ""}, figures(total), []string{number(dead), ""}))
	if !clustered {
		for i, row := range rows {
			rows[i] = row[:len(row)-1]
		}
	}
	o.table(rows)
	for i, problem := range problems(queues) {
		if i == 0 {
			o.line("")
		}
		o.line("%s", problem)
	}
}

func number(n uint64) string { return strconv.FormatUint(n, 10) }

func figures(s ctl.Subqueue) []string {
	return []string{number(s.Items), byteSize(s.Bytes), age(s.Oldest), number(s.ItemsSent), number(s.RequestsFailed)}
}

func addTo(total *ctl.Subqueue, s ctl.Subqueue) {
	total.Items += s.Items
	total.Bytes += s.Bytes
	total.ItemsSent += s.ItemsSent
	total.RequestsFailed += s.RequestsFailed
	if !s.Oldest.IsZero() && (total.Oldest.IsZero() || s.Oldest.Before(total.Oldest)) {
		total.Oldest = s.Oldest
	}
}

// problems lists warnings and errors. Subqueues that fail alike share a line.
func problems(queues []ctl.Queue) (lines []string) {
	for _, q := range queues {
		if q.Warning != "" {
			lines = append(lines, q.ID+": "+q.Warning)
		}
		failing := map[string][]string{}
		for _, s := range q.Subqueues {
			failing[s.Error] = append(failing[s.Error], s.Name)
		}
		for _, s := range q.Subqueues {
			if names := failing[s.Error]; s.Error != "" && names[0] == s.Name {
				lines = append(lines, strings.Join(names, ", ")+": "+shorten(s.Error, 200))
			}
		}
	}
	return lines
}
