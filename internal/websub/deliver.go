package websub

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // Older subscribers know no other hash, and HMAC-SHA1 is sound.
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"maps"
	"net/http"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/queue"
)

var hashes = map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

// signature returns the name of the hash that signs for a subscription, or "".
func (s *settings) signature(sub *subscription) string {
	if len(sub.Secret) == 0 {
		return ""
	}
	return cmp.Or(sub.Signature, s.Signature)
}

// deliverNext starts on a subscriber's first waiting update, unless it is at one.
func (h *holder) deliverNext(s *subscriber) {
	if s.delivery != nil || s.subscription == nil {
		return
	}
	waiting := s.waiting()
	if len(waiting) == 0 {
		return
	}
	u := waiting[0]
	j := &job{host: s.host, first: h.deliveries, again: h.redeliveries, since: time.Unix(0, u.time)}
	if s.failure != nil {
		j.first = h.redeliveries
	}
	outcome := "expired"
	j.try = func(ctx context.Context) batcher.Result {
		result, err := h.deliver(ctx, s, u)
		switch {
		case errors.Is(err, errLost):
			outcome = "damaged"
			return failure(batcher.Rejected, 0, err)
		case err != nil:
			return failure(batcher.Retry, 0, err)
		case result.Verdict == batcher.Delivered:
			outcome = "delivered"
		}
		return result
	}
	j.done = func(*queue.Rejection) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if s.delivery != j {
			return
		}
		upTo := u.number() + 1
		for _, old := range s.waiting() { // Trying each once more could take longer than new ones take to come.
			if outcome != "expired" || time.Since(time.Unix(0, old.time)) < retryFor {
				break
			}
			upTo = old.number() + 1
		}
		h.skip(s, upTo, outcome)
	}
	s.delivery = h.crew.start(j)
}

// skip moves a subscriber on to an update's number, and counts those that it passes under an outcome.
func (h *holder) skip(s *subscriber, to uint64, outcome string) {
	if to <= s.next {
		return
	}
	passed := len(s.waiting()) - len(s.topic.from(to))
	s.next, h.unsaved[shardOf(s.id)] = to, true
	h.sweepSoon()
	if passed == 0 {
		return
	}
	h.metrics.deliveries.WithLabelValues(outcome).Add(float64(passed))
	if outcome == "expired" {
		h.warnExpiry.Do(func() {
			h.logger.Warn("WebSub updates expired before a subscriber took them", "subscriber", s.id, "updates", passed)
		})
	}
	s.delivery.cancel()
	s.delivery = nil
	h.deliverNext(s)
}

// deliver makes one request. An error says why it could not.
func (h *holder) deliver(ctx context.Context, s *subscriber, u update) (result batcher.Result, err error) {
	h.mu.Lock()
	sub := s.subscription
	h.mu.Unlock()
	if sub == nil || time.Now().After(sub.Expires) {
		return result, errors.New("the lease has ended")
	}
	settings := h.settings.Load()
	err = h.contents.use(ctx, u, func(it *queue.Item) {
		header := http.Header{"Link": {"<" + escape(settings.URL) + `>; rel="hub", <` + escape(sub.Topic) + `>; rel="self"`}}
		maps.Copy(header, it.Meta.Header)
		if name := settings.signature(sub); hashes[name] != nil {
			mac := hmac.New(hashes[name], sub.Secret)
			mac.Write(it.Data)
			header.Set("X-Hub-Signature", name+"="+hex.EncodeToString(mac.Sum(nil)))
		}
		result = settings.guarded.Do(ctx, httpsink.Request{URL: escape(sub.Callback), Header: header, Body: it.Data, Frozen: true, ID: it.ID.String()})
	})
	if err != nil || result.Verdict != batcher.Delivered && ctx.Err() != nil {
		return result, cmp.Or(err, ctx.Err())
	}
	if result.Verdict != batcher.Delivered {
		// Unlike a queue's destination, a subscriber cannot reject content: every failure is retried.
		result.Verdict, result.Reason = batcher.Retry, redact.New(string(sub.Secret)).Text(result.Reason)
		h.metrics.failures.Inc()
	}
	h.mu.Lock()
	news := s.failure == nil && result.Verdict != batcher.Delivered
	s.failure = failureOf(result)
	h.mu.Unlock()
	if result.Status == http.StatusGone {
		h.storeFailed(h.replace(s, nil, sub))
	} else if news {
		h.warnDelivery.Do(func() {
			h.logger.Warn("a WebSub subscriber is failing; its updates are kept and retried",
				"subscriber", s.id, "host", s.host, "status", result.Status, "reason", result.Reason)
		})
	}
	return result, nil
}
