package websub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

var errTooLarge = fmt.Errorf("the content is larger than %d MiB", maxContent>>20)

// takeFunc is given a topic's content, which it may not keep.
type takeFunc func(resp *http.Response, header http.Header, body []byte) error

// fetchUpdate appends a topic's content to the log if it has changed, and only then updates state.
func (h *holder) fetchUpdate(ctx context.Context, state *fetchState) batcher.Result {
	conditions := http.Header{}
	if state.ETag != "" {
		conditions.Set("If-None-Match", state.ETag)
	}
	if state.LastModified != "" {
		conditions.Set("If-Modified-Since", state.LastModified)
	}
	outcome := "unchanged"
	result := h.fetch(ctx, state.Topic, conditions, func(resp *http.Response, header http.Header, body []byte) error {
		sum := sha256.Sum256(body)
		hash := hex.EncodeToString(sum[:])
		if hash != state.Hash {
			if err := h.appendUpdate(state.Topic, header, body, true); err != nil {
				return err
			}
			outcome = "changed"
		}
		state.Hash = hash
		state.ETag, state.LastModified = validators(resp.Header)
		state.noteLinks(discoverLinks(resp, body), h.settings.Load().URL)
		return nil
	})
	if result.Verdict == batcher.Delivered {
		h.metrics.fetches.WithLabelValues(outcome).Inc()
	}
	return result
}

// fetch gets a topic's content and gives it to take, unless the conditions say that it has not changed.
func (h *holder) fetch(ctx context.Context, topic string, conditions http.Header, take takeFunc) batcher.Result {
	settings := h.settings.Load()
	if !settings.lists(topic) {
		return failure(batcher.Rejected, 0, errUnlisted("it"))
	}
	via := settings.guarded
	if settings.named.Matches(topic) {
		via = settings.trusting
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	resp, err := get(ctx, via, topic, conditions, maxRedirects)
	if err != nil {
		return failure(batcher.Retry, 0, err)
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusNotModified:
	case status/100 == 3:
		err = fmt.Errorf("it redirects to nowhere, or more than %d times", maxRedirects)
	case status != http.StatusOK && status != http.StatusNonAuthoritativeInfo:
		err = errors.New("the answer must be 200 or 304")
	default:
		err = h.readContent(ctx, resp, take)
	}
	switch {
	case errors.Is(err, errTooLarge) || fault.Is(err, fault.Invalid):
		return failure(batcher.Rejected, resp.StatusCode, err)
	case err != nil:
		return failure(batcher.Retry, resp.StatusCode, err)
	}
	return success
}

// readContent reads a reply's body within the limits, and gives it to take.
func (h *holder) readContent(ctx context.Context, resp *http.Response, take takeFunc) error {
	header, err := contentHeader(resp.Header, "Content-Type", "Content-Encoding")
	if err != nil {
		return err
	}
	most := resp.ContentLength
	if most > maxContent {
		return errTooLarge
	}
	if most < 0 {
		most = maxContent
	}
	var body bytes.Buffer
	_, err = body.ReadFrom(io.LimitReader(resp.Body, smallContent+1))
	if err == nil && body.Len() > smallContent {
		if err := h.fetchBudget.Acquire(ctx, most); err != nil {
			return fmt.Errorf("too many large fetches are in progress: %w", err)
		}
		defer h.fetchBudget.Release(most)
		_, err = body.ReadFrom(io.LimitReader(resp.Body, maxContent-smallContent))
	}
	if err != nil {
		return fmt.Errorf("the content was cut off: %w", err)
	}
	if body.Len() > maxContent {
		return errTooLarge
	}
	return take(resp, header, body.Bytes())
}

// contentHeader returns the named headers, which travel with the content.
func contentHeader(from http.Header, names ...string) (http.Header, error) {
	header := http.Header{}
	for _, name := range names {
		value := from.Get(name)
		if len(value) > maxHeader {
			return nil, fault.New(fault.Invalid, "%s is longer than %d bytes", name, maxHeader)
		}
		if value != "" {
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
