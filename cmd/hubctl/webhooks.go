package main

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/schema"
)

// registered is what the commands for endpoints and those for subscriptions differ in.
type registered[T any] struct {
	noun   string
	list   func(*ctl.Client, context.Context) ([]T, error)
	get    func(*ctl.Client, context.Context, string) (T, error)
	add    func(*ctl.Client, context.Context, ctl.Registration) (string, error)
	remove func(*ctl.Client, context.Context, string) error
	// describe returns what is shown. The first listColumns make a row of the list.
	describe func(T) []property
}

type property struct{ name, value string }

const listColumns = 6

// properties puts the one that is particular to the kind among the columns,
// and leaves out optional ones that are empty.
func properties(r ctl.Registered, own property, optional ...property) []property {
	source := "api"
	if r.Configured {
		source = "file"
	}
	var set []byte
	if r.Set != nil {
		set, _ = json.Marshal(r.Set) // It was read from JSON.
	}
	shaping := []property{{"where", r.Where}, {"remove", strings.Join(r.Remove, ",")}, {"set", string(set)}}
	return append([]property{
		{"id", r.ID}, {"type", strings.Join(r.Type, ",")}, {"tags", strings.Join(r.Tags, ",")}, own,
		{"source", source}, {"description", r.Description},
	}, slices.DeleteFunc(append(shaping, optional...), func(p property) bool { return p.value == "" })...)
}

func describeEndpoint(e ctl.Endpoint) []property {
	created := ""
	if e.Created != nil {
		created = e.Created.Format(time.RFC3339)
	}
	return properties(e.Registered, property{"created", created})
}

func describeSubscription(s ctl.Subscription) []property {
	retain := ""
	if s.Retain > 0 {
		retain = s.Retain.Duration().String()
	}
	return properties(s.Registered, property{"handler", s.HandlerName}, property{"config", string(s.HandlerConfig)},
		property{"retain", retain}, property{"owner", s.Owner}, property{"problem", s.Problem})
}

func endpointCommand(a *app) *cobra.Command {
	kind := registered[ctl.Endpoint]{
		noun: "endpoint", list: (*ctl.Client).Endpoints, get: (*ctl.Client).Endpoint,
		add: (*ctl.Client).AddEndpoint, remove: (*ctl.Client).DeleteEndpoint, describe: describeEndpoint,
	}
	add := &cobra.Command{
		Use:     "add --type TYPE",
		Short:   "Add an endpoint and print its id, which lets whoever knows it publish",
		Example: "  hubctl endpoint add --type zabbix --tags alerts,env:prod",
	}
	kind.completeAdd(a, add, newRegistrationFlags(add))
	return parent(&cobra.Command{
		Use: "endpoint", Short: "List, show, add or delete the addresses under /publish/",
		Example: add.Example + "\n  hubctl endpoint list",
	}, kind.listCommand(a), kind.showCommand(a), add, kind.deleteCommand(a))
}

func subscriptionCommand(a *app) *cobra.Command {
	var wanted schema.Topic
	kind := registered[ctl.Subscription]{
		noun: "subscription", get: (*ctl.Client).Subscription, describe: describeSubscription,
		add: (*ctl.Client).AddSubscription, remove: (*ctl.Client).DeleteSubscription,
		list: func(c *ctl.Client, ctx context.Context) ([]ctl.Subscription, error) {
			return c.FindSubscriptions(ctx, wanted.Type, wanted.Tags)
		},
	}
	list := kind.listCommand(a)
	list.Flags().StringVar(&wanted.Type, "type", "", "only those that take events of this `type`")
	list.Flags().StringSliceVar(&wanted.Tags, "tags", nil, "only those that have all these `tags`")
	add := &cobra.Command{
		Use:   "add --type TYPE (--callback URL | --script FILE | --handler NAME)",
		Short: "Add a subscription and print its id, which is also its queue's",
		Example: `  hubctl subscription add --type zabbix --tags alerts --callback http://127.0.0.1:8080/alerts
  hubctl subscription add --type 'order.*' --type refund --script split.js
  hubctl subscription add --type order --handler pass-through --handler-config @with-secrets.json`,
	}
	kind.completeAdd(a, add, newSubscriptionFlags(add))
	return parent(&cobra.Command{
		Use: "subscription", Short: "List, show, add, replace or delete subscriptions",
		Example: add.Example + "\n  hubctl subscription list",
	}, list, kind.showCommand(a), add, setSubscriptionCommand(a), kind.deleteCommand(a))
}

func setSubscriptionCommand(a *app) *cobra.Command {
	set := &cobra.Command{
		Use:   "set ID --type TYPE (--callback URL | --script FILE | --handler NAME)",
		Short: "Create a subscription with your own id, or replace all its settings; its backlog stays",
		Example: "  hubctl subscription set customer-7 --type 'order.*' --tags customer-7 " +
			"--callback http://127.0.0.1:8080/hook",
		Args: arguments(1, 1),
	}
	flags := newSubscriptionFlags(set)
	set.RunE = a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
		r, err := flags.registration()
		if err != nil {
			return err
		}
		if err := c.SetSubscription(ctx, args[0], r); err != nil {
			return err
		}
		return printID(a, args[0])
	})
	return set
}

func (k registered[T]) completeAdd(a *app, add *cobra.Command, flags *registrationFlags) {
	add.Args = arguments(0, 0)
	add.RunE = a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
		r, err := flags.registration()
		if err != nil {
			return err
		}
		id, err := k.add(c, ctx, r)
		if err != nil {
			return err
		}
		return printID(a, id)
	})
}

func printID(a *app, id string) error {
	return a.print(map[string]string{"id": id}, func() { a.line("%s", id) })
}

func (k registered[T]) listCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the " + k.noun + "s", Example: "  hubctl " + k.noun + " list --json",
		Args: arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			all, err := k.list(c, ctx)
			if err != nil {
				return err
			}
			return a.print(all, func() { k.printTable(a, all) })
		}),
	}
}

func (k registered[T]) printTable(a *app, all []T) {
	if len(all) == 0 {
		a.note("found no %s; to make one, see `hubctl %[1]s add --help`", k.noun)
		return
	}
	rows := make([][]string, 1+len(all))
	for i, one := range all {
		shown := k.describe(one)
		for _, p := range shown[:listColumns] {
			if i == 0 {
				rows[0] = append(rows[0], strings.ToUpper(p.name))
			}
			rows[i+1] = append(rows[i+1], cmp.Or(p.value, "-"))
		}
		if last := shown[len(shown)-1]; last.name == "problem" {
			a.note("%s does not run: %s", shown[0].value, last.value)
		}
	}
	a.table(rows)
}

func (k registered[T]) showCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show one " + k.noun, Example: "  hubctl " + k.noun + " show ID",
		Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			one, err := k.get(c, ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(one, func() {
				for _, p := range k.describe(one) {
					a.line("%s: %s", p.name, cmp.Or(p.value, "-"))
				}
			})
		}),
	}
}

func (k registered[T]) deleteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "delete ID", Short: "Delete one " + k.noun + "; events that wait are kept",
		Example: "  hubctl " + k.noun + " delete ID", Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			if err := k.remove(c, ctx, args[0]); err != nil {
				return err
			}
			return a.print(map[string]string{"deleted": args[0]}, func() { a.line("Deleted %s %s", k.noun, args[0]) })
		}),
	}
}
