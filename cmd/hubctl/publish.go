package main

import (
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/event/split"
)

// standardInput is its name as an argument.
const standardInput = "-"

func publishCommand(a *app) *cobra.Command {
	u := upload{app: a, timeout: duration(5 * time.Minute), limit: math.MaxInt}
	cmd := &cobra.Command{
		Use:   "publish Q [FILE…]",
		Short: "Stream files or standard input into a queue",
		Long: `Stream files or standard input, of any size, into a queue, in order. Exit 0 means
that every item is synced to disk. It waits for a restarting daemon or a full
queue. At a mistake it stops, and says where that is and how much was stored.`,
		Example: `  hubctl publish elastic events.ndjson
  zcat events.json.gz | hubctl publish elastic --split array
  hubctl publish warehouse --split csv --skip-header january.csv february.csv`,
		Args: arguments(1, -1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeQueues(1)(cmd, args, typed)
		},
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			u.queue = args[0]
			if len(args) == 1 {
				args = append(args, standardInput)
			}
			if err := u.run(ctx, c, args[1:]); err != nil {
				return err
			}
			return a.print(ctl.Count{Count: u.stored}, func() {
				a.line("Published %s to %s", plural(u.stored, "item"), u.queue)
			})
		}),
	}
	cmd.Flags().StringVar(&u.split, "split", "",
		"`how` to cut the input into items: array, or, for format: custom, lines or csv")
	cmd.Flags().Var(headerFlag{&u.options}, "skip-header",
		"leave out the first line or record of each file; with =`N`, the first N that are not blank")
	cmd.Flags().Lookup("skip-header").NoOptDefVal = "true"
	cmd.Flags().Var(&u.timeout, "timeout", "give up when nothing could be stored for this long; 0 is never")
	splits := cobra.FixedCompletions([]string{"array", "lines", "csv"}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("split", splits) // The flag exists.
	return cmd
}

// headerFlag is --skip-header. Without a number it skips one line, and checks that this line is the header.
type headerFlag struct{ options *split.ChunkOptions }

func (f headerFlag) Set(text string) error {
	lines, err := strconv.ParseUint(text, 10, 31)
	switch {
	case text == "true":
		lines = 1
	case text == "false":
	case err != nil:
		return errors.New("give a number of lines, as in --skip-header=2")
	}
	f.options.SkipHeader = int(lines)
	f.options.CheckHeader = text == "true"
	return nil
}

func (f headerFlag) String() string { return strconv.Itoa(f.options.SkipHeader) }
func (f headerFlag) Type() string   { return "int" }
