package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
)

// termFlag is a flag of the selection. It refuses an empty value and a second
// one, since either would select other items than the user means.
type termFlag struct{ term *ctl.Term }

func (f termFlag) Type() string   { return "string" }
func (f termFlag) String() string { return string(*f.term) }

func (f termFlag) Set(text string) error {
	if *f.term != "" {
		return errors.New("it may be given only once (in --where, && joins conditions)")
	}
	return f.term.UnmarshalText([]byte(text))
}

// filterFlags adds --where, --match, --since and --until.
func filterFlags(cmd *cobra.Command, filter *ctl.Filter) {
	flags := cmd.Flags()
	flags.Var(termFlag{&filter.Where}, "where", "only events that meet this `condition`, such as 'status >= 500'")
	flags.Var(termFlag{&filter.Match}, "match", "only those with this `text` in the body, or in a dead letter's reason")
	flags.Var(termFlag{&filter.Since}, "since",
		"only those that arrived at or after this `time`: RFC 3339, a date in UTC, or an age such as 2h")
	flags.Var(termFlag{&filter.Until}, "until", "only those that arrived before this `time`")
}

// deliveredFlag adds --delivered.
func deliveredFlag(cmd *cobra.Command, filter *ctl.Filter) {
	cmd.Flags().BoolVar(&filter.Delivered, "delivered", false, "look among what is retained, not among what waits")
}

// dryRunFlag adds --dry-run.
func dryRunFlag(cmd *cobra.Command, dryRun *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "only count what would be taken, and change nothing")
}

// changeFlags adds the flags of a command that changes things.
func changeFlags(cmd *cobra.Command, which *ctl.Selection) {
	filterFlags(cmd, &which.Filter)
	dryRunFlag(cmd, &which.DryRun)
	cmd.Flags().BoolVarP(&which.All, "all", "a", false, "every one that the queue has")
}

// causeFlag adds --cause.
func causeFlag(cmd *cobra.Command, which *ctl.Selection) {
	cmd.Flags().Var(termFlag{&which.Cause}, "cause", "only the dead letters of the group with this `id` in the summary")
}

// requireSelection refuses a command that does not say which items it means.
func requireSelection(cmd *cobra.Command, which ctl.Selection) error {
	if which.All && len(which.IDs) > 0 || !which.All && !which.Narrows() {
		return usageError(cmd, "give either ids, a selection such as --where or --since, or --all")
	}
	return nil
}
