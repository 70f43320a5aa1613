package websub

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/glob"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

// ping returns once it is stored that the topics, which may have wildcards, are
// to be fetched. A topic that nobody subscribes to costs nothing.
func (h *holder) ping(names []string) error {
	var patterns glob.Set
	for _, name := range names {
		if strings.Contains(name, "*") {
			patterns = append(patterns, glob.New(name))
		}
	}
	if patterns != nil {
		h.mu.Lock()
		known := slices.Collect(maps.Keys(h.topics))
		h.mu.Unlock()
		settings := h.settings.Load()
		for _, name := range known {
			if patterns.Matches(name) && settings.lists(name) {
				names = append(names, name)
			}
		}
	}
	return inParallel(names, h.pingTopic)
}

func (h *holder) pingTopic(name string) error {
	h.mu.Lock()
	t := h.topics[name]
	h.mu.Unlock()
	if t == nil {
		return nil
	}
	t.write.Lock()
	defer t.write.Unlock()
	h.mu.Lock()
	state, wanted := t.state, len(t.subscribers) > 0
	h.mu.Unlock()
	if !wanted {
		return nil
	}
	if !state.Pinged {
		state.Topic, state.Pinged = name, true
		if err := save(h, topicKey+idOf(name), &state); err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	t.state = state
	t.pings++
	h.scheduleFetch(t)
	return nil
}

// scheduleFetch sees to it that a topic that was pinged is fetched. A new ping
// ends a back-off, since the publisher may have mended the topic.
func (h *holder) scheduleFetch(t *topic) {
	if t.backingOff && t.pings != t.seen {
		t.cancelFetch()
	}
	if !t.state.Pinged || t.timer != nil || t.fetch != nil {
		return
	}
	t.timer = time.AfterFunc(max(gatherPings, time.Until(t.fetchedAt.Add(fetchEvery))), func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		t.timer = nil
		if t.state.Pinged {
			h.startFetch(t)
		}
	})
}

func (t *topic) cancelFetch() {
	t.fetch.cancel()
	t.fetch, t.backingOff = nil, false
}

func (h *holder) startFetch(t *topic) {
	j := &job{host: hostOf(t.name), first: h.fetches, again: h.refetches, since: time.Now()}
	if t.failure != nil {
		j.first = h.refetches
	}
	var state fetchState
	j.try = func(ctx context.Context) batcher.Result {
		h.mu.Lock()
		if t.fetch != j {
			h.mu.Unlock()
			return batcher.Result{}
		}
		state = t.state
		t.seen = t.pings
		t.fetchedAt = time.Now()
		t.backingOff = false
		h.mu.Unlock()
		result := h.fetchUpdate(ctx, &state)
		if result.Verdict != batcher.Delivered && ctx.Err() != nil {
			return batcher.Result{}
		}
		h.fetched(t, j, result)
		return result
	}
	j.done = func(why *queue.Rejection) {
		if why != nil {
			h.metrics.fetches.WithLabelValues("abandoned").Inc()
		}
		h.finishFetch(t, j, state)
	}
	t.fetch = h.runner.start(j)
}

// fetched records how one try ended.
func (h *holder) fetched(t *topic, j *job, result batcher.Result) {
	if result.Verdict != batcher.Delivered {
		h.metrics.fetches.WithLabelValues("failed").Inc()
		h.warnFetch.Do(func() {
			h.logger.Warn("cannot fetch a WebSub topic", "topic", redact.URL(t.name),
				"status", result.Status, "reason", result.Reason, "retrying", result.Verdict == batcher.Retry)
		})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.fetch == j {
		t.failure, t.backingOff = failureOf(result), result.Verdict == batcher.Retry
		h.scheduleFetch(t)
	}
}

// finishFetch stores what a fetch has learnt. A ping that came after it began calls for another.
func (h *holder) finishFetch(t *topic, j *job, state fetchState) {
	t.write.Lock()
	defer t.write.Unlock()
	h.mu.Lock()
	current := t.fetch == j
	state.Pinged = t.pings != t.seen
	h.mu.Unlock()
	if !current {
		return
	}
	h.storeFailed(save(h, topicKey+idOf(t.name), &state))
	h.mu.Lock()
	defer h.mu.Unlock()
	t.state, t.fetch, t.backingOff = state, nil, false
	h.scheduleFetch(t)
}
