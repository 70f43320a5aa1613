// Command hubctl operates a running hubd.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/version"
)

// app is what every command works with.
type app struct {
	connection
	*output
}

type command func(*app) *cobra.Command

// groups holds every command, under its heading in the help.
var groups = []struct {
	title    string
	commands []command
}{
	{"One subqueue (Q, Q.2…), or all of a queue's with --all:", []command{
		statusCommand, stopCommand, startCommand, startOneCommand,
		countCommand, headCommand, skipCommand, popCommand, clearCommand, lastErrorCommand,
	}},
	{"A whole queue:", []command{
		publishCommand, drainCommand, attemptsCommand, deadCommand,
		exportCommand, importCommand, moveCommand, removeCommand, resendCommand,
	}},
	{"Webhooks and subscribers:", []command{endpointCommand, subscriptionCommand, inboxCommand, websubCommand}},
	{"The daemon:", []command{reloadCommand, tokenCommand, uiCommand}},
}

func main() {
	a := &app{output: newOutput(os.Stdout, os.Stderr)}
	err := newRoot(a).ExecuteContext(context.Background())
	err = cmp.Or(err, a.flush())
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
  hubctl dead summary elastic     what the destination refused, and why
  HUB_TOKEN=… hubctl --server https://hub.example.org:7000 status`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("hubctl {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, err.Error()) })
	a.addFlags(root)
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	for _, group := range groups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, build := range group.commands {
			cmd := build(a)
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// checkFlags makes a usage error of a flag that is missing, or that excludes another.
func checkFlags(cmd *cobra.Command) error {
	if err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return usageError(cmd, err.Error())
	}
	return nil
}

func usageError(cmd *cobra.Command, problem string) error {
	return fault.New(fault.Invalid, "%s\nUsage: %s\nSee `%s --help`", problem, cmd.UseLine(), cmd.CommandPath())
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
		return fault.New(fault.Invalid, "unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
	}
	return cmd
}
