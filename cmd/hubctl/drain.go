package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// duration is a flag spelt as in the configuration: seconds, or "250ms".
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("give a number of seconds, or a duration such as 90s or 5m")
	}
	*d = duration(parsed)
	return nil
}

func drainCommand(a *app) *cobra.Command {
	var timeout duration
	cmd := &cobra.Command{
		Use:   "drain [Q]",
		Short: "Send what waits, ignoring min_items, and return when it is empty",
		Long: `Send what waits in a queue, or in all queues, ignoring min_items, and return
when nothing is left.`,
		Example:           "  hubctl drain elastic\n  hubctl drain --timeout 2m && systemctl stop hubd",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeQueues(1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			limited := ctx
			if timeout > 0 {
				var cancel context.CancelFunc
				limited, cancel = context.WithTimeout(ctx, time.Duration(timeout))
				defer cancel()
			}
			quiet := func() {}
			if timeout == 0 && !a.json {
				quiet = explainWait(ctx, a.output, c, args)
			}
			ids, err := drain(limited, c, args)
			quiet()
			if err != nil && limited.Err() != nil {
				return fault.New(fault.Timeout, "not empty after %s%s", &timeout, leftIn(ctx, c, args))
			}
			if err != nil {
				return err
			}
			return a.print(map[string][]string{"drained": ids}, func() {
				for _, id := range ids {
					a.line("%s: empty", id)
				}
			})
		}),
	}
	cmd.Flags().Var(&timeout, "timeout", "give up after this long, with exit 1; the items stay")
	return cmd
}

// explainWait says once what a drain is waiting for, if it takes long, so that
// a failing destination does not look like a hang. Nothing is printed after quiet.
func explainWait(ctx context.Context, o *output, c *ctl.Client, named []string) (quiet func()) {
	const patience = 3 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		select {
		case <-ctx.Done():
		case <-time.After(patience):
			for line := range strings.Lines(strings.TrimSpace(leftIn(ctx, c, named))) {
				o.note("%s", strings.TrimSpace(line))
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// drain drains the named queue, or all with none named, and returns their ids.
func drain(ctx context.Context, c *ctl.Client, named []string) ([]string, error) {
	if len(named) > 0 {
		return named, c.Drain(ctx, named[0])
	}
	// Draining one queue can fill another, through a handler.
	for {
		queues, err := c.Queues(ctx)
		if err != nil {
			return nil, err
		}
		var (
			ids   = make([]string, len(queues))
			errs  = make([]error, len(queues))
			empty = true
			wg    sync.WaitGroup
		)
		for i, q := range queues {
			if q.Unknown { // It may hold anything.
				errs[i] = fault.New(fault.Unavailable, "%s: %s", q.ID, q.Warning)
			}
			ids[i] = q.ID
			if waiting(q) > 0 {
				empty = false
				wg.Go(func() { errs[i] = c.Drain(ctx, q.ID) })
			}
		}
		wg.Wait()
		if err := errors.Join(errs...); err != nil || empty {
			return ids, err
		}
	}
}

func waiting(q ctl.Queue) (items uint64) {
	for _, s := range q.Subqueues {
		items += s.Items
	}
	return items
}

// leftIn says what still waits and why, if the daemon tells in time.
func leftIn(ctx context.Context, c *ctl.Client, named []string) string {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	queues, _ := c.Queues(ctx)
	var report strings.Builder
	for _, q := range queues {
		if waiting(q) > 0 && (len(named) == 0 || slices.Contains(named, q.ID)) {
			fmt.Fprintf(&report, "\n%s: %s waiting", q.ID, plural(waiting(q), "item"))
			for _, problem := range problems([]ctl.Queue{q}) {
				report.WriteString("\n" + oneLine(problem))
			}
		}
	}
	return report.String()
}
