package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
)

func uiCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "ui",
		Short: "Print a link that signs in to the dashboard",
		Long: `Print a link that signs in to the dashboard. It works for 10 minutes, for
whoever has it. Its host and port may be changed, as for an SSH tunnel.`,
		Example: `  hubctl ui
  xdg-open "$(hubctl ui)"`,
		Args: arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			link, err := c.SignInLink(ctx)
			if err != nil {
				return err
			}
			return a.print(link, func() { a.line("%s", link.URL) })
		}),
	}
}
