package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
)

func inboxCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "inbox",
		Short: "List, show, delete, replay or work off stored webhooks",
		Example: `  hubctl inbox list --sender github
  hubctl inbox show 42
  hubctl inbox work --sender github -- ./handle.sh`,
	}, a.inboxList(), a.inboxShow(), a.inboxDelete(), a.inboxReplay(), a.inboxWork())
}

// senderFlag refuses an empty name, as an unset shell variable would select every sender.
func senderFlag(cmd *cobra.Command, sender *string) {
	cmd.Flags().StringVar(sender, "sender", "", "only the records of this `name`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("sender") && *sender == "" {
			return usageError(cmd, "--sender is empty")
		}
		return nil
	}
}

func recordIDs(args []string) (ids []uint64, _ error) {
	for _, arg := range args {
		id, err := strconv.ParseUint(arg, 10, 64)
		if err != nil {
			return nil, fault.New(fault.Invalid,
				"%q is not a record's id: those are whole numbers, as `hubctl inbox list` shows", arg)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func (a *app) inboxList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List records, oldest first",
		Example: `  hubctl inbox list --newest -n 20
  hubctl inbox list --match 4711 --since 2h
  hubctl inbox list --sender github --where 'action == "opened"' --json | jq -r .body`,
		Args: arguments(0, 0),
	}
	var q ctl.RecordQuery
	var limit uint32
	senderFlag(cmd, &q.Sender)
	filterFlags(cmd, &q.Filter)
	deliveredFlag(cmd, &q.Filter)
	cmd.Flags().Uint64Var(&q.After, "after", 0, "only the records after this `id`")
	cmd.Flags().Uint32VarP(&limit, "limit", "n", 0, "only so many")
	cmd.Flags().BoolVar(&q.Newest, "newest", false, "newest first")
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
		q.Limit = int(limit)
		return a.listRecords(ctx, c, q)
	})
	return cmd
}

func (a *app) listRecords(ctx context.Context, c *ctl.Client, q ctl.RecordQuery) error {
	const columns, bodyWidth = "%-9s  %-20s  %-16s  %-7s  %-8s  %s", 60
	if !a.json {
		q.Preview = utf8.UTFMax * (bodyWidth + 1)
	}
	first := true
	n, err := each(c.Records(ctx, q), func(r ctl.Record) error {
		return a.print(r, func() {
			if first {
				a.line(columns, "ID", "TIME", "SENDER", "METHOD", "SIZE", "BODY")
			}
			first = false
			a.line(columns, number(r.ID), timestamp(r.Timestamp), r.Sender, r.Method,
				byteSize(uint64(r.Size)), excerpt(r.Body(), bodyWidth))
		})
	})
	switch {
	case err != nil && n > 0:
		return fmt.Errorf("the list is incomplete, after %s: %w", plural(n, "record"), err)
	case err == nil && n == 0 && !a.json:
		a.note("the inbox has no such records")
	}
	return err
}

func (a *app) inboxShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show a record; credentials in it are masked, except with --json",
		Example: "  hubctl inbox show 42\n  hubctl inbox show 42 --body > payload.json",
		Args:    arguments(1, 1),
	}
	bodyOnly := cmd.Flags().Bool("body", false, "print the body alone, byte for byte")
	var filter ctl.Filter
	deliveredFlag(cmd, &filter)
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		ids, err := recordIDs(args)
		if err != nil {
			return err
		}
		r, err := c.Record(ctx, ids[0], filter.Delivered)
		switch {
		case err != nil:
			return err
		case a.json:
			return a.printJSON(r)
		case !*bodyOnly:
			return a.record(r)
		case a.terminal:
			return a.data(r.Body())
		}
		_, err = a.stdout.WriteString(r.Body())
		return err
	})
	return cmd
}

func (o *output) record(r ctl.Record) error {
	header := redact.Header(r.Headers)
	o.line("id: %d", r.ID)
	o.line("sender: %s", r.Sender)
	o.line("timestamp: %s", timestamp(r.Timestamp))
	if !r.ClaimedUntil.IsZero() {
		o.line("claimed-until: %s", timestamp(r.ClaimedUntil))
	}
	if !r.Deleted.IsZero() {
		o.line("deleted: %s", timestamp(r.Deleted))
	}
	o.line("method: %s", r.Method)
	o.line("path: %s", r.Path)
	o.line("query: %s", redact.Query(r.Query))
	o.line("referrer: %s", header.Get("Referer"))
	o.line("headers:")
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			o.line("  %s: %s", name, value)
		}
	}
	o.line("body:")
	return o.data(printable(r.Body()))
}

// recordCommand is a command that changes the selected records.
type recordCommand func(context.Context, *ctl.Client, ctl.RecordSelection) error

// selectingRecords gives a command the arguments and flags that name records.
func (a *app) selectingRecords(cmd *cobra.Command, do recordCommand) *cobra.Command {
	var which ctl.RecordSelection
	senderFlag(cmd, &which.Sender)
	filterFlags(cmd, &which.Filter)
	deliveredFlag(cmd, &which.Filter)
	dryRunFlag(cmd, &which.DryRun)
	cmd.Flags().BoolVarP(&which.All, "all", "a", false, "every record, or with --sender every one of that sender")
	cmd.Args = arguments(0, -1)
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) (err error) {
		which.IDs, err = recordIDs(args)
		if err != nil {
			return err
		}
		if !which.Valid() {
			return usageError(cmd, "give the ids of records, a selection such as --match, or --all; "+
				"--sender may narrow the last two")
		}
		return do(ctx, c, which)
	})
	return cmd
}

func (a *app) inboxDelete() *cobra.Command {
	return a.selectingRecords(&cobra.Command{
		Use:   "delete (ID… | SELECTION | --all)",
		Short: "Delete records; with --delivered, those that are retained",
		Example: `  hubctl inbox delete 42 43
  hubctl inbox delete --all --sender github
  hubctl inbox delete --until 7d --dry-run`,
	}, func(ctx context.Context, c *ctl.Client, which ctl.RecordSelection) error {
		words := wording{verb: "delete", done: "Deleted", noun: "record"}
		return a.change(ctx, words, which.DryRun, func(ctx context.Context, report ctl.Progress) (ctl.Result, error) {
			return c.DeleteRecords(ctx, which, report)
		})
	})
}

func (a *app) inboxReplay() *cobra.Command {
	return a.selectingRecords(&cobra.Command{
		Use:   "replay (ID… | SELECTION | --all)",
		Short: "Publish and forward records again, as their senders are now configured",
		Example: `  hubctl inbox replay 42
  hubctl inbox replay --delivered --since 2h --sender github`,
	}, func(ctx context.Context, c *ctl.Client, which ctl.RecordSelection) error {
		var done ctl.Replayed
		_, err := a.follow(ctx, func(ctx context.Context, report ctl.Progress) (_ ctl.Result, err error) {
			done, err = c.ReplayRecords(ctx, which, report)
			return done.Result, err
		})
		if err != nil {
			return err
		}
		outcome := "Replayed"
		if which.DryRun {
			outcome = "Would replay"
		}
		done.Result = ctl.Result{Count: done.Count}
		return a.print(done, func() {
			a.line("%s %s", outcome, plural(done.Count, "record"))
			if done.Skipped > 0 {
				a.note("no queue takes %s; replay one by its id to see why", plural(done.Skipped, "record"))
			}
		})
	})
}
