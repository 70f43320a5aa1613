package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/schema"
)

// connection holds the flags that say where the daemon is.
type connection struct {
	socket, config, server, caFile string
}

func (c *connection) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&c.socket, "socket", "", "`path` of the control socket (default $HUB_SOCKET)")
	flags.StringVar(&c.config, "config", "", "the daemon's configuration `file`, to find its socket")
	flags.StringVar(&c.server, "server", "", "`URL` of the daemon; the admin token comes from $HUB_TOKEN")
	flags.StringVar(&c.caFile, "ca-file", "", "PEM `file` of the authority that signed the --server's certificate")
	root.MarkFlagsMutuallyExclusive("server", "socket")
	// An unset shell variable must not send an order to the default daemon.
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range []string{"socket", "config", "server"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				return usageError(cmd, "--"+name+" is empty")
			}
		}
		return checkFlags(cmd)
	}
}

// client returns a client of the daemon that the flags and the environment name.
func (a *app) client() (*ctl.Client, error) {
	find := a.localTarget
	if a.server != "" {
		find = a.remoteTarget
	}
	target, err := find()
	if err != nil {
		return nil, err
	}
	return ctl.New(target)
}

func (a *app) localTarget() (ctl.Target, error) {
	if socket := cmp.Or(a.socket, os.Getenv("HUB_SOCKET")); socket != "" {
		if a.socket == "" && a.config != "" {
			if named, err := schema.SocketOf(a.config); err != nil || named != socket {
				a.note("using $HUB_SOCKET (%s), which comes before --config", socket)
			}
		}
		return ctl.Target{Socket: socket}, nil
	}
	socket, err := schema.SocketOf(cmp.Or(a.config, schema.Find()))
	if err != nil {
		return ctl.Target{}, fmt.Errorf("cannot find the control socket; name it with --socket PATH: %w", err)
	}
	return ctl.Target{Socket: socket}, nil
}

func (a *app) remoteTarget() (ctl.Target, error) {
	target := ctl.Target{Server: a.server, Token: strings.TrimSpace(os.Getenv("HUB_TOKEN"))}
	if a.caFile == "" {
		return target, nil
	}
	pem, err := os.ReadFile(a.caFile)
	if err != nil {
		return target, fmt.Errorf("--ca-file: %w", err)
	}
	target.RootCAs = x509.NewCertPool()
	if !target.RootCAs.AppendCertsFromPEM(pem) {
		return target, fmt.Errorf("--ca-file: %s holds no PEM certificate", a.caFile)
	}
	return target, nil
}

// run makes a command's RunE of a function that needs the daemon.
func (a *app) run(
	do func(ctx context.Context, c *ctl.Client, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		defer c.Close()
		return do(cmd.Context(), c, args)
	}
}

// completeQueues completes a command's first n arguments with queue ids.
func (a *app) completeQueues(n int) cobra.CompletionFunc {
	return a.complete(n, func(q ctl.Queue) []string { return []string{q.ID} })
}

func (a *app) completeSubqueues() cobra.CompletionFunc {
	return a.complete(1, func(q ctl.Queue) (names []string) {
		for _, s := range q.Subqueues {
			names = append(names, s.Name)
		}
		return names
	})
}

func (a *app) complete(n int, namesOf func(ctl.Queue) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
		c, err := a.client()
		if err != nil || len(args) >= n {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer c.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		queues, _ := c.Queues(ctx) // A prompt is no place for an error.
		for _, q := range queues {
			for _, name := range namesOf(q) {
				if strings.HasPrefix(name, typed) && !slices.Contains(args, name) {
					names = append(names, oneLine(name))
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
