package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
	// fields returns names and values. The first listColumns make a row of the list.
	fields func(T) [][2]string
}

const listColumns = 6

func commonFields(r ctl.Registered, own [2]string, more ...[2]string) [][2]string {
	source := "api"
	if r.Configured {
		source = "file"
	}
	return append([][2]string{{"id", r.ID}, {"type", strings.Join(r.Type, ",")}, {"tags", strings.Join(r.Tags, ",")}, own, {"source", source}, {"description", r.Description}}, more...)
}

func endpointCommand(a *app) *cobra.Command {
	kind := registered[ctl.Endpoint]{
		noun: "endpoint", list: (*ctl.Client).Endpoints, get: (*ctl.Client).Endpoint, add: (*ctl.Client).AddEndpoint, remove: (*ctl.Client).DeleteEndpoint,
		fields: func(e ctl.Endpoint) [][2]string {
			created := ""
			if e.Created != nil {
				created = e.Created.Format(time.RFC3339)
			}
			return commonFields(e.Registered, [2]string{"created", created})
		},
	}
	return kind.command(a, "List, show, add or delete the addresses under /publish/", &cobra.Command{
		Use:     "add --type TYPE",
		Short:   "Add an endpoint and print its id, which lets whoever knows it publish",
		Example: "  hubctl endpoint add --type zabbix --tags alerts,env:prod",
	}, nil)
}

func subscriptionCommand(a *app) *cobra.Command {
	kind := registered[ctl.Subscription]{
		noun: "subscription", list: (*ctl.Client).Subscriptions, get: (*ctl.Client).Subscription,
		add: (*ctl.Client).AddSubscription, remove: (*ctl.Client).DeleteSubscription,
		fields: func(s ctl.Subscription) [][2]string {
			fields := commonFields(s.Registered, [2]string{"handler", s.HandlerName}, [2]string{"config", string(s.HandlerConfig)})
			if s.Problem != "" {
				fields = append(fields, [2]string{"problem", s.Problem})
			}
			return fields
		},
	}
	add := &cobra.Command{
		Use:   "add --type TYPE (--callback URL | --script FILE | --handler NAME)",
		Short: "Add a subscription and print its id, which is also its queue's",
		Example: `  hubctl subscription add --type zabbix --tags alerts --callback http://127.0.0.1:8080/alerts
  hubctl subscription add --type order --script split.js
  hubctl subscription add --type hubot-say --handler hubot-say --handler-config '{"hubot_url":"http://127.0.0.1:8080/hubot/say"}'
  hubctl subscription add --type order --handler pass-through --handler-config @with-secrets.json`,
	}
	var h handlerFlags
	add.Flags().StringVar(&h.callback, "callback", "", "`URL` to pass each event to; the handler is then pass-through")
	add.Flags().StringVar(&h.script, "script", "", "JavaScript `file`, or - for standard input; the handler is then transmogrify")
	add.Flags().StringVar(&h.name, "handler", "", "the handler's `name`")
	add.Flags().StringVar(&h.config, "handler-config", "", "the handler's config: a `JSON` object, @FILE, or @- for standard input")
	add.MarkFlagsOneRequired("callback", "script", "handler")
	add.MarkFlagsMutuallyExclusive("callback", "script")
	return kind.command(a, "List, show, add or delete subscriptions", add, h.handler)
}

// command gives add its common flags and its work. handler is nil for an endpoint.
func (k registered[T]) command(a *app, short string, add *cobra.Command, handler func() (*schema.Handler, error)) *cobra.Command {
	var r ctl.Registration
	add.Flags().StringArrayVar((*[]string)(&r.Type), "type", nil, "the `type` of the events")
	add.Flags().StringSliceVar(&r.Tags, "tags", nil, "`tags`, separated by commas")
	add.Flags().StringVar(&r.Description, "description", "", "a note for people")
	_ = add.MarkFlagRequired("type") // The flag exists.
	add.Args = arguments(0, 0)
	add.RunE = a.run(func(ctx context.Context, c *ctl.Client, _ []string) (err error) {
		if handler != nil {
			if r.Handler, err = handler(); err != nil {
				return err
			}
		}
		id, err := k.add(c, ctx, r)
		if err != nil {
			return err
		}
		return a.print(map[string]string{"id": id}, func() { a.line("%s", id) })
	})
	return parent(&cobra.Command{Use: k.noun, Short: short, Example: add.Example + "\n  hubctl " + k.noun + " list"},
		k.listCommand(a), k.showCommand(a), add, k.deleteCommand(a))
}

func (k registered[T]) listCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the " + k.noun + "s", Example: "  hubctl " + k.noun + " list --json", Args: arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			all, err := k.list(c, ctx)
			if err != nil {
				return err
			}
			return a.print(all, func() {
				if len(all) == 0 {
					a.note("there are no %ss; see `hubctl %[1]s add --help`", k.noun)
					return
				}
				rows := make([][]string, 1+len(all))
				for i, one := range all {
					fields := k.fields(one)
					for _, field := range fields[:listColumns] {
						if i == 0 {
							rows[0] = append(rows[0], strings.ToUpper(field[0]))
						}
						rows[i+1] = append(rows[i+1], cmp.Or(field[1], "-"))
					}
					if last := fields[len(fields)-1]; last[0] == "problem" {
						a.note("%s does not run: %s", fields[0][1], last[1])
					}
				}
				a.table(rows)
			})
		}),
	}
}

func (k registered[T]) showCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show one " + k.noun, Example: "  hubctl " + k.noun + " show ID", Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			one, err := k.get(c, ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(one, func() {
				for _, field := range k.fields(one) {
					a.line("%s: %s", field[0], cmp.Or(field[1], "-"))
				}
			})
		}),
	}
}

func (k registered[T]) deleteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "delete ID", Short: "Delete one " + k.noun + "; events that wait are kept", Example: "  hubctl " + k.noun + " delete ID", Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			if err := k.remove(c, ctx, args[0]); err != nil {
				return err
			}
			return a.print(map[string]string{"deleted": args[0]}, func() { a.line("Deleted %s %s", k.noun, args[0]) })
		}),
	}
}

// handlerFlags are the ways to name a subscription's handler and to configure it.
type handlerFlags struct{ name, config, callback, script string }

func (f *handlerFlags) handler() (_ *schema.Handler, err error) {
	text := cmp.Or(f.config, "{}")
	if file, ok := strings.CutPrefix(text, "@"); ok {
		if text, err = readText(file); err != nil {
			return nil, fmt.Errorf("--handler-config: %w", err)
		}
	}
	var config map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &config) != nil || config == nil {
		return nil, errors.New(`--handler-config must be a JSON object, such as '{"timeout":"10s"}'`)
	}
	h := &schema.Handler{Name: f.name}
	if f.callback != "" {
		h.Name, config["callback"] = cmp.Or(f.name, "pass-through"), gjson.AppendJSONString(nil, f.callback)
	}
	if f.script != "" {
		if text, err = readText(f.script); err != nil {
			return nil, fmt.Errorf("--script: %w", err)
		}
		h.Name, config["script"] = cmp.Or(f.name, "transmogrify"), gjson.AppendJSONString(nil, text)
	}
	h.Config, err = json.Marshal(config)
	return h, err
}

// readText reads a small file, or with "-" standard input, in UTF-8 or as its BOM says.
func readText(file string) (_ string, err error) {
	in := os.Stdin
	if file != "-" {
		if in, err = os.Open(file); err != nil {
			return "", err
		}
		defer in.Close()
	}
	// The daemon refuses less than this, and names its limit.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), 1<<20))
	if err == nil && !utf8.Valid(text) { // JSON would replace the bad bytes without a word.
		err = fmt.Errorf("%s is not UTF-8; save it as UTF-8", file)
	}
	return string(text), err
}
