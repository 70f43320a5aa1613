package httpsink

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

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
)

// judge says what the reply to one request means.
type judge struct {
	secrets []string
	req     *http.Request // nil if none could be made
	masker  *redact.Masker
}

// reply reads and closes the body. A protocol, if there is one, says what became of the items sent.
func (j *judge) reply(resp *http.Response, protocol Protocol, sent []queue.Item) batcher.Result {
	defer resp.Body.Close()
	status := resp.StatusCode
	result := batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Delivered, Status: status}}
	var err error
	switch {
	case status/100 != 2:
		result.Outcome = j.outcome(statusVerdict(status), status, describeFailure(resp))
	case resp.Header.Get("X-Clickhouse-Exception-Code") != "": // It had sent its 200 before the insert failed.
		result.Outcome = j.outcome(batcher.Retry, status, describeFailure(resp))
	case protocol != nil && sent != nil:
		var body io.Reader
		if body, err = decodedBody(resp); err == nil {
			result.Each, err = protocol.ReadReply(body, sent, j.clean)
		}
		if i := slices.IndexFunc(result.Each, func(o batcher.Outcome) bool { return o.Verdict != batcher.Delivered }); i >= 0 {
			result.Outcome = result.Each[i]
		}
	default:
		// A server that streams its reply can report a late failure only by breaking off.
		if _, err = io.Copy(io.Discard, resp.Body); err != nil {
			err = fmt.Errorf("the reply was cut off: %w", err)
		}
	}
	if err != nil {
		result.Outcome = j.outcome(batcher.Retry, status, err.Error())
	}
	if result.Verdict != batcher.Delivered {
		result.RetryAfter = parseRetryAfter(resp.Header, time.Now())
	}
	return result
}

// statusVerdict judges a whole request that failed.
func statusVerdict(status int) batcher.Verdict {
	switch status {
	case http.StatusRequestEntityTooLarge:
		return batcher.TooLarge
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return batcher.Invalid
	}
	return batcher.Retry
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

func parseRetryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestRetryAfter)
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date // The server's clock may differ from ours.
	}
	return min(max(until.Sub(now), 0), longestRetryAfter)
}

func (j *judge) outcome(v batcher.Verdict, status int, text string) batcher.Outcome {
	return batcher.Outcome{Verdict: v, Status: status, Reason: j.clean(text)}
}

// clean makes text fit to be shown: masked, on one line, valid UTF-8 and short.
func (j *judge) clean(text string) string {
	if j.masker == nil {
		j.masker = redact.New(append(sentSecrets(j.req), j.secrets...)...)
	}
	text = j.masker.Text(text[:min(len(text), longestQuote)])
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "\uFFFD"), func(r rune) bool {
		return r == ' ' || unicode.IsControl(r)
	}), " ")
	if len(text) > longestReason {
		text = strings.ToValidUTF8(text[:longestReason-len("…")], "") + "…"
	}
	return text
}

// sentSecrets finds the credentials that no configuration knows, such as fetched tokens.
func sentSecrets(req *http.Request) (secrets []string) {
	if req == nil {
		return nil
	}
	for name, values := range req.Header {
		if redact.Sensitive(name) {
			secrets = append(secrets, values...)
		}
	}
	for name, values := range req.URL.Query() {
		for _, value := range values {
			if redact.Sensitive(name) || looksLikeToken(value) {
				secrets = append(secrets, value)
			}
		}
	}
	// An echo of the request line has no scheme, so it would not be known for a URL.
	shown := redact.URL(req.URL.String())
	for segment := range strings.SplitSeq(req.URL.EscapedPath(), "/") {
		if !strings.Contains(shown, segment) {
			secrets = append(secrets, segment)
		}
	}
	return append(secrets, req.URL.RawQuery)
}

// tokensIn finds credentials under names that do not give them away, such as X-Team.
func tokensIn(header http.Header) (tokens []string) {
	for name, values := range header {
		for _, value := range values {
			if name != "Host" && name != "Content-Type" && name != "Accept" && looksLikeToken(value) {
				tokens = append(tokens, value)
			}
		}
	}
	return tokens
}

func looksLikeToken(s string) bool {
	return len(s) >= 16 && !strings.ContainsAny(s, " ,") && strings.ContainsAny(s, "0123456789")
}
