package websub

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

var errFull = fault.New(fault.Conflict, "this hub has as many subscriptions as websub.max_subscriptions allows")

// accept returns once a request is stored. Those for one topic and callback are verified in order.
func (h *holder) accept(r *request) error {
	r.id, r.Time = queue.NewIDs(1).String(), time.Now().UTC()
	h.mu.Lock()
	r.From = h.log.End().Items
	s, _ := h.subscriberFor(r.terms)
	if h.requests >= maxRequests || h.hostRequests[s.host] >= maxHostRequests || len(s.requests) >= maxRequestsForPair {
		h.forgetIfUnused(s)
		h.mu.Unlock()
		return fault.New(fault.Overloaded,
			"too many requests wait to be verified, in all or for this hub.callback; try again later")
	}
	h.addRequest(s, r)
	h.mu.Unlock()

	err := save(h, requestKey+r.id, r)

	h.mu.Lock()
	defer h.mu.Unlock()
	r.stored = err == nil
	if !r.stored {
		h.removeRequest(s, r)
	}
	h.verifyNext(s)
	return err
}

func (h *holder) addRequest(s *subscriber, r *request) {
	s.requests = append(s.requests, r)
	h.requests++
	h.hostRequests[s.host]++
}

func (h *holder) removeRequest(s *subscriber, r *request) {
	s.requests = slices.DeleteFunc(s.requests, func(other *request) bool { return other == r })
	h.requests--
	h.hostRequests[s.host]--
	if h.hostRequests[s.host] == 0 {
		delete(h.hostRequests, s.host)
	}
	h.forgetIfUnused(s)
}

func (h *holder) verifyNext(s *subscriber) {
	if s.verification != nil || len(s.requests) == 0 || !s.requests[0].stored {
		return
	}
	r := s.requests[0]
	s.verification = h.runner.start(&job{
		host: s.host, first: h.verifications, again: h.verifications, since: r.Time,
		try: func(ctx context.Context) batcher.Result { return h.verify(ctx, s, r) },
		done: func(why *queue.Rejection) {
			if why != nil {
				h.metrics.verifications.WithLabelValues("failed").Inc()
				h.warnVerification.Do(func() {
					h.logger.Info("a WebSub callback did not confirm a request", "mode", r.Mode,
						"topic", redact.URL(r.Topic), "host", s.host, "status", why.Status, "reason", why.Reason)
				})
			}
			h.storeFailed(save[request](h, requestKey+r.id, nil))
			h.mu.Lock()
			defer h.mu.Unlock()
			s.verification = nil
			h.removeRequest(s, r)
			h.verifyNext(s)
		},
	})
}

// verify asks a callback once, so that the hub cannot be set on a bystander.
// Only a fault on our side makes it ask again.
func (h *holder) verify(ctx context.Context, s *subscriber, r *request) batcher.Result {
	settings := h.settings.Load()
	if reason := h.denial(settings, s, r); reason != "" {
		return h.deny(ctx, r, reason)
	}
	random := make([]byte, 16)
	_, _ = rand.Read(random) // It never fails.
	challenge, lease, asked := hex.EncodeToString(random), settings.lease(r.LeaseSeconds), time.Now().UTC()
	query := url.Values{"hub.mode": {r.Mode}, "hub.topic": {r.Topic}, "hub.challenge": {challenge}}
	if r.Mode == modeSubscribe {
		query.Set("hub.lease_seconds", strconv.Itoa(int(lease.Seconds())))
	}
	if len(r.VerifyToken) > 0 { // PubSubHubbub 0.3
		query.Set("hub.verify_token", string(r.VerifyToken))
	}
	status, echo, err := h.callBack(ctx, r.Callback, query)
	switch {
	case err != nil && ctx.Err() != nil:
		return batcher.Result{}
	case err != nil:
		return failure(batcher.Rejected, status, err)
	case status/100 != 2 || echo != challenge:
		return failure(batcher.Rejected, status, errors.New("the answer must be a 2xx whose whole body is hub.challenge"))
	}

	var granted *subscription
	if r.Mode == modeSubscribe {
		granted = &subscription{terms: r.terms, Created: asked, Expires: asked.Add(lease)}
	}
	err = h.replace(s, granted, nil)
	if errors.Is(err, errFull) {
		return h.deny(ctx, r, err.Error())
	}
	if err != nil {
		h.storeFailed(err)
		return failure(batcher.Retry, 0, err)
	}
	h.metrics.verifications.WithLabelValues("verified").Inc()
	return success
}

// denial returns why a request is denied, or "".
func (h *holder) denial(settings *settings, s *subscriber, r *request) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case r.Mode != modeSubscribe:
		return r.Reason
	case !settings.lists(s.topic.name):
		return "this hub no longer serves the topic"
	case s.subscription == nil && h.subscribed >= settings.MaxSubscriptions:
		return errFull.Error()
	}
	return ""
}

func (h *holder) deny(ctx context.Context, r *request, reason string) batcher.Result {
	query := url.Values{"hub.mode": {modeDenied}, "hub.topic": {r.Topic}, "hub.reason": {reason}}
	_, _, err := h.callBack(ctx, r.Callback, query)
	if err != nil && ctx.Err() != nil {
		return batcher.Result{}
	}
	h.metrics.verifications.WithLabelValues("denied").Inc()
	h.warnVerification.Do(func() {
		h.logger.Info("a WebSub subscription was denied",
			"topic", redact.URL(r.Topic), "host", hostOf(r.Callback), "reason", reason)
	})
	return success
}

// callBack appends a query to the callback's own, and returns the start of the reply.
func (h *holder) callBack(ctx context.Context, callback string, query url.Values) (status int, body string, err error) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	to, _, _ := strings.Cut(escape(callback), "#")
	if _, own, found := strings.Cut(to, "?"); !found {
		to += "?"
	} else if own != "" {
		to += "&"
	}
	resp, err := get(ctx, h.settings.Load().guarded, to+query.Encode(), http.Header{}, 0)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	start, err := io.ReadAll(io.LimitReader(resp.Body, maxHeader))
	if err != nil {
		err = fmt.Errorf("the reply was cut off: %w", err)
	}
	return resp.StatusCode, string(start), err
}

// replace stores a subscriber's new subscription, which it takes over, or with
// nil its end. If only is set, nothing happens unless that is the present one.
func (h *holder) replace(s *subscriber, next, only *subscription) error {
	s.write.Lock()
	defer s.write.Unlock()
	h.mu.Lock()
	old, joining := s.subscription, 0
	switch {
	case only != nil && only != old, next == nil && old == nil:
		h.mu.Unlock()
		return nil
	case next == nil:
	case old != nil: // A renewal keeps what waits.
		next.From, next.Created = s.next, old.Created
	case h.subscribed >= h.settings.Load().MaxSubscriptions:
		h.mu.Unlock()
		return errFull
	default:
		next.From, joining = max(next.From, s.next), 1
	}
	h.subscribed += joining
	h.mu.Unlock()

	err := save(h, subscriptionKey+s.id, next)

	h.mu.Lock()
	defer h.mu.Unlock()
	h.subscribed -= joining
	if err != nil {
		return err
	}
	h.setSubscription(s, next)
	if next == nil {
		h.skip(s, s.firstRequested(h.log.End().Items), "unsubscribed")
		h.restartDelivery(s)
		h.forgetIfUnused(s)
		return nil
	}
	s.next = max(s.next, next.From)
	if s.failure != nil { // It has just answered, so its back-off ends.
		h.restartDelivery(s)
	}
	h.deliverNext(s)
	return nil
}

// firstRequested returns the number from which a waiting request to subscribe asks for updates, or else end.
func (s *subscriber) firstRequested(end uint64) uint64 {
	for _, r := range s.requests {
		if r.Mode == modeSubscribe {
			return r.From
		}
	}
	return end
}

func (h *holder) setSubscription(s *subscriber, next *subscription) {
	change := 0
	if s.subscription != nil {
		change--
	}
	if next != nil {
		change++
	}
	s.subscription = next
	h.subscribed += change
	s.topic.subscribed += change
	h.sweepSoon()
}
