package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

func countCommand(a *app) *cobra.Command {
	var which ctl.Selection
	cmd := a.scoped(&cobra.Command{
		Use:   "count Q",
		Short: "Print the number of waiting items",
		Long:  "Print the number of items that wait in a subqueue. With a selection, count in\nthe whole queue.",
		Example: `  hubctl count elastic --all
  hubctl count elastic --where 'service == "checkout"' --since 2h`,
	}, func(_ context.Context, _ *ctl.Client, s scope) error {
		var n uint64
		for _, d := range s.subqueues {
			n += d.Items
		}
		return a.printCount(n)
	})
	filterFlags(cmd, &which.Filter)
	deliveredFlag(cmd, &which.Filter)
	countAll := cmd.RunE
	countSelected := a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		result, err := a.follow(ctx, func(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
			return c.Count(ctx, args[0], which, report)
		})
		if err != nil {
			return err
		}
		return a.printCount(result.Count)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if which.Narrows() || which.Delivered {
			return countSelected(cmd, args)
		}
		return countAll(cmd, args)
	}
	return cmd
}

func (o *output) printCount(n uint64) error {
	return o.print(ctl.Count{Count: n}, func() { o.line("%d", n) })
}

func exportCommand(a *app) *cobra.Command {
	var which ctl.Selection
	cmd := &cobra.Command{
		Use:   "export Q",
		Short: "Print the waiting items of a queue",
		Long: `Print the waiting items of a queue, subqueue by subqueue. Nothing is removed.
Exit 0 means that the output is complete. With --json, import takes the output
and restores every item exactly. Without, it is the bare events, for publish.`,
		Example: `  hubctl export elastic --json > backlog.ndjson
  hubctl export elastic --delivered --match order-1742`,
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeQueues(1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			plain := plainExport{output: a.output, client: c, queue: args[0]}
			n, err := stream(a.output, c.Items(ctx, args[0], which, ctl.Page{}), func(it ctl.Item) error {
				return plain.write(ctx, it)
			})
			if err != nil && n > 0 {
				return fmt.Errorf("the export is incomplete, after %s: %w", plural(n, "item"), err)
			}
			if plain.notOneLine > 0 {
				a.note("%s did not consist of exactly one line, so this output does not show where each ends; "+
					"--json does, and `hubctl move` keeps them whole", plural(plain.notOneLine, "item"))
			}
			return err
		}),
	}
	filterFlags(cmd, &which.Filter)
	deliveredFlag(cmd, &which.Filter)
	return cmd
}

// plainExport prints items' bare bytes.
type plainExport struct {
	output *output
	client *ctl.Client
	queue  string

	actionsChecked bool
	notOneLine     uint64
}

func (e *plainExport) write(ctx context.Context, it ctl.Item) error {
	if it.Kind == ctl.Action && !e.actionsChecked {
		if err := e.checkActions(ctx); err != nil {
			return err
		}
		e.actionsChecked = true
	}
	body := it.Body()
	if it.Kind == ctl.Raw && (body == "" || strings.IndexByte(body, '\n') != len(body)-1) {
		e.notOneLine++
	}
	return e.output.data(body)
}

// checkActions refuses to print action lines that publish would take for
// documents. An orphan has no format, so it may have had that one.
func (e *plainExport) checkActions(ctx context.Context) error {
	q, err := e.client.Queue(ctx, e.queue)
	if err != nil || q.Format != "" && q.Format != string(schema.Elasticsearch) {
		return err
	}
	return fault.New(fault.Conflict, "%s holds _bulk actions, whose action lines `publish` would store as documents; "+
		"use `hubctl export %[1]s --json`, and `hubctl import` to bring them back", e.queue)
}

func moveCommand(a *app) *cobra.Command {
	var request ctl.MoveRequest
	cmd := &cobra.Command{
		Use:   "move FROM TO",
		Short: "Move waiting items of a queue into another",
		Long: `Move the selected waiting items, or with no selection all, into another queue.
They keep their ids. The move stops if that queue is full and does not drain.`,
		Example:           "  hubctl move old-elastic elastic\n  hubctl move elastic slow --where 'level == \"debug\"'",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeQueues(2),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			request.To = args[1]
			words := wording{"move", "Moved", "item", fmt.Sprintf(" from %s to %s", args[0], args[1])}
			return a.change(ctx, words, request.DryRun, func(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
				return c.MoveItems(ctx, args[0], request, report)
			})
		}),
	}
	changeFlags(cmd, &request.Selection)
	return cmd
}

func removeCommand(a *app) *cobra.Command {
	which := new(ctl.Selection)
	cmd := &cobra.Command{
		Use:   "remove Q (ID… | SELECTION | --all)",
		Short: "Remove selected items from a queue, which may be running",
		Long: `Remove the selected waiting items for good. Publishing goes on, and what arrives
after the command began stays. Delivery pauses until it is done.`,
		Example: `  hubctl remove elastic --where 'version == "2.4.0"' --dry-run
  hubctl remove elastic --delivered --match ann@example.org`,
	}
	deliveredFlag(cmd, &which.Filter)
	return a.takeCommand((*ctl.Client).Remove, wording{verb: "remove", done: "Removed", noun: "item"}, which, cmd)
}

func resendCommand(a *app) *cobra.Command {
	var to ctl.Term
	cmd := &cobra.Command{
		Use:   "resend Q (ID… | SELECTION | --all)",
		Short: "Queue delivered items again, from what `retain` has kept",
		Long: `Queue the selected retained items again, each id once, with their ids and arrival
times. The queue needs retain in its configuration.`,
		Example: "  hubctl resend elastic --since 2027-01-02\n  hubctl resend elastic --since 6h --to staging",
	}
	cmd.Flags().Var(termFlag{&to}, "to", "the `queue` that gets them (default Q)")
	resend := func(
		c *ctl.Client, ctx context.Context, id string, which ctl.Selection, report ctl.Progress,
	) (ctl.Result, error) {
		return c.Resend(ctx, id, ctl.MoveRequest{To: string(to), Selection: which}, report)
	}
	return a.takeCommand(resend, wording{verb: "resend", done: "Resent", noun: "item"}, new(ctl.Selection), cmd)
}

func attemptsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "attempts Q",
		Short:             "List a queue's last 50 requests",
		Long:              "List a queue's last 50 requests, the oldest first. They are kept in memory.",
		Example:           "  hubctl attempts elastic",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeQueues(1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			attempts, err := c.Attempts(ctx, args[0])
			if err != nil {
				return err
			}
			if len(attempts) == 0 && !a.json {
				a.note("%s has sent no request since the daemon started", args[0])
				return nil
			}
			return printRows(a.output, attempts, attemptHeading, attemptRow)
		}),
	}
}

var attemptHeading = []string{"TIME", "SUBQUEUE", "URL", "STATUS", "DURATION", "ITEMS", "FIRST-ID", "ERROR"}

func attemptRow(at ctl.Attempt) []string {
	return []string{
		timestamp(at.Time), at.Subqueue, at.URL, httpStatus(at.Status), fmt.Sprintf("%.0fms", at.Seconds*1000),
		number(uint64(at.Items)), at.FirstID, shorten(at.Error, 100),
	}
}
