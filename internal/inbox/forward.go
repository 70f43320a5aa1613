package inbox

import (
	"context"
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

// queryHeader carries a request's query among a queued item's headers. No real header has a colon.
const queryHeader = ":query"

func (in *inbox) addForward(write *ingest.Write, s *schema.Sender, r record) error {
	if s.Forward == nil {
		return nil
	}
	route, err := write.Queue(s.Forward.ID)
	if err != nil {
		return err
	}
	header := relayed(r.header())
	if query := r.tag(tagQuery); query != "" {
		header[queryHeader] = []string{query}
	}
	return write.Add(route, []queue.Item{{ID: r.ID, Time: time.Now().UnixNano(), Data: r.Data, Meta: &queue.Meta{Method: r.Meta.Method, Header: header}}})
}

// relayed leaves out what concerns the way here, or the reply, which the sender
// never sees. httpsink.Sender drops the standard hop-by-hop headers.
func relayed(header http.Header) http.Header {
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
	spec := topology.QueueSpec{Settings: *s.Forward, NewSender: func(string) (batcher.Sender, error) {
		destination, err := httpsink.New(*s.Forward)
		return relay{destination, s.verifier}, err
	}}
	if s.Verify != nil {
		spec.DependsOn = s.Verify.Scheme + " " + s.Verify.Secrets.First()
	}
	return spec
}

// relay sends each item as the request that it arrived in.
type relay struct {
	*httpsink.Sender
	verifier *signature.Verifier
}

// Send implements batcher.Sender.
func (f relay) Send(ctx context.Context, items []queue.Item) batcher.Result {
	it := &items[0]
	r := httpsink.Request{Body: it.Data, ID: it.ID.String()}
	if it.Meta != nil {
		r.Method, r.Header = it.Meta.Method, it.Meta.Header
	}
	if query, ok := r.Header[queryHeader]; ok {
		r.Query, r.Header = query[0], maps.Clone(r.Header)
		delete(r.Header, queryHeader)
	}
	if f.verifier != nil {
		r.Header = f.verifier.Renew(r.Header, r.Body, time.Now())
	}
	result := f.Do(ctx, r)
	if hopeless(r, result.Status) {
		result.Verdict = batcher.Rejected
	}
	return result
}

// hopeless reports whether a status is about what the sender chose, and not about
// the receiver. Retrying would let a crawler's GET hold up every webhook behind it.
func hopeless(r httpsink.Request, status int) bool {
	stray := r.Method != "" && r.Method != http.MethodPost
	switch status {
	case http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge:
		return true
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return stray
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	}
	return stray && len(r.Body) == 0 && 300 <= status && status < 500
}
