package schema

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/redact"
)

// Secrets returns every value that must not be shown, in each of the forms in
// which it travels. The longest come first, so that masking them in order
// leaves no part of one.
func (c *Config) Secrets() []string {
	s := secrets{c.Auth.PublishToken, c.Auth.AdminToken}
	for _, token := range c.Auth.Tokens {
		s.add(token.Token)
	}
	for _, q := range c.Deliveries() {
		s.addQueue(q)
	}
	for _, sub := range c.Subscriptions {
		s.addHandler(sub.Handler)
	}
	if c.Inbox != nil {
		for _, sender := range c.Inbox.Senders {
			if sender.Verify != nil {
				s.addSigningSecrets(sender.Verify.Secrets)
			}
			if sender.Handshake != nil {
				s.add(slices.Collect(maps.Values(sender.Handshake.Require))...)
			}
		}
	}
	if c.WebSub != nil {
		s.addURL(c.WebSub.URL)
		for _, topic := range c.WebSub.Topics {
			s.addURL(topic)
		}
	}
	if c.Cluster != nil {
		for _, server := range c.Cluster.NATS {
			s.addURL(server)
		}
	}
	return s.sorted()
}

// Secrets is Config.Secrets for one queue.
func (q *Queue) Secrets() []string {
	var s secrets
	s.addQueue(q)
	return s.sorted()
}

type secrets []string

func (s *secrets) add(values ...string) { *s = append(*s, values...) }

func (s *secrets) sorted() []string {
	list := slices.DeleteFunc(*s, func(v string) bool { return v == "" })
	slices.SortFunc(list, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	return slices.Compact(list)
}

func (s *secrets) addQueue(q *Queue) {
	for _, node := range q.URLs {
		s.addURL(node)
	}
	s.addLogin(q.Username, q.Password)
	s.addSigningSecrets(q.SignSecrets)
	if q.OAuth2 != nil {
		s.addURL(q.OAuth2.TokenURL)
		s.addLogin(q.OAuth2.ClientID, q.OAuth2.ClientSecret)
	}
	for name, values := range q.Headers {
		if !redact.Sensitive(name) {
			continue
		}
		for _, value := range values {
			_, afterScheme, _ := strings.Cut(value, " ")
			s.add(value, strings.TrimSpace(afterScheme))
		}
	}
}

func (s *secrets) addLogin(user, password string) {
	if password != "" {
		s.add(password, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
}

func (s *secrets) addSigningSecrets(list []string) {
	for _, secret := range list {
		s.add(secret, strings.TrimPrefix(secret, "whsec_"))
	}
}

func (s *secrets) addURL(text string) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return
	}
	if password, ok := u.User.Password(); ok {
		_, escaped, _ := strings.Cut(u.User.String(), ":")
		s.add(escaped)
		s.addLogin(u.User.Username(), password)
	} else if u.User != nil {
		s.add(u.User.Username(), u.User.String()) // A lone name is a token.
	}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		if name, value, _ := strings.Cut(pair, "="); name == "key" || redact.Sensitive(name) {
			plain, _ := url.QueryUnescape(value)
			s.add(value, plain)
		}
	}
}

// addHandler takes whatever looks like a credential, or a URL with one, among a handler's settings.
func (s *secrets) addHandler(h Handler) {
	s.addSetting("", gjson.ParseBytes(h.Config))
}

// addSetting looks inside lists and maps too. A list's items go by the name of the list.
func (s *secrets) addSetting(name string, value gjson.Result) {
	switch {
	case value.IsObject():
		for key, member := range value.Map() {
			s.addSetting(key, member)
		}
	case value.IsArray():
		for _, element := range value.Array() {
			s.addSetting(name, element)
		}
	case value.Type == gjson.String:
		s.addURL(value.Str)
		if redact.Sensitive(name) && name != "token_url" {
			s.add(value.Str)
		}
	}
}
