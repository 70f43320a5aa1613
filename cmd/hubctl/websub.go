package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

func websubCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:     "websub",
		Short:   "List, show, add, delete or resend to the WebSub hub's subscribers",
		Example: "  hubctl websub status\n  hubctl websub list --failing",
	}, a.websubStatus(), a.websubList(), a.websubShow(), a.websubAdd(), a.websubResend(), a.websubDelete())
}

func (a *app) websubStatus() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Sum up the hub", Example: "  hubctl websub status", Args: arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			hub, err := c.WebSub(ctx)
			if err != nil {
				return err
			}
			return a.print(hub, func() {
				a.line("url: %s", hub.URL)
				if hub.Node != "" {
					a.line("node: %s", hub.Node)
				}
				a.line("topics: %d", hub.Topics)
				a.line("subscribers: %d", hub.Subscribers)
				a.line("failing: %d", hub.Failing)
				a.line("failing-topics: %d", hub.FailingTopics)
				a.line("verifying: %d", hub.Verifying)
				a.line("fetching: %d", hub.Fetching)
				a.line("waiting: %d", hub.Waiting)
				a.line("stored: %s", byteSize(uint64(hub.StoredBytes)))
			})
		}),
	}
}

func (a *app) websubList() *cobra.Command {
	query := ctl.SubscriberQuery{Limit: ctl.MaxSubscriberPage}
	cmd := &cobra.Command{
		Use: "list", Short: "List subscribers; with --json, one a line", Args: arguments(0, 0),
		Example: "  hubctl websub list --topic https://blog.example.org/feed",
		RunE: a.run(func(ctx context.Context, c *ctl.Client, _ []string) error {
			return a.listSubscribers(ctx, c, query)
		}),
	}
	cmd.Flags().StringVar(&query.Topic, "topic", "", "only those of this `topic`")
	cmd.Flags().StringVar(&query.Match, "match", "", "only those with this `text` in their id, topic or callback")
	cmd.Flags().BoolVar(&query.Failing, "failing", false, "only those whose last delivery failed")
	cmd.Flags().BoolVar(&query.TopicFailing, "topic-failing", false, "only those whose topic's last fetch failed")
	return cmd
}

func (a *app) listSubscribers(ctx context.Context, c *ctl.Client, query ctl.SubscriberQuery) error {
	rows := [][]string{{"ID", "TOPIC", "CALLBACK", "EXPIRES", "WAITING", "ERROR"}}
	for {
		page, err := c.Subscribers(ctx, query)
		if err != nil {
			return err
		}
		for _, s := range page.Subscribers {
			row := []string{s.ID, s.Topic, s.Callback, expiryOf(s), strconv.Itoa(s.Waiting), shorten(websubFailure(s.Error), 60)}
			if err := a.print(s, func() { rows = append(rows, row) }); err != nil {
				return err
			}
		}
		if page.Next == "" {
			break
		}
		query.After = page.Next
	}
	if len(rows) > 1 {
		a.table(rows)
	} else if !a.json {
		a.note("there are no such subscribers")
	}
	return nil
}

func expiryOf(s ctl.Subscriber) string {
	if s.Expires.IsZero() {
		return "never"
	}
	return timestamp(s.Expires)
}

func websubFailure(f *ctl.Failure) string {
	switch {
	case f == nil:
		return ""
	case f.Status == 0:
		return f.Reason
	}
	return fmt.Sprintf("HTTP %d: %s", f.Status, f.Reason)
}

func (a *app) websubShow() *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show a subscriber, with its last error and its topic's",
		Example: "  hubctl websub show ID", Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			s, err := c.Subscriber(ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(s, func() {
				a.line("id: %s", s.ID)
				a.line("topic: %s", s.Topic)
				a.line("callback: %s", s.Callback)
				if s.Signature != "" {
					a.line("signature: %s", s.Signature)
				}
				a.line("created: %s", timestamp(s.Created))
				a.line("expires: %s", expiryOf(s))
				a.line("waiting: %d", s.Waiting)
				if s.Error != nil {
					a.line("error: %s (%s ago)", websubFailure(s.Error), age(s.Error.Time))
				}
				if s.FetchError != nil {
					a.line("fetch-error: %s (%s ago)", websubFailure(s.FetchError), age(s.FetchError.Time))
				}
				if s.Warning != "" {
					a.line("warning: %s", s.Warning)
				}
			})
		}),
	}
}

func (a *app) websubAdd() *cobra.Command {
	var s ctl.NewSubscriber
	var expires string
	cmd := &cobra.Command{
		Use:   "add --topic TOPIC --callback URL",
		Short: "Carry a subscriber over from another hub, without verifying it",
		Args:  arguments(0, 0),
		Example: `  hubctl websub add --topic https://blog.example.org/feed --callback https://reader.example.net/push/7 \
    --secret - --signature sha1 --expires 2030-01-31T12:00:00Z < secret.txt`,
	}
	cmd.RunE = a.run(func(ctx context.Context, c *ctl.Client, _ []string) (err error) {
		if s.Topic == "" || s.Callback == "" {
			return usageError(cmd, "give both --topic and --callback")
		}
		s.Expires, err = parseExpiry(expires)
		if err != nil {
			return usageError(cmd, err.Error())
		}
		if s.Secret == "-" {
			secret, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 4<<10))
			if err != nil {
				return err
			}
			s.Secret = strings.TrimRight(strings.TrimPrefix(string(secret), "\uFEFF"), "\r\n")
			if s.Secret == "" {
				return usageError(cmd, "standard input holds no secret")
			}
		}
		added, err := c.AddSubscriber(ctx, s)
		if err != nil {
			return err
		}
		return a.print(added, func() { a.line("%s", added.ID) })
	})
	flags := cmd.Flags()
	flags.StringVar(&s.Topic, "topic", "", "the `topic`")
	flags.StringVar(&s.Callback, "callback", "", "the subscriber's `URL`")
	flags.StringVar(&s.Secret, "secret", "", "its `secret`, or - to read that from standard input")
	flags.StringVar(&s.Signature, "signature", "",
		"the `hash` that it expects: sha1, sha256, sha384 or sha512 (default: the hub's)")
	flags.StringVar(&expires, "expires", "",
		"the end of its lease: a `time`, a duration such as 240h, or never (default: the hub's lease)")
	return cmd
}

func parseExpiry(text string) (ctl.Expiry, error) {
	if text == "" || text == "never" {
		return ctl.Expiry{Never: text == "never"}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return ctl.Expiry{At: at}, nil
		}
	}
	if d, err := time.ParseDuration(text); err == nil {
		return ctl.Expiry{At: time.Now().Add(d)}, nil
	}
	return ctl.Expiry{}, fault.New(fault.Invalid,
		`--expires must be like 2030-01-31T12:00:00Z, "2030-01-31 12:00:00" (UTC), 2030-01-31, 240h or never`)
}

func (a *app) websubResend() *cobra.Command {
	return &cobra.Command{
		Use: "resend ID", Short: "Send a subscriber its topic's latest content again",
		Example: "  hubctl websub resend ID", Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, args []string) error {
			s, err := c.ResendToSubscriber(ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(s, func() {
				if s.Waiting > 0 {
					a.line("%s has %s waiting, up to the latest, and is being tried now", s.ID, plural(uint64(s.Waiting), "update"))
				} else {
					a.line("Sent %s the latest content", s.ID)
				}
			})
		}),
	}
}

func (a *app) websubDelete() *cobra.Command {
	return &cobra.Command{
		Use: "delete ID…", Short: "End subscriptions, and send each callback a denial",
		Example: "  hubctl websub delete ID", Args: arguments(1, -1),
		RunE: a.run(func(ctx context.Context, c *ctl.Client, ids []string) error {
			for _, id := range ids {
				s, err := c.DeleteSubscriber(ctx, id)
				if err == nil {
					err = a.print(s, func() { a.line("Deleted %s", s.ID) })
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
}
