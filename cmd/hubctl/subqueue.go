package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func stopCommand(a *app) *cobra.Command {
	return a.orderCommand(ctl.Stop, "stopped", &cobra.Command{
		Use:   "stop Q",
		Short: "Stop sending",
		Long: `Stop sending, and return once nothing is in flight. A request that takes more
than 5 s is cancelled, and its items stay. Publishing goes on. The stop lasts
across restarts, until start.`,
		Example: "  hubctl stop elastic --all",
	})
}

func startCommand(a *app) *cobra.Command {
	return a.orderCommand(ctl.Start, "started", &cobra.Command{
		Use:     "start Q",
		Short:   "Resume sending at once, cutting a back-off short",
		Example: "  hubctl start elastic --all",
	})
}

func startOneCommand(a *app) *cobra.Command {
	return a.orderCommand(ctl.StartOne, "started, one item a request", &cobra.Command{
		Use:   "start-one Q",
		Short: "Resume with one item a request, until start",
		Long: `Resume with one item a request, ignoring min_items, until start. An item that
blocks the subqueue then ends up at its head.`,
		Example: "  hubctl start-one elastic.2",
	})
}

func (a *app) orderCommand(order ctl.Order, done string, cmd *cobra.Command) *cobra.Command {
	return a.scoped(cmd, func(ctx context.Context, c *ctl.Client, s scope) error {
		after := make([]ctl.Subqueue, len(s.subqueues))
		errs := make([]error, len(s.subqueues))
		var wg sync.WaitGroup // Each stop can take 5 s.
		for i, d := range s.subqueues {
			wg.Go(func() { after[i], errs[i] = c.Order(ctx, d.Name, order) })
		}
		wg.Wait()
		if err := errors.Join(errs...); err != nil && a.json {
			return err
		}
		return errors.Join(append(errs, printEach(a.output, s, after, func(sub ctl.Subqueue) {
			if sub.Name != "" {
				a.line("%s: %s", sub.Name, done)
			}
		}))...)
	})
}

func skipCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "skip Q",
		Short: "Make a dead letter of a first item that keeps failing",
		Long: `Make a dead letter of a subqueue's first item, so that the rest go on. The
subqueue need not be stopped, but the item must have failed.`,
		Example:           "  hubctl skip elastic.2",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSubqueues(),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			skipped, err := c.Skip(ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(skipped, func() { a.line("%s: skipped %s, which is now a dead letter", args[0], skipped.ID) })
		}),
	}
}

func headCommand(a *app) *cobra.Command {
	var n int
	cmd := &cobra.Command{
		Use:     "head Q",
		Short:   "Print the first items, as stored",
		Example: "  hubctl head elastic\n  hubctl head elastic -n 10 --json",
	}
	cmd.Flags().IntVarP(&n, "items", "n", 1, "how many items, of each subqueue")
	return a.scoped(cmd, func(ctx context.Context, c *ctl.Client, s scope) error {
		if n < 1 {
			return usageError(cmd, "-n must be at least 1")
		}
		var total uint64
		for _, d := range s.subqueues {
			printed, err := stream(a.output, c.Head(ctx, d.Name, n), a.body)
			if err != nil {
				return err
			}
			total += printed
		}
		if total == 0 {
			return s.empty()
		}
		return nil
	})
}

func (s scope) empty() error { return fault.New(fault.NotFound, "%s is empty", s.name) }

// checkStopped keeps an order with --all from being carried out on only some subqueues.
func (s scope) checkStopped() error {
	for _, d := range s.subqueues {
		if s.all && d.State != ctl.Stopped && d.State != ctl.Orphaned {
			return fault.New(fault.Conflict,
				"%s is %s and must be stopped first: hubctl stop %s --all", d.Name, d.State, s.name)
		}
	}
	return nil
}

func popCommand(a *app) *cobra.Command {
	return a.scoped(&cobra.Command{
		Use:     "pop Q",
		Short:   "Remove the first item of a stopped subqueue, and print it",
		Example: "  hubctl stop elastic && hubctl pop elastic >> removed.ndjson && hubctl start elastic",
	}, func(ctx context.Context, c *ctl.Client, s scope) error {
		if err := s.checkStopped(); err != nil {
			return err
		}
		signal.Ignore(syscall.SIGPIPE) // A closed pipe must not end hubctl while it holds the only copy of an item.
		popped, err := each(popEach(ctx, c, s), a.printPopped)
		if err == nil && popped == 0 {
			return s.empty()
		}
		return err
	})
}

// printPopped prints an item at once. The item has left its queue, so if that fails it goes into the error.
func (o *output) printPopped(record []byte) error {
	one := func(yield func([]byte, error) bool) { yield(record, nil) }
	_, err := stream(o, one, o.body)
	if err := cmp.Or(err, o.flush()); err != nil {
		return fmt.Errorf("%w\nThe item has left the queue. Save this record of it, which `hubctl import` takes:\n%s",
			err, bytes.TrimSpace(record))
	}
	return nil
}

func popEach(ctx context.Context, c *ctl.Client, s scope) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for _, d := range s.subqueues {
			if s.all && d.Items == 0 {
				continue
			}
			item, err := c.Pop(ctx, d.Name)
			if !yield(append(item, '\n'), err) {
				return
			}
		}
	}
}

func clearCommand(a *app) *cobra.Command {
	return a.scoped(&cobra.Command{
		Use:   "clear Q",
		Short: "Remove every item of a stopped or orphaned subqueue",
		Long: `Remove every waiting item of a stopped or orphaned subqueue, for good. Dead
letters stay until dead purge. To keep a copy, run export --json first.`,
		Example: "  hubctl stop elastic --all && hubctl clear elastic --all",
	}, func(ctx context.Context, c *ctl.Client, s scope) error {
		if err := s.checkStopped(); err != nil {
			return err
		}
		var total uint64
		for _, d := range s.subqueues {
			n, err := c.Clear(ctx, d.Name)
			// An orphan's empty subqueues go with its last item.
			gone := s.all && d.State == ctl.Orphaned && fault.Is(err, fault.NotFound)
			if err != nil && !gone {
				return err
			}
			total += n
			if !a.json {
				a.line("%s: removed %s", d.Name, plural(n, "item"))
			}
		}
		return a.print(ctl.Count{Count: total}, func() {})
	})
}

func lastErrorCommand(a *app) *cobra.Command {
	type failure struct {
		Name string `json:"name"`
		ctl.Failure
	}
	return a.scoped(&cobra.Command{
		Use:     "last-error Q",
		Short:   "Print the reply to the last request that failed, and its time",
		Example: "  hubctl last-error elastic --all",
	}, func(_ context.Context, _ *ctl.Client, s scope) error {
		var failures []failure
		for _, d := range s.subqueues {
			if d.LastError != nil {
				failures = append(failures, failure{d.Name, *d.LastError})
			}
		}
		if failures == nil {
			return verdict{fault.New(fault.NotFound, "No last error")}
		}
		return printEach(a.output, s, failures, func(f failure) {
			if s.all {
				a.line("%s:", f.Name)
			}
			reply := f.Reason
			if f.Status != 0 {
				reply = number(uint64(f.Status)) + " " + reply
			}
			_ = a.data(printable(reply)) // flush reports it.
			a.line("%s (%s ago)", timestamp(f.Time), age(f.Time))
		})
	})
}
