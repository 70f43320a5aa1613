package ctl

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// WebSub sums up the WebSub hub.
type WebSub struct {
	URL string `json:"url"`
	// Node does the hub's work in a cluster.
	Node        string `json:"node,omitempty"`
	Topics      int    `json:"topics"`
	Subscribers int    `json:"subscribers"`
	// Failing counts the subscribers whose last delivery failed.
	Failing int `json:"failing"`
	// FailingTopics counts the topics whose last fetch failed.
	FailingTopics int `json:"failing_topics"`
	Verifying     int `json:"verifying"`
	// Fetching counts the topics that were pinged and are yet to be fetched.
	Fetching int `json:"fetching"`
	// Waiting counts the deliveries that are yet to be made.
	Waiting     int   `json:"waiting"`
	StoredBytes int64 `json:"stored_bytes"`
}

// Subscriber is a WebSub subscription. Credentials in its URLs are masked.
type Subscriber struct {
	ID       string `json:"id"`
	Topic    string `json:"topic"`
	Callback string `json:"callback"`
	// Signature is the hash that signs its deliveries, or empty if it has no secret.
	Signature string    `json:"signature,omitempty"`
	Created   time.Time `json:"created"`
	// Expires is zero if the subscription never ends.
	Expires time.Time `json:"expires,omitzero"`
	// Waiting counts the updates that it is yet to get.
	Waiting int `json:"waiting"`
	// Error is set if the last delivery failed, and FetchError if the last fetch of its topic did.
	Error      *Failure `json:"error,omitempty"`
	FetchError *Failure `json:"fetch_error,omitempty"`
	// Warning is set if its topic, when it was last fetched, named another hub or another self URL.
	Warning string `json:"warning,omitempty"`
}

// SubscriberQuery asks for a page of subscribers. Every field is optional.
type SubscriberQuery struct {
	Topic string
	// Match is text in the id, the topic or the callback as they are shown, in any case.
	Match string
	// Failing selects those whose last delivery failed, and TopicFailing those whose topic's last fetch did.
	// With both, either is enough.
	Failing, TopicFailing bool
	// After is the Next of the page before.
	After string
	// Limit is 100 by default, and at most MaxSubscriberPage.
	Limit int
}

// MaxSubscriberPage is the most subscribers in a page.
const MaxSubscriberPage = 1000

// SubscriberPage is subscribers in the order of their ids.
type SubscriberPage struct {
	Subscribers []Subscriber `json:"subscribers"`
	// Next is set if more may follow.
	Next string `json:"next,omitempty"`
}

// NewSubscriber is a subscription that is carried over from another hub, and so is not verified.
type NewSubscriber struct {
	Topic    string `json:"topic"`
	Callback string `json:"callback"`
	Secret   string `json:"secret,omitempty"`
	// Signature replaces the hub's hash for this subscriber.
	Signature string `json:"signature,omitempty"`
	// Expires is the default lease from now if it is zero.
	Expires Expiry `json:"expires,omitzero"`
}

// Expiry is the end of a subscription. As text it is an RFC 3339 time, or "never".
type Expiry struct {
	At    time.Time
	Never bool
}

// MarshalText implements encoding.TextMarshaler.
func (e Expiry) MarshalText() ([]byte, error) {
	if e.Never {
		return []byte("never"), nil
	}
	return e.At.MarshalText()
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Expiry) UnmarshalText(text []byte) error {
	*e = Expiry{Never: string(text) == "never"}
	if e.Never {
		return nil
	}
	return e.At.UnmarshalText(text)
}

// WebSub returns the hub's summary.
func (c *Client) WebSub(ctx context.Context) (WebSub, error) {
	return call[WebSub](ctx, c, http.MethodGet, "/api/websub", nil)
}

// Subscribers returns a page of subscribers.
func (c *Client) Subscribers(ctx context.Context, q SubscriberQuery) (SubscriberPage, error) {
	query := url.Values{"topic": {q.Topic}, "after": {q.After}, "failing": {strconv.FormatBool(q.Failing)}}
	query.Set("topic_failing", strconv.FormatBool(q.TopicFailing))
	setText(query, "match", q.Match)
	setNumber(query, "limit", q.Limit)
	return call[SubscriberPage](ctx, c, http.MethodGet, "/api/websub/subscribers?"+query.Encode(), nil)
}

// Subscriber returns one subscriber.
func (c *Client) Subscriber(ctx context.Context, id string) (Subscriber, error) {
	return call[Subscriber](ctx, c, http.MethodGet, Path("api", "websub", "subscribers", id), nil)
}

// AddSubscriber adds a subscriber, or replaces the one with the same topic and callback.
func (c *Client) AddSubscriber(ctx context.Context, s NewSubscriber) (Subscriber, error) {
	return call[Subscriber](ctx, c, http.MethodPost, "/api/websub/subscribers", s)
}

// ResendToSubscriber sends a subscriber its topic's latest content again, and returns once it has taken that.
// If the result has updates Waiting, the latest is among them, and only their back-off was ended.
func (c *Client) ResendToSubscriber(ctx context.Context, id string) (Subscriber, error) {
	return call[Subscriber](ctx, c, http.MethodPost, Path("api", "websub", "subscribers", id, "resend"), nil)
}

// DeleteSubscriber ends a subscription, has the callback told so, and returns what it was.
func (c *Client) DeleteSubscriber(ctx context.Context, id string) (Subscriber, error) {
	return call[Subscriber](ctx, c, http.MethodDelete, Path("api", "websub", "subscribers", id), nil)
}
