package websub

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/glob"
	"github.com/bulkhub/bulkhub/internal/base/netguard"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/schema"
)

// settings is a configuration made ready for use. It does not change.
type settings struct {
	schema.WebSub
	guard netguard.Guard
	// named are those of topics that spell their host out.
	topics, named glob.Set
	// guarded reaches what the guard allows, and trusting also the hosts of named.
	// They share no connection, so no stranger's URL can ride on a trusted one.
	guarded, trusting *httpsink.Sender
}

func newSettings(config schema.WebSub) (s *settings, err error) {
	s = &settings{WebSub: config, guard: netguard.Guard{Allow: config.AllowNetworks}}
	trusted := map[string]bool{}
	for _, text := range config.Topics {
		text = canonical(text)
		p := glob.New(text)
		s.topics = append(s.topics, p)
		if u, err := url.Parse(text); err == nil && isURL(text) && !wildHost(text) {
			s.named = append(s.named, p)
			trusted[u.Host] = true
			if u.Port() == "" {
				trusted[u.Host+":80"], trusted[u.Host+":443"] = true, true
			}
		}
	}
	q := schema.Queue{Timeout: deliverTimeout, ConnectTimeout: connectTimeout, TLSVerify: true}
	s.guarded, err = httpsink.NewDialing(q, s.guard.Dial)
	if err != nil {
		return nil, err
	}
	s.trusting, err = httpsink.NewDialing(q, func(ctx context.Context, network, address string) (net.Conn, error) {
		if trusted[address] {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return s.guard.Dial(ctx, network, address)
	})
	return s, err
}

func (s *settings) close() error { return errors.Join(s.guarded.Close(), s.trusting.Close()) }

func (s *settings) lists(topic string) bool { return s.topics.Matches(topic) }

func errUnlisted(param string) error {
	return fault.New(fault.Forbidden, "%s is not a topic of this hub; its operator lists them in websub.topics", param)
}

// listedTopic is parseTopic for a topic that the hub must serve.
func (s *settings) listedTopic(param, value string) (string, error) {
	topic, err := parseTopic(param, value)
	if err == nil && !s.lists(topic) {
		err = errUnlisted(param)
	}
	return topic, err
}

// checkCallback refuses at once what the guard is sure to refuse at the dial.
func (s *settings) checkCallback(param, value string) error {
	u, err := parseURL(param, value)
	if err != nil {
		return err
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil && s.guard.Check(addr) != nil {
		return fault.New(fault.Invalid, "%s is not at a public address, nor in websub.allow_networks", param)
	}
	return nil
}

// lease returns what is granted to a subscriber that asks for so many seconds, or with 0 for nothing.
func (s *settings) lease(seconds uint64) time.Duration {
	lease := s.Lease.Default
	if seconds > 0 {
		lease = max(s.Lease.Min, time.Duration(min(seconds, uint64(s.Lease.Max/time.Second)))*time.Second)
	}
	return max(time.Second, lease.Truncate(time.Second))
}

// reservedPaths are the first segments of the daemon's other routes.
var reservedPaths = strings.Fields(`api counter.php counter.svg endpoint endpoints healthz hooks metrics
	publish queues readyz subscription subscriptions topics ui`)

// hubPattern returns the route of the hub itself.
func hubPattern(hubURL string) (string, error) {
	u, err := url.Parse(hubURL)
	if err != nil || u.User != nil {
		return "", errors.New("must be a URL with no user name or password, since every subscriber is sent it")
	}
	at := "/" + strings.TrimPrefix(u.EscapedPath(), "/")
	if first, _, _ := strings.Cut(at[1:], "/"); slices.Contains(reservedPaths, first) {
		return "", fmt.Errorf("/%s is taken by another route; choose a path such as /hub", first)
	}
	if clean := path.Clean(at); at != clean && (at != clean+"/" || clean == "/") {
		return "", fmt.Errorf("no request can have this path; write %s", clean)
	}
	if strings.HasSuffix(at, "/") {
		at += "{$}"
	}
	return at, nil
}

// Check finds the mistakes in a configuration's websub section that loading it does not.
func Check(config *schema.Config) schema.Problems {
	if config.WebSub != nil {
		if _, err := hubPattern(config.WebSub.URL); err != nil {
			return schema.Problems{config.Problem([]string{"websub", "url"}, err)}
		}
	}
	return nil
}
