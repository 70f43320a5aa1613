package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
)

func reloadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "reload",
		Short:   "Apply the configuration file, or say why not and keep the old one",
		Example: "  hubctl reload",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			if err := c.Reload(ctx); err != nil {
				return err
			}
			return a.print(map[string]bool{"reloaded": true}, func() { a.line("Reloaded") })
		}),
	}
}

func tokenCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "token",
		Short:   "Print the admin token",
		Example: `  curl -H "Authorization: Bearer $(hubctl token)" http://127.0.0.1:7000/api/queues`,
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			token, err := c.AdminToken(ctx)
			if err != nil {
				return err
			}
			return a.print(ctl.Token{Token: token}, func() { a.line("%s", token) })
		}),
	}
}
