package httpsink

import (
	"net/http"
	"strconv"
	"strings"
	"unicode"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/redact"
)

func (j *judge) outcome(v batcher.Verdict, status int, text string) batcher.Outcome {
	if text != strconv.Itoa(status)+" "+http.StatusText(status) { // That holds no secret, and masking is slow.
		text = j.clean(text)
	}
	return batcher.Outcome{Verdict: v, Status: status, Reason: text}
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
