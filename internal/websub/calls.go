package websub

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/lease"
	"github.com/bulkhub/bulkhub/internal/base/redact"
)

// command is a call to the holder, which may be on another node. One field is set.
type command struct {
	Request *request             `json:",omitempty"`
	Ping    []string             `json:",omitempty"`
	Count   string               `json:",omitempty"`
	Summary bool                 `json:",omitempty"`
	List    *ctl.SubscriberQuery `json:",omitempty"`
	Show    string               `json:",omitempty"`
	Add     *subscription        `json:",omitempty"`
	Delete  string               `json:",omitempty"`
	Resend  string               `json:",omitempty"`
}

// call returns the holder's reply to a command.
func call[T any](ctx context.Context, s *service, c command) (T, error) {
	return lease.Call[T](ctx, s.backend, logName, c)
}

// Serve implements queue.Holder.
func (h *holder) Serve(ctx context.Context, request []byte) ([]byte, error) {
	return lease.Serve(ctx, request, h.do)
}

func (h *holder) do(ctx context.Context, c command) (reply any, err error) {
	h.serving.RLock()
	defer h.serving.RUnlock()
	switch {
	case h.closed:
		return nil, fault.New(fault.Unavailable, "the WebSub hub is stopping; try again")
	case c.Request != nil:
		return nil, h.accept(c.Request)
	case c.Ping != nil:
		return nil, h.ping(c.Ping)
	case c.Count != "":
		return h.count(c.Count), nil
	case c.Summary:
		return h.summary(), nil
	case c.List != nil:
		return h.list(*c.List), nil
	case c.Show != "":
		_, _, shown, err := h.lookUp(c.Show)
		return shown, err
	case c.Add != nil:
		return h.add(c.Add)
	case c.Delete != "":
		return h.remove(c.Delete)
	case c.Resend != "":
		return h.resend(ctx, c.Resend)
	}
	return nil, fault.New(fault.Invalid,
		"the node that runs the WebSub hub does not know this command; run the same release on every node")
}

func (h *holder) count(topic string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.topics[topic]; t != nil {
		return t.subscribed
	}
	return 0
}

func (h *holder) summary() ctl.WebSub {
	sum := ctl.WebSub{URL: redact.URL(h.settings.Load().URL), Node: h.backend.Node(), StoredBytes: h.log.Size()}
	h.mu.Lock()
	defer h.mu.Unlock()
	sum.Verifying = h.requests
	for _, t := range h.topics {
		sum.Topics += min(1, t.subscribed)
		sum.Subscribers += t.subscribed
		if t.state.Pinged {
			sum.Fetching++
		}
		if t.failure != nil {
			sum.FailingTopics++
		}
		for s := range t.subscribers {
			if s.subscription == nil {
				continue
			}
			sum.Waiting += len(s.waiting())
			if s.failure != nil {
				sum.Failing++
			}
		}
	}
	return sum
}

func (h *holder) describe(s *subscriber) ctl.Subscriber {
	sub, settings := s.subscription, h.settings.Load()
	return ctl.Subscriber{
		ID: s.id, Topic: redact.CallbackURL(sub.Topic), Callback: redact.CallbackURL(sub.Callback),
		Signature: settings.signature(sub), Created: sub.Created, Expires: sub.Expires, Waiting: len(s.waiting()),
		Error: s.failure, FetchError: s.topic.failure, Warning: s.topic.state.warning(settings.URL),
	}
}

func (s *subscriber) matches(q ctl.SubscriberQuery) bool {
	switch {
	case s.subscription == nil, s.id <= q.After, q.Topic != "" && s.topic.name != q.Topic:
		return false
	case q.Match != "" && !s.mentions(q.Match):
		return false
	case q.Failing || q.TopicFailing:
		return q.Failing && s.failure != nil || q.TopicFailing && s.topic.failure != nil
	}
	return true
}

// mentions looks only at what is shown of a subscriber, so that a search cannot spell out a masked credential.
func (s *subscriber) mentions(text string) bool {
	shown := s.id + "\n" + redact.CallbackURL(s.subscription.Topic) + "\n" + redact.CallbackURL(s.subscription.Callback)
	return strings.Contains(strings.ToLower(shown), strings.ToLower(text))
}

func (h *holder) list(q ctl.SubscriberQuery) ctl.SubscriberPage {
	h.mu.Lock()
	defer h.mu.Unlock()
	page := ctl.SubscriberPage{Subscribers: []ctl.Subscriber{}}
	for _, shard := range h.subscribers[shardOf(q.After):] {
		ids := slices.DeleteFunc(slices.Collect(maps.Keys(shard)), func(id string) bool { return !shard[id].matches(q) })
		slices.Sort(ids)
		for _, id := range ids {
			if len(page.Subscribers) == q.Limit {
				page.Next = page.Subscribers[q.Limit-1].ID
				return page
			}
			page.Subscribers = append(page.Subscribers, h.describe(shard[id]))
		}
	}
	return page
}

func (h *holder) lookUp(id string) (*subscriber, *subscription, ctl.Subscriber, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.find(id)
	if s == nil || s.subscription == nil {
		return nil, nil, ctl.Subscriber{}, fault.New(fault.NotFound,
			"there is no WebSub subscriber with that id; `hubctl websub list` shows the ids")
	}
	return s, s.subscription, h.describe(s), nil
}

// add stores a subscription on the operator's word.
func (h *holder) add(sub *subscription) (ctl.Subscriber, error) {
	h.mu.Lock()
	sub.From = h.log.End().Items
	s, _ := h.subscriberFor(sub.terms)
	s.changes++
	h.mu.Unlock()
	err := h.replace(s, sub, nil)
	h.mu.Lock()
	s.changes--
	h.forgetIfUnused(s)
	h.mu.Unlock()
	if err != nil {
		return ctl.Subscriber{}, err
	}
	_, _, shown, err := h.lookUp(s.id)
	return shown, err
}

// remove ends a subscription on the operator's word, and has the callback told.
func (h *holder) remove(id string) (ctl.Subscriber, error) {
	s, sub, shown, err := h.lookUp(id)
	if err == nil {
		err = h.replace(s, nil, nil)
	}
	if err != nil {
		return shown, err
	}
	denial := &request{
		terms: terms{Topic: sub.Topic, Callback: sub.Callback},
		Mode:  modeDenied, Reason: "the hub's operator ended the subscription",
	}
	if err := h.accept(denial); err != nil {
		h.logger.Warn("a WebSub subscriber was deleted, but cannot be told so", "subscriber", id, "error", err)
	}
	return shown, nil
}
