package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/gather"
)

const (
	// An attempt gets attemptTime, and a second more for each minRate bytes, so
	// that a connection that has died silently is given up.
	attemptTime = time.Minute
	minRate     = 64 << 10
	// maxReply has room for a refusal of every part of a batch.
	maxReply      = 8 << 20
	maxRetryAfter = time.Minute
)

var retries = backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}

// post repeats one request, under one key, until the daemon takes or refuses it.
func (c *Client) post(ctx context.Context, queue, suffix string, body []byte) (gather.Receipt, error) {
	if queue == "" {
		return gather.Receipt{}, fault.New(fault.NotFound, "the queue's id is empty")
	}
	address, key := c.base+"/queues/"+url.PathEscape(queue)+suffix, rand.Text()
	for failures := 1; ; failures++ {
		receipt, atLeast, err := c.attempt(ctx, address, key, body)
		if err != nil && ctx.Err() != nil {
			return receipt, context.Cause(ctx)
		}
		if !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrFull) {
			c.failing.Delete(queue)
			return receipt, err
		}
		c.failing.Store(queue, err)
		wait := max(retries.After(failures), atLeast)
		if c.opts.OnRetry != nil {
			c.opts.OnRetry(err, wait)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return receipt, context.Cause(ctx)
		}
	}
}

func (c *Client) attempt(
	ctx context.Context,
	address, key string,
	body []byte,
) (_ gather.Receipt, retryAfter time.Duration, _ error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTime+time.Duration(len(body)/minRate)*time.Second)
	defer cancel()
	lent := &loan{rest: body}
	defer lent.end()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, lent)
	if err != nil {
		return gather.Receipt{}, 0, err
	}
	req.ContentLength = int64(len(body))
	req.Header.Set("Content-Type", "application/octet-stream")
	req.Header.Set("Idempotency-Key", key)
	if c.opts.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.opts.Token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return gather.Receipt{}, 0, c.unreachable(err)
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return gather.Receipt{}, 0, c.unreachable(err)
	}
	receipt := gather.Receipt{Accepted: -1}
	if resp.StatusCode == http.StatusAccepted && json.Unmarshal(reply, &receipt) == nil && receipt.Accepted >= 0 {
		return receipt, 0, nil
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16) // hubd sends no dates.
	return gather.Receipt{}, min(time.Duration(seconds)*time.Second, maxRetryAfter), c.refusal(resp.StatusCode, reply)
}

func (c *Client) where() string { return cmp.Or(c.opts.Socket, c.base) }

func (c *Client) unreachable(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	code := fault.Unavailable
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || c.opts.Socket != "" && errors.Is(err, fs.ErrPermission) {
		code = fault.Forbidden
	}
	return fault.New(code, "no answer from hubd at %s: %v", c.where(), err)
}

// refusal reads hubd's error, or else judges a proxy's reply by its status.
func (c *Client) refusal(status int, reply []byte) error {
	var own fault.Error
	fromHubd := json.Unmarshal(reply, &own) == nil && own.Code != "" && own.Message != ""
	if fromHubd && status >= 400 && status != http.StatusTooManyRequests {
		return &own
	}
	code := fault.Conflict // It has no class, and is not retried.
	switch {
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		code = fault.Unavailable
	case status == http.StatusRequestEntityTooLarge:
		code = fault.TooLarge
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		code = fault.Unauthorized
	}
	return fault.New(code,
		"%s does not answer as hubd does (it said %d %s); check the address, and any proxy in between",
		c.where(), status, http.StatusText(status))
}

// loan is a request body whose bytes can be taken back: a transport may go on
// reading after Do has returned, when they are their owner's again.
type loan struct {
	mu    sync.Mutex
	rest  []byte
	ended bool
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.rest) == 0:
		return 0, io.EOF
	case l.ended:
		return 0, io.ErrClosedPipe
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}

func (l *loan) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
}
