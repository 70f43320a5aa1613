package websub

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha1"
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

// hashes has SHA-1 because older subscribers know no other, and as an HMAC it is sound.
var hashes = map[string]func() hash.Hash{
	"sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New,
}

// signature returns the name of the hash that signs for a subscription, or "".
func (s *settings) signature(sub *subscription) string {
	if len(sub.Secret) == 0 {
		return ""
	}
	return cmp.Or(sub.Signature, s.Signature)
}

// deliverNext starts on a subscriber's first waiting update, unless a delivery to it is in progress.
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
		var result batcher.Result
		err := h.contents.use(ctx, u, func(it *queue.Item) { result = h.deliver(ctx, s, it) })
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
		if outcome == "expired" {
			upTo = max(upTo, s.firstUnexpired())
		}
		h.skip(s, upTo, outcome)
	}
	s.delivery = h.runner.start(j)
}

// firstUnexpired returns the number after the waiting updates whose time is up. They
// expire together, as trying each once more could take longer than new ones take to come.
func (s *subscriber) firstUnexpired() (number uint64) {
	for _, u := range s.waiting() {
		if time.Since(time.Unix(0, u.time)) < retryFor {
			break
		}
		number = u.number() + 1
	}
	return number
}

// skip moves a subscriber on to an update's number, and counts those that it passes under an outcome.
func (h *holder) skip(s *subscriber, to uint64, outcome string) {
	if to <= s.next {
		return
	}
	passed := len(s.waiting()) - len(s.topic.from(to))
	s.next = to
	h.unsaved[shardOf(s.id)] = true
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
	h.restartDelivery(s)
}

// restartDelivery ends the delivery in progress, with its back-off, and starts on the first waiting update.
func (h *holder) restartDelivery(s *subscriber) {
	s.delivery.cancel()
	s.delivery = nil
	h.deliverNext(s)
}

// deliver makes one request, and records how it ended.
func (h *holder) deliver(ctx context.Context, s *subscriber, it *queue.Item) batcher.Result {
	h.mu.Lock()
	sub := s.subscription
	h.mu.Unlock()
	if sub == nil || sub.endedBy(time.Now()) {
		return failure(batcher.Retry, 0, errors.New("the lease has ended"))
	}
	result := h.settings.Load().post(ctx, sub, it)
	failed := result.Verdict != batcher.Delivered
	if failed && ctx.Err() != nil {
		return failure(batcher.Retry, 0, ctx.Err())
	}
	if failed {
		// Unlike a queue's destination, a subscriber cannot reject content: every failure is retried.
		result.Verdict = batcher.Retry
		result.Reason = redact.New(string(sub.Secret)).Text(result.Reason)
		h.metrics.failures.Inc()
	}
	h.mu.Lock()
	firstFailure := failed && s.failure == nil
	s.failure = failureOf(result)
	h.mu.Unlock()
	if result.Status == http.StatusGone {
		h.storeFailed(h.replace(s, nil, sub))
	} else if firstFailure {
		h.warnDelivery.Do(func() {
			h.logger.Warn("a WebSub subscriber is failing; its updates are kept and retried",
				"subscriber", s.id, "host", s.host, "status", result.Status, "reason", result.Reason)
		})
	}
	return result
}

// post sends content to a subscription's callback.
func (s *settings) post(ctx context.Context, sub *subscription, it *queue.Item) batcher.Result {
	header := http.Header{"Link": {"<" + escape(s.URL) + `>; rel="hub", <` + escape(sub.Topic) + `>; rel="self"`}}
	maps.Copy(header, it.Meta.Header)
	if name := s.signature(sub); hashes[name] != nil {
		mac := hmac.New(hashes[name], sub.Secret)
		mac.Write(it.Data)
		header.Set("X-Hub-Signature", name+"="+hex.EncodeToString(mac.Sum(nil)))
	}
	return s.guarded.Do(ctx, httpsink.Request{
		URL: escape(sub.Callback), Header: header, Body: it.Data, ID: it.ID.String(),
	})
}
