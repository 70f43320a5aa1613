// Package httpsink delivers batches over HTTP: it writes the body, chooses a node,
// adds the credentials, makes the request and says what the reply means.
package httpsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// protocolFraming is about the size of a _bulk action line.
const protocolFraming = 96

// Sender sends to a queue's destination. Each call tries each node at most once.
// It is safe for concurrent use, and holds no buffer between calls.
type Sender struct {
	nodes      *nodeList
	format     Format
	protocol   Protocol    // nil if a reply's status says it all
	bodyHeader http.Header // the format's Content-Type
	maxBytes   int
	framing    int // about what the format adds to each item
	ceiling    bodyCeiling
	header     http.Header // the configured ones
	gzip       bool
	timeout    time.Duration
	auth       authorizer // nil if there are no credentials to add
	signer     signer
	secrets    []string

	pools    []*connPool // those to release
	released sync.Once
}

// New returns the sender for q, whose defaults must be filled in. It reads
// the TLS files but does not use the network. Senders to one host share connections.
// It masks the queue's secrets in all that it reports, and otherSecrets too.
func New(q schema.Queue, otherSecrets ...string) (*Sender, error) {
	return newSender(q, nil, nil, otherSecrets...)
}

// NewWithProtocol is New for a destination that speaks the given protocol, whatever q.Format says.
func NewWithProtocol(q schema.Queue, protocol Protocol) (*Sender, error) {
	return newSender(q, protocol, nil)
}

// NewDialing is New with connections that all come from dial and pass
// through no proxy. q may have no URL if every Request has one.
func NewDialing(q schema.Queue, dial DialFunc) (*Sender, error) { return newSender(q, nil, dial) }

func newSender(q schema.Queue, protocol Protocol, dial DialFunc, otherSecrets ...string) (*Sender, error) {
	s := &Sender{
		protocol: protocol, format: protocol, maxBytes: cmp.Or(int(q.MaxBytes), math.MaxInt),
		header: http.Header{}, gzip: q.Compression == schema.Gzip,
		timeout: q.Timeout, secrets: append(q.Secrets(), otherSecrets...),
	}
	if err := s.configure(&q, dial); err != nil {
		_ = s.Close() // It cannot fail.
		return nil, fault.New(fault.Invalid, "%s", redact.New(s.secrets...).Text(err.Error()))
	}
	return s, nil
}

func (s *Sender) configure(q *schema.Queue, dial DialFunc) (err error) {
	for name, values := range q.Headers {
		for _, value := range values {
			s.header.Add(name, value)
		}
	}
	s.secrets = append(s.secrets, tokensIn(s.header)...)
	s.framing = protocolFraming
	if s.protocol == nil {
		s.format, s.framing = newLayout(q, s.header.Get("Content-Type")), len(q.Separator)+1
	}
	s.bodyHeader = http.Header{"Content-Type": {s.format.ContentType()}}

	connect := func(settings connSettings) (*connPool, error) {
		pool, err := acquirePool(settings, dial)
		if err == nil {
			s.pools = append(s.pools, pool)
		}
		return pool, err
	}
	s.nodes, err = newNodeList(q, s.protocol, connect)
	if err != nil {
		return err
	}
	s.signer, err = newSigner(q.SignSecrets)
	if err != nil {
		return err
	}
	s.auth, err = newAuthorizer(q, s.header, connect)
	return err
}

// Close gives up the idle connections. Calls in progress run to their end.
func (s *Sender) Close() error {
	s.released.Do(func() {
		for _, pool := range s.pools {
			pool.release()
		}
	})
	return nil
}

// Transport returns the connections of the first node, for requests whose replies
// the caller reads itself. It adds no header, credentials or overall timeout.
func (s *Sender) Transport() http.RoundTripper { return s.nodes.all[0].pool }

// Nodes implements batcher.NodeLister.
func (s *Sender) Nodes() []batcher.Node { return s.nodes.describe() }

// Send delivers as many of the first items as fit in one body. If the first
// ones cannot be put in the queue's format, it rejects them and sends nothing.
func (s *Sender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	leave, err := newRequests.enter(ctx)
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Reason: err.Error()}}
	}
	defer leave()

	body := newBody()
	defer body.release()
	maxBytes := s.ceiling.limit(s.maxBytes)
	body.reserve(items, s.framing, maxBytes)
	taken, misfit := s.format.WriteBody(body, items, maxBytes)
	if misfit != "" {
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Rejected, Reason: misfit}, Taken: taken}
	}
	r := Request{Header: s.bodyHeader}
	if s.signer != nil {
		r.ID = batchID(items[:taken])
	}
	result := s.deliver(ctx, &r, body, items[:taken])
	result.Taken = taken
	return result
}

// Do sends r with the queue's headers, credentials, compression and timeouts,
// and judges the reply by its status. The result has Taken 1.
func (s *Sender) Do(ctx context.Context, r Request) batcher.Result {
	leave, err := newRequests.enter(ctx)
	if err != nil {
		return batcher.Result{Outcome: batcher.Outcome{Reason: err.Error()}, Taken: 1}
	}
	defer leave()

	body := newBody()
	defer body.release()
	body.Add(r.Body)
	result := s.deliver(ctx, &r, body, nil)
	result.Taken = 1
	return result
}

// message is what is sent to one node after another.
type message struct {
	*Request
	// payload is the body before compression, and encoded the bytes that leave.
	payload, encoded *Body
	// items are those in the body, or nil if the caller laid it out.
	items []queue.Item
}

// deliver encodes a body, and sends it to the nodes.
func (s *Sender) deliver(ctx context.Context, r *Request, body *Body, items []queue.Item) batcher.Result {
	m := message{Request: r, payload: body, encoded: body, items: items}
	if s.gzip && body.Len() > 0 && r.Header.Get("Content-Encoding") == "" {
		m.encoded = body.gzipped()
		defer m.encoded.release()
	}
	nodes := s.nodes.inOrder()
	if r.URL != "" {
		n, err := s.nodes.at(r.URL)
		if err != nil {
			return batcher.Result{Outcome: (&judge{secrets: s.secrets}).outcome(batcher.Retry, 0, err.Error())}
		}
		nodes = []*node{n}
	}
	return s.tryNodes(ctx, nodes, &m)
}

// exchange makes one request to one node. nodeFailed says that the node itself is at fault.
func (s *Sender) exchange(outer context.Context, n *node, m *message) (result batcher.Result, nodeFailed bool) {
	ctx := outer
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.timeout, errTimeout)
		defer cancel()
	}
	req, err := s.newRequest(ctx, n, m)
	j := judge{secrets: s.secrets, req: req}
	if err != nil {
		return batcher.Result{Outcome: j.outcome(batcher.Retry, 0, s.explain(ctx, err))}, false
	}

	resp, err := n.pool.RoundTrip(req)
	if err == nil {
		s.ceiling.answered()
		result, nodeFailed = j.reply(resp, s.protocol, m.items)
		_ = resp.Body.Close() // The verdict stands whatever it says.
	} else {
		s.ceiling.failed(err, m.payload.Len())
		result.Outcome, nodeFailed = j.outcome(batcher.Retry, 0, s.explain(ctx, err)), true
	}
	if result.Each != nil || outer.Err() != nil {
		return result, nodeFailed
	}

	if s.auth != nil && (result.Status == http.StatusUnauthorized || result.Status == http.StatusForbidden) {
		s.auth.refused(req, result.Status)
	}
	if result.Verdict == batcher.Delivered {
		n.pool.worked(s)
	} else if suspectsConnection(result.Outcome) && req.URL.Host == n.pool.host {
		n.pool.reconnect(s)
	}
	return result, nodeFailed
}

var errTimeout = errors.New("the timeout has passed")

func timedOut(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errTimeout) }

// explain words the error of a request that got no answer.
func (s *Sender) explain(ctx context.Context, err error) string {
	if !timedOut(ctx) {
		return err.Error()
	}
	reason := fmt.Sprintf("no answer within the timeout of %v: %v", s.timeout, err)
	return strings.TrimSuffix(reason, ": "+errTimeout.Error())
}

// suspectsConnection reports whether the host may have moved, leaving dead connections
// or a wrong server behind. One that is merely busy is spared the handshakes, and
// so is one whose 500 may be an item's fault, since it may be asked again at once.
func suspectsConnection(o batcher.Outcome) bool {
	return o.Verdict == batcher.Retry && o.Status != http.StatusTooManyRequests
}
