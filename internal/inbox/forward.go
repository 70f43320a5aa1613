package inbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/signature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// addForward gives a request to its sender's forward queue, if it has one.
func addForward(write *ingest.Write, s *schema.Sender, request *queue.Item) error {
	if s.Forward == nil {
		return nil
	}
	route, err := write.Queue(s.Forward.ID)
	if err != nil {
		return err
	}
	m := request.Meta
	meta := &queue.Meta{
		Method: m.Method, Path: m.Path, Query: m.Query, Header: relayedHeader(m.Header), Verified: m.Verified,
	}
	return write.Add(route, []queue.Item{{ID: request.ID, Time: time.Now().UnixNano(), Data: request.Data, Meta: meta}})
}

// relayedHeader leaves out what concerns the way here, or the reply, which the sender
// never sees. httpsink.Sender drops the standard hop-by-hop headers.
func relayedHeader(header http.Header) http.Header {
	out := maps.Clone(header)
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			out.Del(strings.TrimSpace(name))
		}
	}
	maps.DeleteFunc(out, func(name string, _ []string) bool {
		switch name {
		case "Forwarded", "Via", "X-Real-Ip", "Accept-Encoding":
			return true
		}
		return strings.HasPrefix(name, "X-Forwarded-")
	})
	return out
}

func (s *sender) forwardSpec() topology.QueueSpec {
	spec := topology.QueueSpec{Settings: *s.Forward}
	var secrets []string
	if s.Verify != nil {
		secrets = s.Verify.Secrets
		spec.DependsOn = fmt.Sprintf("%q", *s.Verify)
	}
	spec.NewSender = func(string) (batcher.Sender, error) {
		// The receiver's answer may quote a header that holds a secret.
		destination, err := httpsink.New(*s.Forward, secrets...)
		return relay{destination, s.verifier}, err
	}
	return spec
}

// relay sends each item as the request that it arrived in.
type relay struct {
	*httpsink.Sender
	verifier *signature.Verifier // nil if the sender has no verify
}

// Send implements batcher.Sender.
func (f relay) Send(ctx context.Context, items []queue.Item) batcher.Result {
	it := &items[0]
	m := forwardMeta(it.Meta)
	r := httpsink.Request{Method: m.Method, Query: m.Query, Header: m.Header, Body: it.Data, ID: it.ID.String()}
	parts := signedParts(m, it.Data)
	// Signing a request that was never verified would let a forgery pass at the receiver.
	genuine := f.verifier != nil && (m.Verified || f.verifier.Genuine(parts))
	if genuine {
		parts.ID = r.ID
		r.Header = f.verifier.Sign(parts, time.Now())
	}
	result := f.Do(ctx, r)
	denied := result.Status == http.StatusUnauthorized || result.Status == http.StatusForbidden
	switch {
	case result.RetryAfter > 0: // The receiver says that the failure will pass.
	case isStrayRequest(r, result.Status):
		result.Verdict = batcher.Rejected
	case denied && f.verifier != nil && !genuine:
		result.Verdict = batcher.Rejected
		result.Reason = "hubd did not sign this webhook afresh, as no secret in verify.secret signed it; " +
			"if an earlier one did, list that after the present one and replay. The receiver said: " +
			cmp.Or(result.Reason, http.StatusText(result.Status))
	}
	return result
}

// forwardMeta returns a forward's Meta, never nil. Disk format 1 had the query among the headers, as ":query".
func forwardMeta(m *queue.Meta) *queue.Meta {
	const queryHeader = ":query"
	m = m.Clone()
	if query := m.Header[queryHeader]; len(query) > 0 {
		m.Query = query[0]
		m.Header = maps.Clone(m.Header)
		delete(m.Header, queryHeader)
	}
	return m
}

// isStrayRequest reports whether a status is about what the sender chose, and not about
// the receiver. Retrying would let a crawler's GET hold up every webhook behind it.
func isStrayRequest(r httpsink.Request, status int) bool {
	unusual := r.Method != "" && r.Method != http.MethodPost
	switch status {
	case http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge:
		return true
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return unusual
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	}
	return unusual && len(r.Body) == 0 && 300 <= status && status < 500
}
