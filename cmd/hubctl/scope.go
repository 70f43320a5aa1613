package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// scope is the subqueues that a command works on: the one named, or with
// --all every one of its queue.
type scope struct {
	name      string
	all       bool
	subqueues []ctl.SubqueueDetail
}

func allFlag(cmd *cobra.Command, all *bool) {
	cmd.Flags().BoolVarP(all, "all", "a", false, "every subqueue of the queue")
}

func choose(ctx context.Context, c *ctl.Client, name string, all bool) (scope, error) {
	named, err := c.Subqueue(ctx, name)
	if !all {
		return scope{name, all, []ctl.SubqueueDetail{named}}, err
	}
	switch {
	case err == nil:
		name = named.Queue
	case !fault.Is(err, fault.NotFound): // An orphan can outlast its first subqueue.
		return scope{}, err
	}
	q, queueErr := c.Queue(ctx, name)
	if err != nil && queueErr != nil {
		return scope{}, err
	}
	return scope{name, all, q.Details()}, queueErr
}

func (s scope) noteOthers(o *output) {
	if s.all || len(s.subqueues[0].Subqueues) < 2 {
		return
	}
	d := s.subqueues[0]
	others := slices.DeleteFunc(slices.Clone(d.Subqueues), func(name string) bool { return name == d.Name })
	o.note("this is only %s; the queue has other subqueues (%s), and --all takes in every one",
		d.Name, shorten(strings.Join(others, ", "), 80))
}

// printEach prints a result for each subqueue. As JSON they are an array with
// --all, and otherwise the one object.
func printEach[T any](o *output, s scope, results []T, plain func(T)) error {
	var value any = results
	if !s.all {
		value = results[0]
	}
	return o.print(value, func() {
		for _, result := range results {
			plain(result)
		}
	})
}

// scoped completes a command whose one argument is a subqueue.
func (a *app) scoped(cmd *cobra.Command, do func(context.Context, *ctl.Client, scope) error) *cobra.Command {
	var all bool
	allFlag(cmd, &all)
	cmd.Args = arguments(1, 1)
	cmd.ValidArgsFunction = a.completeSubqueues()
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		s, err := choose(ctx, c, args[0], all)
		if err != nil {
			return err
		}
		defer s.noteOthers(a.output)
		return do(ctx, c, s)
	})
	return cmd
}
