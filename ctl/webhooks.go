package ctl

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/bulkhub/bulkhub/schema"
)

// Registration asks for an endpoint or, with a Handler, for a subscription.
type Registration struct {
	// Type is one type. A subscription may list several, and each may end in *.
	Type        schema.Strings `json:"type"`
	Tags        []string       `json:"tags,omitempty"`
	Description string         `json:"description,omitempty"`
	schema.Shape
	Retain  schema.Duration `json:"retain,omitempty"`
	Handler *schema.Handler `json:"handler,omitempty"`
}

// Registered is what endpoints and subscriptions both show.
type Registered struct {
	ID          string         `json:"id"`
	Description string         `json:"description"`
	Type        schema.Strings `json:"type"`
	Tags        []string       `json:"tags"`
	schema.Shape
	// Configured is set for one in the configuration file, which cannot be deleted over HTTP.
	Configured bool `json:"configured,omitempty"`
}

// Endpoint gives its type and tags to what is sent to /publish/ID.
type Endpoint struct {
	Registered
	// Created is nil for a configured one.
	Created *time.Time `json:"created"`
}

// Subscription hands matching events to a handler, through the queue with its ID.
type Subscription struct {
	Registered
	HandlerName string `json:"handler_name"`
	// HandlerConfig has its secrets masked.
	HandlerConfig json.RawMessage `json:"handler_config"`
	Retain        schema.Duration `json:"retain,omitempty"`
	// Owner names the token that registered it, unless that was the admin's.
	Owner string `json:"owner,omitempty"`
	// Problem says why this daemon cannot run it, if so.
	Problem string `json:"problem,omitempty"`
}

// Endpoints lists the endpoints with their whole ids: the configured ones, then the others, oldest first.
func (c *Client) Endpoints(ctx context.Context) ([]Endpoint, error) {
	return call[[]Endpoint](ctx, c, http.MethodGet, "/api/endpoints?reveal=true", nil)
}

// Endpoint returns one endpoint.
func (c *Client) Endpoint(ctx context.Context, id string) (Endpoint, error) {
	return call[Endpoint](ctx, c, http.MethodGet, Path("endpoint", id), nil)
}

// AddEndpoint returns the new endpoint's id, which lets whoever knows it publish.
func (c *Client) AddEndpoint(ctx context.Context, r Registration) (string, error) {
	return call[string](ctx, c, http.MethodPost, "/endpoint", r)
}

// DeleteEndpoint deletes an endpoint that is not configured.
func (c *Client) DeleteEndpoint(ctx context.Context, id string) error {
	return c.Call(ctx, http.MethodDelete, Path("endpoint", id), nil, nil)
}

// Subscriptions lists the subscriptions, in the order that Endpoints does.
func (c *Client) Subscriptions(ctx context.Context) ([]Subscription, error) {
	return c.FindSubscriptions(ctx, "", nil)
}

// FindSubscriptions lists those that take events of a type, unless that is empty, and that have all the tags.
func (c *Client) FindSubscriptions(ctx context.Context, eventType string, tags []string) ([]Subscription, error) {
	query := url.Values{"tag": tags}
	if eventType != "" {
		query.Set("type", eventType)
	}
	return call[[]Subscription](ctx, c, http.MethodGet, "/api/subscriptions?"+query.Encode(), nil)
}

// Subscription returns one subscription.
func (c *Client) Subscription(ctx context.Context, id string) (Subscription, error) {
	return call[Subscription](ctx, c, http.MethodGet, Path("subscription", id), nil)
}

// AddSubscription returns the new subscription's id, which is also its queue's.
func (c *Client) AddSubscription(ctx context.Context, r Registration) (string, error) {
	return call[string](ctx, c, http.MethodPost, "/subscription", r)
}

// SetSubscription creates a subscription with an id, or replaces it. Its backlog, order and dead letters stay.
func (c *Client) SetSubscription(ctx context.Context, id string, r Registration) error {
	_, err := call[string](ctx, c, http.MethodPut, Path("subscription", id), r)
	return err
}

// DeleteSubscription deletes a subscription that is not configured.
// What waits for it stays, as an orphaned queue.
func (c *Client) DeleteSubscription(ctx context.Context, id string) error {
	return c.Call(ctx, http.MethodDelete, Path("subscription", id), nil, nil)
}
