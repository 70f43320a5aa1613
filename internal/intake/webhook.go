package intake

import (
	"bytes"
	"crypto/sha256"
	"net/http"
	"strings"

	"github.com/bulkhub/bulkhub/queue"
)

// IDsFrom derives the ids from that of a stored request, so that its events have the same ones at each replay.
func IDsFrom(id queue.ID) IDs {
	sum := sha256.Sum256(id.Append(make([]byte, 0, 32)))
	return IDs{true, queue.DerivedID(sum[:])}
}

// IsForm reports whether a body is a URL-encoded form. It does not take the
// label's word for it: curl -d labels JSON as a form too.
func IsForm(header http.Header, body []byte) bool {
	const formType = "application/x-www-form-urlencoded"
	label := header.Get("Content-Type")
	if len(label) < len(formType) || !strings.EqualFold(label[:len(formType)], formType) {
		return false
	}
	body = bytes.TrimLeft(body, "\ufeff \t\r\n")
	return len(body) == 0 || body[0] != '{' && body[0] != '['
}
