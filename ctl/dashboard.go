package ctl

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// SignInLink opens the dashboard, signed in, until it expires.
type SignInLink struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

// SignInLink returns a new link, at the Target's Server or else where the daemon listens.
func (c *Client) SignInLink(ctx context.Context) (SignInLink, error) {
	link, err := call[SignInLink](ctx, c, http.MethodPost, "/api/ui/link", nil)
	if err != nil || c.target.Server == "" {
		return link, err
	}
	u, err := url.Parse(link.URL)
	if err != nil {
		return link, c.foreign("its link is not a URL")
	}
	link.URL = c.base + u.Path + "#" + u.EscapedFragment()
	return link, nil
}
