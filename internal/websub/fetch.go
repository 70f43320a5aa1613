package websub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

// ping returns once it is stored that the topics, which may have wildcards, are
// to be fetched. A topic that nobody subscribes to costs nothing.
func (h *holder) ping(names []string) error {
	var patterns []pattern
	for _, name := range names {
		if strings.Contains(name, "*") {
			patterns = append(patterns, newPattern(name))
		}
	}
	if patterns != nil {
		h.mu.Lock()
		known := slices.Collect(maps.Keys(h.topics))
		h.mu.Unlock()
		settings := h.settings.Load()
		names = append(names, slices.DeleteFunc(known, func(name string) bool { return !anyMatches(patterns, name) || !settings.lists(name) })...)
	}
	return together(names, h.pingTopic)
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
		if t.timer = nil; t.state.Pinged {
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
		state, t.seen, t.fetchedAt, t.backingOff = t.state, t.pings, time.Now(), false
		h.mu.Unlock()
		result := h.fetch(ctx, t.name, &state)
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
	t.fetch = h.crew.start(j)
}

// fetched records how one try ended.
func (h *holder) fetched(t *topic, j *job, result batcher.Result) {
	if result.Verdict != batcher.Delivered {
		h.metrics.fetches.WithLabelValues("failed").Inc()
		h.warnFetch.Do(func() {
			h.logger.Warn("cannot fetch a WebSub topic", "topic", redact.URL(t.name), "status", result.Status, "reason", result.Reason, "retrying", result.Verdict == batcher.Retry)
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

var errTooLarge = fmt.Errorf("the content is larger than %d MiB", maxContent>>20)

// fetch appends a topic's content to the log if it has changed, and only then updates state.
func (h *holder) fetch(ctx context.Context, topic string, state *fetchState) batcher.Result {
	settings := h.settings.Load()
	if !settings.lists(topic) {
		return failure(batcher.Rejected, 0, errUnlisted("it"))
	}
	via, header := settings.guarded, http.Header{}
	if anyMatches(settings.named, topic) {
		via = settings.trusting
	}
	if state.ETag != "" {
		header.Set("If-None-Match", state.ETag)
	}
	if state.LastModified != "" {
		header.Set("If-Modified-Since", state.LastModified)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	resp, err := get(ctx, via, topic, header, maxRedirects)
	if err != nil {
		return failure(batcher.Retry, 0, err)
	}
	defer resp.Body.Close()
	changed := false
	switch status := resp.StatusCode; {
	case status == http.StatusNotModified:
	case status/100 == 3:
		err = fmt.Errorf("it redirects to nowhere, or more than %d times", maxRedirects)
	case status != http.StatusOK && status != http.StatusNonAuthoritativeInfo:
		err = errors.New("the answer must be 200 or 304")
	default:
		changed, err = h.takeContent(ctx, resp, state)
	}
	switch {
	case errors.Is(err, errTooLarge) || fault.Is(err, fault.Invalid):
		return failure(batcher.Rejected, resp.StatusCode, err)
	case err != nil:
		return failure(batcher.Retry, resp.StatusCode, err)
	case changed:
		h.metrics.fetches.WithLabelValues("changed").Inc()
	default:
		h.metrics.fetches.WithLabelValues("unchanged").Inc()
	}
	return success
}

func (h *holder) takeContent(ctx context.Context, resp *http.Response, state *fetchState) (changed bool, err error) {
	header, err := contentHeader(resp.Header, "Content-Type", "Content-Encoding")
	if err != nil {
		return false, err
	}
	most := resp.ContentLength
	if most > maxContent {
		return false, errTooLarge
	} else if most < 0 {
		most = maxContent
	}
	var body bytes.Buffer
	if _, err = body.ReadFrom(io.LimitReader(resp.Body, smallContent+1)); err == nil && body.Len() > smallContent {
		if err := h.fetchBudget.Acquire(ctx, most); err != nil {
			return false, fmt.Errorf("too many large fetches are in progress: %w", err)
		}
		defer h.fetchBudget.Release(most)
		_, err = body.ReadFrom(io.LimitReader(resp.Body, maxContent-smallContent))
	}
	if err != nil {
		return false, fmt.Errorf("the content was cut off: %w", err)
	}
	if body.Len() > maxContent {
		return false, errTooLarge
	}
	sum := sha256.Sum256(body.Bytes())
	hash := hex.EncodeToString(sum[:])
	if changed = hash != state.Hash; changed {
		if err := h.appendUpdate(state.Topic, header, body.Bytes(), true); err != nil {
			return false, err
		}
	}
	state.Hash = hash
	state.ETag, state.LastModified = validators(resp.Header)
	return changed, nil
}

// contentHeader returns the named headers, which travel with the content.
func contentHeader(from http.Header, names ...string) (http.Header, error) {
	header := http.Header{}
	for _, name := range names {
		if value := from.Get(name); len(value) > maxHeader {
			return nil, fault.New(fault.Invalid, "%s is longer than %d bytes", name, maxHeader)
		} else if value != "" {
			header.Set(name, value)
		}
	}
	return header, nil
}

// validators returns those of a reply that can be relied on. Content that
// changed within the last second may change again under the same date, and
// under the same ETag where that is made from the date.
func validators(header http.Header) (etag, lastModified string) {
	etag, lastModified = header.Get("Etag"), header.Get("Last-Modified")
	modified, err := http.ParseTime(lastModified)
	if err != nil {
		lastModified = ""
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	if len(etag)+len(lastModified) > maxHeader || lastModified != "" && now.Sub(modified) < time.Second {
		return "", ""
	}
	return etag, lastModified
}
