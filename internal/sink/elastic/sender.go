// Package elasticsink delivers batches to the _bulk API of Elasticsearch and OpenSearch. It writes the body and says
// what the reply means for each item. Package httpsink makes the request.
package elasticsink

import (
	"encoding/json"
	"net/url"
	"strings"

	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/schema"
)

// replyFilter trims a _bulk reply. Without the statuses, the items that
// succeeded would drop out and the others would lose their positions.
const replyFilter = "filter_path=errors,items.*.error,items.*.status"

// Sender sends to a bulk queue's destination. It is safe for concurrent use.
type Sender struct {
	*httpsink.Sender
}

// New returns the sender for a bulk queue, whose defaults must be filled in. It does not use the network.
func New(q schema.Queue) (*Sender, error) {
	sender, err := httpsink.NewWithProtocol(q, newProtocol(&q))
	if err != nil {
		return nil, err
	}
	return &Sender{sender}, nil
}

// protocol is the _bulk API, as an httpsink.Protocol.
type protocol struct {
	head, tail string
	documents  bool   // The queue takes documents as well as actions.
	index      string // the template, escaped for a JSON string
	autoID     bool
}

func newProtocol(q *schema.Queue) *protocol {
	p := &protocol{head: q.Preamble, tail: q.Postamble}
	if q.Format == schema.Elasticsearch {
		quoted, _ := json.Marshal(q.Index) // A string always encodes.
		p.documents, p.index, p.autoID = true, string(quoted[1:len(quoted)-1]), q.DocumentID == schema.AutoID
	}
	return p
}

// ContentType implements httpsink.Format.
func (*protocol) ContentType() string { return "application/x-ndjson" }

// SetPath implements httpsink.Protocol.
func (*protocol) SetPath(u *url.URL) {
	u.RawPath = strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/_bulk") + "/_bulk"
	u.Path, _ = url.PathUnescape(u.RawPath) // EscapedPath is always valid.
	if !u.Query().Has("filter_path") {
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+replyFilter, "&")
	}
}
