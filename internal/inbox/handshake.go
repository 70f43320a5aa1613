package inbox

import (
	"bytes"
	"crypto/hmac"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/schema"
)

const (
	// maxEcho bounds the value that a handshake gets back.
	maxEcho = 1 << 10
	// maxSlackChallenge is more than Slack's challenge ever takes, so that larger bodies need no look.
	maxSlackChallenge = 4 << 10
)

// isHandshake reports whether a request is the one with which a vendor tries out a URL. h may be nil.
func isHandshake(h *schema.Handshake, r *http.Request, body []byte) bool {
	return h != nil && len(body) == 0 && r.URL.Query().Has(h.Echo)
}

func answerHandshake(h *schema.Handshake, w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	for _, name := range slices.Sorted(maps.Keys(h.Require)) {
		if !query.Has(name) || !hmac.Equal([]byte(query.Get(name)), []byte(h.Require[name])) {
			return fault.New(fault.Forbidden, "the handshake's parameter %s is missing or wrong", name)
		}
	}
	value := query.Get(h.Echo)
	if len(value) > maxEcho {
		return fault.New(fault.Invalid, "the handshake's parameter %s is longer than %d bytes", h.Echo, maxEcho)
	}
	echo(w, value)
	return nil
}

// answerSlackChallenge answers Slack's handshake, which is signed and stored like any other webhook.
func answerSlackChallenge(w http.ResponseWriter, body []byte) {
	const kind = "url_verification"
	if len(body) <= maxSlackChallenge && bytes.Contains(body, []byte(kind)) && gjson.GetBytes(body, "type").Str == kind {
		echo(w, gjson.GetBytes(body, "challenge").Str)
	}
}

// echo answers with a stranger's text, which no browser may take for a page.
func echo(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, text) // The vendor asks again.
}
