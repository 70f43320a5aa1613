// Package elasticsink delivers batches to the _bulk API of Elasticsearch and OpenSearch. It writes the body and says
// what the reply means for each item. Package httpsink makes the request.
package elasticsink

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/sink/elastic/indexing"
	httpsink "github.com/bulkhub/bulkhub/internal/sink/http"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// replyFilter trims a _bulk reply. Without the statuses, the items that succeeded would drop out and the others
// would lose their positions. For the _id see putInPlace, and for the _index and the result see settleRepeats.
const replyFilter = "filter_path=errors,items.*.error,items.*.status,items.*._id,items.*._index,items.*.result," +
	"items.*.failure_store"

// Sender sends to a bulk queue's destination. It is safe for concurrent use.
type Sender struct {
	*httpsink.Sender
	protocol    *protocol
	logDiverted rate.Sometimes
}

// New returns the sender for a bulk queue, whose defaults must be filled in. It does not use the network.
func New(q schema.Queue) (*Sender, error) {
	p, err := newProtocol(&q)
	if err != nil {
		return nil, err
	}
	sender, err := httpsink.NewWithProtocol(q, p)
	if err != nil {
		return nil, err
	}
	return &Sender{Sender: sender, protocol: p, logDiverted: rate.Sometimes{Interval: time.Minute}}, nil
}

// Send implements batcher.Sender.
func (s *Sender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	result := s.send(ctx, items)
	if result.Each != nil {
		summarize(&result)
	}
	result.Notice = s.protocol.quirks.takeNotice()
	if result.Diverted > 0 && result.Notice == "" {
		s.logDiverted.Do(func() {
			result.Notice = fmt.Sprintf("%d documents went to a data stream's failure store, not to its indices; "+
				"search NAME::failures for the reasons", result.Diverted)
		})
	}
	return result
}

// send makes a request, and more of them for the items whose outcome the reply leaves open.
func (s *Sender) send(ctx context.Context, items []queue.Item) batcher.Result {
	omitted := s.protocol.quirks.load()
	result := s.Sender.Send(ctx, items)
	if result.Each == nil {
		if result.Status == http.StatusBadRequest && s.protocol.quirks.refusesKey(result.Reason, omitted) {
			result.Verdict = batcher.NotTried
		}
		return result
	}
	var unknown []int
	for place, outcome := range result.Each {
		if outcome == unknownOutcome {
			unknown = append(unknown, place)
		}
		// The index refused an _id although none was sent. A pipeline must have set one.
		if outcome.Verdict == batcher.NotTried && omitted.idsByIndex[outcome.Group] {
			result.Each[place].Verdict = batcher.Rejected
		}
	}
	half := len(unknown) / 2
	s.sendAgain(ctx, items, unknown[:half], &result)
	s.sendAgain(ctx, items, unknown[half:], &result)
	return result
}

// sendAgain sends the items at some places, none of which was written, and adds what came of it to first.
func (s *Sender) sendAgain(ctx context.Context, items []queue.Item, places []int, first *batcher.Result) {
	if len(places) == 0 {
		return
	}
	again := make([]queue.Item, len(places))
	for i, place := range places {
		again[i] = items[place]
	}
	result := s.send(ctx, again)
	first.Requests = append(first.Requests, result.Requests...)
	if result.Verdict != batcher.Delivered && result.Each == nil {
		result.Verdict = batcher.Retry // A whole request's failure says nothing of any one item.
	}
	for i, place := range places {
		switch {
		case i >= result.Taken:
			first.Each[place] = batcher.Outcome{Verdict: batcher.NotTried}
		case result.Each != nil:
			first.Each[place] = result.Each[i]
		default:
			first.Each[place] = result.Outcome
		}
	}
}

// summarize sets the parts of a result that follow from its Each.
func summarize(result *batcher.Result) {
	for place, outcome := range result.Each {
		if outcome == divertedOutcome {
			result.Each[place] = deliveredOutcome
			result.Diverted++
		}
	}
	first := slices.IndexFunc(result.Each, func(o batcher.Outcome) bool { return o.Verdict != batcher.Delivered })
	if first < 0 {
		result.Outcome, result.Each = deliveredOutcome, nil
		return
	}
	result.Outcome = result.Each[first]
}

// protocol is the _bulk API, as an httpsink.Protocol.
type protocol struct {
	head, tail string
	rules      *indexing.Rules
	quirks     quirks
	// urlPipeline says that the queue's url names a pipeline for all actions.
	urlPipeline bool
	// hasRepeatedID is set once any body has held two actions on one _id. Until then, no reply needs a search for them.
	hasRepeatedID atomic.Bool
}

func newProtocol(q *schema.Queue) (*protocol, error) {
	rules, err := indexing.Compile(q)
	urlPipeline := slices.ContainsFunc(q.URLs, namesPipeline)
	return &protocol{head: q.Preamble, tail: q.Postamble, rules: rules, urlPipeline: urlPipeline}, err
}

func namesPipeline(node string) bool {
	u, err := url.Parse(node)
	return err == nil && u.Query().Has("pipeline")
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
