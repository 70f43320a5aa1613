package httpsink

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
)

const (
	longestReason = 1 << 10
	// longestQuote is how much of a server's text is kept until it is masked.
	// It exceeds longestReason by far, so that no secret is cut in two before then.
	longestQuote      = 16 << 10
	longestRetryAfter = time.Hour
	// longestSuccess is how much is read of a 2xx reply whose text does not matter.
	longestSuccess = 1 << 20
)

// judge says what the reply to one request means.
type judge struct {
	secrets []string
	req     *http.Request // nil if none could be made
	masker  *redact.Masker
}

// statusRule says what the status of a whole request means.
type statusRule struct {
	from, to int
	verdict  batcher.Verdict
	// nodeFailed says that the node itself is at fault.
	nodeFailed bool
}

// statusRules is read from the top, and the first row that matches counts. docs/delivery.md shows it.
// One rule comes before all of these: a 4xx with a Retry-After is Retry.
var statusRules = []statusRule{
	{from: 200, to: 299, verdict: batcher.Delivered},
	{from: 300, to: 399, verdict: batcher.Retry},
	{from: 400, to: 400, verdict: batcher.Invalid},
	{from: 401, to: 401, verdict: batcher.Retry},
	{from: 403, to: 404, verdict: batcher.Retry},
	{from: 407, to: 407, verdict: batcher.Retry}, // a proxy's 401
	{from: 410, to: 410, verdict: batcher.Gone},
	{from: 413, to: 413, verdict: batcher.TooLarge},
	{from: 422, to: 422, verdict: batcher.Invalid},
	{from: 429, to: 429, verdict: batcher.Retry},
	{from: 502, to: 504, verdict: batcher.Retry, nodeFailed: true},
}

func ruleFor(status int, hasRetryAfter bool) statusRule {
	if hasRetryAfter && status/100 == 4 {
		return statusRule{verdict: batcher.Retry}
	}
	for _, rule := range statusRules {
		if rule.from <= status && status <= rule.to {
			return rule
		}
	}
	return statusRule{verdict: batcher.Failed}
}

// reply reads as much of a reply as it needs. A protocol, if there is one, says what became of the items sent.
func (j *judge) reply(resp *http.Response, protocol Protocol, sent []queue.Item) (_ batcher.Result, nodeFailed bool) {
	status := resp.StatusCode
	retryAfter, hasRetryAfter := parseRetryAfter(resp.Header, time.Now())
	rule := ruleFor(status, hasRetryAfter)
	if rule.verdict == batcher.Delivered && resp.Header.Get("X-Clickhouse-Exception-Code") != "" {
		rule.verdict = batcher.Retry // It had sent its 200 before the insert failed.
	}
	if rule.verdict != batcher.Delivered {
		outcome := j.outcome(rule.verdict, status, describeFailure(resp))
		return batcher.Result{Outcome: outcome, RetryAfter: retryAfter}, rule.nodeFailed
	}

	each, err := j.readSuccess(resp, protocol, sent)
	if err != nil {
		return batcher.Result{Outcome: j.outcome(batcher.Retry, status, err.Error()), RetryAfter: retryAfter}, true
	}
	for _, outcome := range each {
		if outcome.Verdict != batcher.Delivered {
			return batcher.Result{Outcome: outcome, Each: each, RetryAfter: retryAfter}, false
		}
	}
	return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Delivered, Status: status}, Each: each}, false
}

// readSuccess reads the body of a 2xx reply.
func (j *judge) readSuccess(resp *http.Response, protocol Protocol, sent []queue.Item) ([]batcher.Outcome, error) {
	if protocol != nil && sent != nil {
		body, err := decodedBody(resp)
		if err != nil {
			return nil, err
		}
		return protocol.ReadReply(body, sent, j.clean)
	}
	if resp.Body == http.NoBody {
		return nil, nil
	}
	// A server that streams its reply can report a late failure only by breaking off.
	// One that never ends its reply has still taken the request.
	_, err := io.Copy(io.Discard, io.LimitReader(resp.Body, longestSuccess))
	if err != nil && !timedOut(j.req.Context()) {
		return nil, fmt.Errorf("the reply was cut off: %w", err)
	}
	return nil, nil
}

// decodedBody undoes the gzip that a configured or relayed Accept-Encoding invites.
func decodedBody(resp *http.Response) (io.Reader, error) {
	if resp.Header.Get("Content-Encoding") == "gzip" {
		return gzip.NewReader(resp.Body)
	}
	return resp.Body, nil
}

func describeFailure(resp *http.Response) string {
	if to := resp.Header.Get("Location"); to != "" && resp.StatusCode/100 == 3 {
		return "redirects are not followed; correct the url. Location: " + redact.URL(to)
	}
	if body, err := decodedBody(resp); err == nil {
		// The status is the verdict, so as much as arrives will do.
		if text, _ := io.ReadAll(io.LimitReader(body, longestQuote)); strings.TrimSpace(string(text)) != "" {
			return string(text)
		}
	}
	return resp.Status
}

// parseRetryAfter reads a number of seconds or a date. It takes anything else for no header.
func parseRetryAfter(header http.Header, now time.Time) (wait time.Duration, found bool) {
	text := header.Get("Retry-After")
	if text == "" {
		return 0, false
	}
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestRetryAfter), true
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0, false
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date // The server's clock may differ from ours.
	}
	return min(max(until.Sub(now), 0), longestRetryAfter), true
}
