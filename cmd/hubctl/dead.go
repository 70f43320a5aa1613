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
		Short: "List, show, replay or purge the items that were rejected",
		Example: `  hubctl dead list elastic
  hubctl dead show elastic ID
  hubctl dead replay elastic --all`,
	},
		a.deadReader(a.deadRow, &cobra.Command{
			Use:     "list Q [ID…]",
			Short:   "List dead letters, oldest first",
			Example: "  hubctl dead list elastic -n 20\n  hubctl dead list elastic --json | jq -r .reason | sort | uniq -c",
		}),
		a.deadReader(a.deadLetter, &cobra.Command{
			Use:     "show Q [ID…]",
			Short:   "Show dead letters with their whole reason and body",
			Example: "  hubctl dead show elastic ID\n  hubctl dead show elastic -n 1",
		}),
		a.deadRemover((*ctl.Client).Replay, "Replayed", &cobra.Command{
			Use:     "replay Q (ID… | --all)",
			Short:   "Put dead letters back at the end of their queue",
			Example: "  hubctl dead replay elastic --all",
		}),
		a.deadRemover((*ctl.Client).Purge, "Purged", &cobra.Command{
			Use:     "purge Q (ID… | --all)",
			Short:   "Delete dead letters for good",
			Example: "  hubctl dead list elastic --json > dead.ndjson && hubctl dead purge elastic --all",
		}),
	)
}

func (a *app) deadReader(show func(it ctl.Item, first bool) error, cmd *cobra.Command) *cobra.Command {
	var limit uint
	cmd.Flags().UintVarP(&limit, "items", "n", 0, "only the oldest so many")
	cmd.Args, cmd.ValidArgsFunction = arguments(1, -1), a.completeQueues(1)
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		if len(args[1:]) > maxShownIDs {
			return usageError(cmd, fmt.Sprintf("give at most %d ids at a time", maxShownIDs))
		}
		first := true
		n, err := stream(a.output, c.DeadLetters(ctx, args[0], args[1:], int(limit)), func(it ctl.Item) error {
			defer func() { first = false }()
			return show(it, first)
		})
		switch {
		case err != nil && n > 0:
			return fmt.Errorf("the list is incomplete, after %s: %w", plural(n, "dead letter"), err)
		case err == nil && n == 0 && !a.json:
			a.note("%s has no dead letters", args[0])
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
	return o.data(fmt.Sprintf(columns, oneLine(it.ID), timestamp(it.Time), deadStatus(it), excerpt(it.Reason, 60), excerpt(it.Body(), 60)))
}

// excerpt cuts before escaping as well as after, since s may be megabytes long.
func excerpt(s string, n int) string { return shorten(oneLine(shorten(s, n)), n) }

func deadStatus(it ctl.Item) string {
	if it.Status == 0 {
		return "-"
	}
	return number(uint64(it.Status))
}

func (o *output) deadLetter(it ctl.Item, first bool) error {
	if !first {
		o.line("")
	}
	o.line("id: %s", it.ID)
	o.line("time: %s", timestamp(it.Time))
	o.line("arrived: %s", timestamp(it.Arrived))
	o.line("status: %s", deadStatus(it))
	o.line("reason: %s", it.Reason)
	o.line("body:")
	return o.data(printable(it.Body()))
}

func (a *app) deadRemover(remove func(*ctl.Client, context.Context, string, ctl.Selection) (uint64, error), done string, cmd *cobra.Command) *cobra.Command {
	var all bool
	cmd.Flags().BoolVarP(&all, "all", "a", false, "every dead letter of the queue")
	cmd.Args, cmd.ValidArgsFunction = arguments(1, -1), a.completeQueues(1)
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		ids := args[1:]
		if all == (len(ids) > 0) {
			return usageError(cmd, "give either the ids of dead letters or --all")
		}
		n, err := remove(c, ctx, args[0], ctl.Selection{IDs: ids, All: all})
		if err != nil {
			return err
		}
		return a.print(ctl.Count{Count: n}, func() { a.line("%s %s", done, plural(n, "dead letter")) })
	})
	return cmd
}
