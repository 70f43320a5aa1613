// Command hubctl operates a running hubd.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/internal/version"
)

// The headings of the help.
const (
	groupSubqueue = "subqueue"
	groupQueue    = "queue"
	groupEvents   = "events"
	groupDaemon   = "daemon"
)

// app is what every command works with.
type app struct {
	connection
	*output
}

var commands []func(*app) *cobra.Command

// register adds commands to the root, under a heading. Each file calls it from init.
func register(group string, builders ...func(*app) *cobra.Command) {
	for _, build := range builders {
		commands = append(commands, func(a *app) *cobra.Command {
			cmd := build(a)
			cmd.GroupID = group
			return cmd
		})
	}
}

func main() {
	a := &app{output: newOutput(os.Stdout, os.Stderr)}
	err := newRoot(a).ExecuteContext(context.Background())
	if flushed := a.flush(); err == nil {
		err = flushed
	}
	if err != nil {
		a.fail(err)
		os.Exit(1)
	}
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "hubctl",
		Short: "Operate a running hubd",
		Long: `Operate a running hubd.

hubctl finds the daemon by --socket, $HUB_SOCKET or --config, or else where
hubd puts its socket by default. From another machine, use --server with the
admin token in $HUB_TOKEN.`,
		Example: `  hubctl status                   all queues
  hubctl last-error elastic       why a queue is stuck
  hubctl dead list elastic        what the destination refused
  HUB_TOKEN=… hubctl --server https://hub.example.org:7000 status`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("hubctl {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, err.Error()) })
	a.addFlags(root)
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	for _, build := range commands {
		root.AddCommand(build(a))
	}
	for _, group := range []*cobra.Group{
		{ID: groupSubqueue, Title: "One subqueue (Q, Q.2…), or all of a queue's with --all:"},
		{ID: groupQueue, Title: "A whole queue:"},
		{ID: groupEvents, Title: "Webhooks and subscribers:"},
		{ID: groupDaemon, Title: "The daemon:"},
	} {
		if slices.ContainsFunc(root.Commands(), func(cmd *cobra.Command) bool { return cmd.GroupID == group.ID }) {
			root.AddGroup(group)
		}
	}
	return root
}

func usageError(cmd *cobra.Command, problem string) error {
	return fmt.Errorf("%s\nUsage: %s\nSee `%s --help`", problem, cmd.UseLine(), cmd.CommandPath())
}

// arguments accepts from least to most arguments, none of them empty. A most of -1 is no limit.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return usageError(cmd, "an argument is missing")
		}
		if most >= 0 && len(args) > most {
			return usageError(cmd, fmt.Sprintf("%q is one argument too many", args[most]))
		}
		for _, arg := range args {
			if arg == "" {
				return usageError(cmd, "an argument is empty")
			}
		}
		return nil
	}
}

// parent gives cmd its subcommands, and makes an unknown one an error, which
// cobra does only at the root.
func parent(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return fmt.Errorf("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
	}
	return cmd
}
