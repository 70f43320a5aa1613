package websub

import (
	"bytes"
	"context"
	"net/http"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/queue"
)

// resendTimeout leaves time for a fetch, a wait for a turn and a delivery.
const resendTimeout = fetchTimeout + 2*deliverTimeout

// resend sends a subscriber its topic's latest content once more, and returns once it has taken that.
// If updates wait for the subscriber, the latest is among them, and resend only ends their back-off.
func (h *holder) resend(ctx context.Context, id string) (ctl.Subscriber, error) {
	ctx, cancel := context.WithTimeout(ctx, resendTimeout)
	defer cancel()
	stop := context.AfterFunc(h.closing, cancel)
	defer stop()
	s, _, shown, err := h.lookUp(id)
	if err != nil {
		return shown, err
	}
	h.mu.Lock()
	next, behind := s.next, s.delivery != nil
	if behind && s.failure != nil {
		h.restartDelivery(s)
	}
	h.mu.Unlock()
	if behind {
		return shown, nil
	}
	content, err := h.latestContent(ctx, s.topic)
	if err != nil {
		return shown, err
	}
	// With a new id, a subscriber that skips the ids that it has seen takes it too.
	again := queue.Item{ID: queue.NewIDs(1), Meta: content.Meta, Data: content.Data}
	if err := h.deliverOnce(ctx, s, next, &again); err != nil {
		return shown, err
	}
	_, _, shown, err = h.lookUp(id)
	return shown, err
}

// latestContent returns a topic's latest update if that is still stored, and otherwise fetches the topic.
func (h *holder) latestContent(ctx context.Context, t *topic) (*queue.Item, error) {
	content, err := h.storedContent(ctx, t)
	if content != nil || err != nil {
		return content, err
	}
	if !isURL(t.name) {
		return nil, fault.New(fault.Conflict, "the hub has no content of this topic; push some with POST /topics")
	}
	result := h.fetch(ctx, t.name, http.Header{}, func(_ *http.Response, header http.Header, body []byte) error {
		content = &queue.Item{Meta: &queue.Meta{Header: header}, Data: bytes.Clone(body)}
		return nil
	})
	if content == nil {
		return nil, errFailed("the topic cannot be fetched", result)
	}
	return content, nil
}

func (h *holder) storedContent(ctx context.Context, t *topic) (content *queue.Item, _ error) {
	h.sweeping.Lock()
	defer h.sweeping.Unlock()
	h.mu.Lock()
	updates := t.updates
	h.mu.Unlock()
	if len(updates) == 0 {
		return h.latest.get(t.name)
	}
	err := h.contents.use(ctx, updates[len(updates)-1], func(it *queue.Item) { content = it })
	return content, err
}

// deliverOnce makes one try, while newer updates wait. It does nothing if the
// subscriber has met an update since it was at next, as that content is newer.
func (h *holder) deliverOnce(ctx context.Context, s *subscriber, next uint64, content *queue.Item) error {
	results := make(chan batcher.Result, 1)
	j := &job{host: s.host, first: h.deliveries, again: h.deliveries, since: time.Now(), done: func(*queue.Rejection) {}}
	j.try = func(ctx context.Context) batcher.Result {
		results <- h.deliver(ctx, s, content)
		return success // The operator hears of a failure, and it is not retried.
	}
	h.mu.Lock()
	overtaken := s.next != next || s.delivery != nil
	if !overtaken {
		s.delivery = h.runner.start(j)
	}
	h.mu.Unlock()
	if overtaken {
		return nil
	}
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if s.delivery == j {
			h.restartDelivery(s)
		}
	}()
	select {
	case result := <-results:
		if result.Verdict != batcher.Delivered {
			return errFailed("the subscriber did not take the content", result)
		}
		return nil
	case <-ctx.Done():
		return fault.New(fault.Unavailable, "the content was not delivered in time, or the hub is stopping; try again")
	}
}

func errFailed(what string, result batcher.Result) error {
	if result.Status == 0 {
		return fault.New(fault.Conflict, "%s: %s", what, result.Reason)
	}
	return fault.New(fault.Conflict, "%s: HTTP %d: %s", what, result.Status, result.Reason)
}
