package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
)

// maxShownIDs keeps the query within what the daemon takes as a request's header.
const maxShownIDs = 1000

func deadCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "dead",
		Short: "Sum up, list, show, replay or purge the items that were rejected",
		Example: `  hubctl dead summary elastic
  hubctl dead show elastic --cause ID -n 1
  hubctl dead replay elastic --cause ID`,
	},
		deadSummaryCommand(a),
		a.deadReader(a.deadRow, &cobra.Command{
			Use:     "list Q [ID…]",
			Short:   "List dead letters, oldest first",
			Example: "  hubctl dead list elastic -n 20\n  hubctl dead list elastic --cause ID --json > dead.ndjson",
		}),
		a.deadReader(a.deadLetter, &cobra.Command{
			Use:     "show Q [ID…]",
			Short:   "Show dead letters with their whole reason and body",
			Example: "  hubctl dead show elastic ID\n  hubctl dead show elastic --match timestamp -n 1",
		}),
		a.deadTaker((*ctl.Client).ReplayDead, wording{verb: "replay", done: "Replayed"}, &cobra.Command{
			Use:     "replay Q (ID… | SELECTION | --all)",
			Short:   "Put dead letters back at the end of their queue",
			Example: "  hubctl dead replay elastic --cause ID\n  hubctl dead replay elastic --all",
		}),
		a.deadTaker((*ctl.Client).PurgeDead, wording{verb: "purge", done: "Purged"}, &cobra.Command{
			Use:     "purge Q (ID… | SELECTION | --all)",
			Short:   "Delete dead letters for good",
			Example: "  hubctl dead purge elastic --until 7d --dry-run\n  hubctl dead purge elastic --all",
		}),
	)
}

func deadSummaryCommand(a *app) *cobra.Command {
	var which ctl.Selection
	cmd := &cobra.Command{
		Use:   "summary Q",
		Short: "Count dead letters by cause",
		Long: `Group dead letters by status and reason, with ids, values and positions taken
out. The other dead commands take a group's id as --cause.`,
		Example:           "  hubctl dead summary elastic\n  hubctl dead summary elastic --since 2h --json",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeQueues(1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			var summary ctl.Summary
			_, err := a.follow(ctx, func(ctx context.Context, report ctl.Progress) (_ ctl.Result, err error) {
				summary, err = c.DeadSummary(ctx, args[0], which, report)
				return summary.Result, err
			})
			if err != nil {
				return err
			}
			if summary.Count == 0 {
				a.noteNoDead(args[0], which)
				return nil
			}
			return printRows(a.output, summary.Causes, causeHeading, causeRow)
		}),
	}
	filterFlags(cmd, &which.Filter)
	causeFlag(cmd, &which)
	return cmd
}

var causeHeading = []string{"CAUSE", "COUNT", "STATUS", "FIRST", "LAST", "REASON"}

func causeRow(c ctl.Cause) []string {
	return []string{c.ID, number(c.Count), httpStatus(c.Status), timestamp(c.First), timestamp(c.Last), c.Reason}
}

func (o *output) noteNoDead(queue string, which ctl.Selection) {
	switch {
	case o.json:
	case which.Narrows():
		o.note("%s has no dead letters that match", queue)
	default:
		o.note("%s has no dead letters", queue)
	}
}

func (a *app) deadReader(show func(it ctl.Item, first bool) error, cmd *cobra.Command) *cobra.Command {
	var limit uint
	var which ctl.Selection
	cmd.Flags().UintVarP(&limit, "items", "n", 0, "only the oldest so many")
	filterFlags(cmd, &which.Filter)
	causeFlag(cmd, &which)
	cmd.Args, cmd.ValidArgsFunction = arguments(1, -1), a.completeQueues(1)
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		which.IDs = args[1:]
		if len(which.IDs) > maxShownIDs {
			return usageError(cmd, fmt.Sprintf("give at most %d ids at a time", maxShownIDs))
		}
		shown := 0
		letters := c.Dead(ctx, args[0], which, ctl.Page{Limit: int(limit)})
		n, err := stream(a.output, letters, func(it ctl.Item) error {
			shown++
			return show(it, shown == 1)
		})
		switch {
		case err != nil && n > 0:
			return fmt.Errorf("the list is incomplete, after %s: %w", plural(n, "dead letter"), err)
		case err == nil && n == 0:
			a.noteNoDead(args[0], which)
		}
		return err
	})
	return cmd
}

// deadRow has columns of a fixed width, so that no row waits for the last.
func (o *output) deadRow(it ctl.Item, first bool) error {
	const columns = "%-32s  %-20s  %-6s  %-61s  %s"
	if first {
		o.line(columns, "ID", "TIME", "STATUS", "REASON", "BODY")
	}
	return o.data(fmt.Sprintf(columns,
		oneLine(it.ID), timestamp(it.Time), httpStatus(it.Status), excerpt(it.Reason, 60), excerpt(it.Body(), 60)))
}

// excerpt cuts before escaping as well as after, since s may be megabytes long.
func excerpt(s string, n int) string { return shorten(oneLine(shorten(s, n)), n) }

// httpStatus is "-" where there was no reply.
func httpStatus(status int) string {
	if status == 0 {
		return "-"
	}
	return number(uint64(status))
}

func (o *output) deadLetter(it ctl.Item, first bool) error {
	if !first {
		o.line("")
	}
	o.line("id: %s", it.ID)
	o.line("time: %s", timestamp(it.Time))
	o.line("arrived: %s", timestamp(it.Arrived))
	o.line("status: %s", httpStatus(it.Status))
	o.line("reason: %s", it.Reason)
	o.line("body:")
	return o.data(printable(it.Body()))
}

// taker is a method of the client that takes selected items out of a queue.
type taker func(*ctl.Client, context.Context, string, ctl.Selection, ctl.Progress) (ctl.Result, error)

func (a *app) deadTaker(take taker, words wording, cmd *cobra.Command) *cobra.Command {
	which := new(ctl.Selection)
	causeFlag(cmd, which)
	words.noun = "dead letter"
	return a.takeCommand(take, words, which, cmd)
}

// takeCommand completes a command whose arguments are a queue and ids.
func (a *app) takeCommand(take taker, words wording, which *ctl.Selection, cmd *cobra.Command) *cobra.Command {
	changeFlags(cmd, which)
	cmd.Args, cmd.ValidArgsFunction = arguments(1, -1), a.completeQueues(1)
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		which.IDs = args[1:]
		if err := requireSelection(cmd, *which); err != nil {
			return err
		}
		return a.change(ctx, words, which.DryRun, func(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
			return take(c, ctx, args[0], *which, report)
		})
	})
	return cmd
}
