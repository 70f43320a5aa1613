// Package httpsink delivers batches over HTTP: it writes the body, adds the
// credentials, makes one request and says what the reply means.
package httpsink

import (
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // Content-MD5 is a checksum.
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/base/redact"
	"github.com/bulkhub/bulkhub/queue"
	"github.com/bulkhub/bulkhub/schema"
)

// Sender sends to a queue's destination: one attempt a call, which it judges.
// It is safe for concurrent use, and holds no buffer between calls.
type Sender struct {
	url        *url.URL // nil if every Request brings its own
	format     Format
	protocol   Protocol    // nil if a reply's status says it all
	bodyHeader http.Header // the format's Content-Type
	maxBytes   int
	header     http.Header // the configured ones
	gzip       bool
	timeout    time.Duration
	auth       authorizer
	webhook    *webhooks.Webhook
	secrets    []string
	pool       *connPool
	ceiling    bodyCeiling
	released   sync.Once
}

// Request is a request that its caller has laid out.
type Request struct {
	// Method is POST if empty.
	Method string
	// URL replaces the queue's, if set. The queue's credentials go there too.
	URL string
	// Query, already escaped, follows the URL's own query.
	Query string
	// Header may be that of a relayed request: Host and whatever concerns one
	// connection are dropped. The queue's headers replace those of the same name.
	Header http.Header
	Body   []byte
	// Frozen promises that Body never changes, even after Do returns, so it is sent without a copy.
	Frozen bool
	// ID is sent as webhook-id, and must be the same for each retry. A webhook-id
	// in Header is kept, unless the queue has a sign_secret.
	ID string
}

// New returns the sender for q, whose defaults must be filled in. It reads
// the TLS files but does not use the network. Senders to one host share connections.
func New(q schema.Queue) (*Sender, error) { return newSender(q, nil, nil) }

// NewWithProtocol is New for a destination that speaks the given protocol, whatever q.Format says.
func NewWithProtocol(q schema.Queue, protocol Protocol) (*Sender, error) {
	return newSender(q, protocol, nil)
}

// NewDialing is New with connections that all come from dial and pass
// through no proxy. q.URL may be empty if every Request has a URL.
func NewDialing(q schema.Queue, dial DialFunc) (*Sender, error) { return newSender(q, nil, dial) }

func newSender(q schema.Queue, protocol Protocol, dial DialFunc) (*Sender, error) {
	h := &Sender{
		protocol: protocol, format: protocol, maxBytes: cmp.Or(int(q.MaxBytes), math.MaxInt),
		header: http.Header{}, gzip: q.Compression == schema.Gzip,
		timeout: q.Timeout, secrets: q.Secrets(),
	}
	if err := h.configure(&q, dial); err != nil {
		return nil, fault.New(fault.Invalid, "%s", redact.New(h.secrets...).Text(err.Error()))
	}
	return h, nil
}

func (h *Sender) configure(q *schema.Queue, dial DialFunc) (err error) {
	for name, values := range q.Headers {
		for _, value := range values {
			h.header.Add(name, value)
		}
	}
	h.secrets = append(h.secrets, tokensIn(h.header)...)
	if h.protocol == nil {
		h.format = newLayout(q, h.header.Get("Content-Type"))
	}
	h.bodyHeader = http.Header{"Content-Type": {h.format.ContentType()}}
	host := ""
	if q.URLs.First() != "" {
		if h.url, err = parseDestination(q.URLs.First()); err != nil {
			return err
		}
		host = h.url.Host
		if h.protocol != nil {
			h.protocol.SetPath(h.url)
		}
	}
	if q.SignSecrets != nil {
		if h.webhook, err = webhooks.NewWebhook(q.SignSecrets.First()); err != nil {
			return errors.New("sign_secret: write whsec_ and then the key in base64")
		}
	}
	if h.pool, err = acquirePool(connSettingsOf(q, host), dial); err != nil {
		return err
	}
	if h.auth, err = newAuthorizer(q, h.header, h.pool); err != nil {
		h.pool.release()
	}
	return err
}

func parseDestination(raw string) (*url.URL, error) {
	u, err := url.Parse(raw) // Its error may quote a password.
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("url: %s is not an http or https URL", redact.URL(raw))
	}
	u.RawQuery = joinQuery("", u.RawQuery)
	return u, nil
}

// joinQuery appends b to a. A space, as in ClickHouse's ?query=INSERT INTO t, would end the request line.
func joinQuery(a, b string) string {
	if a != "" && b != "" {
		a += "&"
	}
	return a + strings.ReplaceAll(b, " ", "%20")
}

// Close gives up the idle connections. Calls in progress run to their end.
func (h *Sender) Close() error {
	h.released.Do(h.pool.release)
	return nil
}

// Transport returns the sender's connections, for requests whose replies the
// caller reads itself. It adds no header, credentials or overall timeout.
func (h *Sender) Transport() http.RoundTripper { return h.pool }

// Send delivers as many of the first items as fit in one body. If the first
// ones cannot be put in the queue's format, it rejects them and sends nothing.
func (h *Sender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	body := newPayload()
	defer body.release()
	var taken int
	var misfit string
	body.data, taken, misfit = h.format.AppendBody(body.data, items, h.ceiling.limit(h.maxBytes))
	if misfit != "" {
		return batcher.Result{Outcome: batcher.Outcome{Verdict: batcher.Rejected, Reason: misfit}, Taken: taken}
	}
	r := Request{Header: h.bodyHeader}
	if h.webhook != nil {
		r.ID = batchID(items[:taken])
	}
	result := h.attempt(ctx, &r, body, items[:taken])
	result.Taken = taken
	return result
}

// batchID is the same for the same items, and differs for any others.
func batchID(items []queue.Item) string {
	if len(items) == 1 {
		return items[0].ID.String()
	}
	sum, text := sha256.New(), make([]byte, 0, 32)
	for i := range items {
		sum.Write(items[i].ID.Append(text))
	}
	return "batch_" + hex.EncodeToString(sum.Sum(nil)[:20])
}

// Do sends r with the queue's headers, credentials, compression and timeouts,
// and judges the reply by its status. The result has Taken 1. Nothing of r is
// kept or changed.
func (h *Sender) Do(ctx context.Context, r Request) batcher.Result {
	body := payloadOf(&r)
	defer body.release()
	result := h.attempt(ctx, &r, body, nil)
	result.Taken = 1
	return result
}

// attempt makes one request. sent has the items in the body, or is nil if the caller laid it out.
func (h *Sender) attempt(ctx context.Context, r *Request, body *payload, sent []queue.Item) batcher.Result {
	outer, size := ctx, len(body.data)
	if h.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, h.timeout)
		defer cancel()
	}
	req, err := h.newRequest(ctx, r)
	j := judge{secrets: h.secrets, req: req}
	if err != nil {
		return batcher.Result{Outcome: j.outcome(batcher.Retry, 0, err.Error())}
	}
	if h.gzip && len(body.data) > 0 && r.Header.Get("Content-Encoding") == "" {
		body = body.gzipped()
		defer body.release()
		markGzipped(req.Header, body.data)
	}
	body.attach(req)

	var result batcher.Result
	if resp, err := h.signAndSend(req, r.ID, body.data); err == nil {
		h.ceiling.answered()
		result = j.reply(resp, h.protocol, sent)
	} else {
		h.ceiling.failed(err, size)
		if ctx.Err() != nil && outer.Err() == nil {
			err = fmt.Errorf("no answer within the timeout of %v: %w", h.timeout, err)
		}
		result.Outcome = j.outcome(batcher.Retry, 0, err.Error())
	}
	if h.auth != nil && (result.Status == http.StatusUnauthorized || result.Status == http.StatusForbidden) {
		h.auth.refused(req, result.Status)
	}
	// The host may have moved, leaving dead connections or a wrong server behind.
	// One that is merely busy is spared the handshakes.
	if result.Verdict == batcher.Retry && result.Each == nil && result.Status != http.StatusTooManyRequests &&
		req.URL.Host == h.pool.host && outer.Err() == nil {
		h.pool.closeIdle()
	}
	return result
}

func markGzipped(header http.Header, body []byte) {
	header.Set("Content-Encoding", "gzip")
	if header.Get("Content-Md5") != "" { // It covers the body as encoded.
		sum := md5.Sum(body) //nolint:gosec // A checksum.
		header.Set("Content-Md5", base64.StdEncoding.EncodeToString(sum[:]))
	}
}

var (
	defaultUserAgent  = []string{"bulkhub"}
	connectionHeaders = []string{
		"Host", "Content-Length", "Connection", "Keep-Alive", "Transfer-Encoding", "Te", "Trailer",
		"Upgrade", "Expect", "Proxy-Authorization", "Proxy-Connection",
	}
)

func (h *Sender) newRequest(ctx context.Context, r *Request) (*http.Request, error) {
	base := h.url
	if r.URL != "" || base == nil {
		var err error
		if base, err = parseDestination(r.URL); err != nil {
			return nil, err
		}
	}
	u := *base // The AWS signer rewrites the query.
	u.RawQuery = joinQuery(u.RawQuery, r.Query)

	header := http.Header{"User-Agent": defaultUserAgent}
	for name, values := range r.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	for _, name := range connectionHeaders {
		delete(header, name)
	}
	req := &http.Request{Method: cmp.Or(r.Method, http.MethodPost), URL: &u, Header: header, Host: h.header.Get("Host")}
	if u.User != nil {
		password, _ := u.User.Password()
		req.SetBasicAuth(u.User.Username(), password)
	}
	maps.Copy(header, h.header)
	// net/http writes these itself, and they must not be signed twice.
	delete(header, "Host")
	delete(header, "Content-Length")
	return req.WithContext(ctx), nil
}

// signAndSend signs body, the very bytes that leave, and sends req.
func (h *Sender) signAndSend(req *http.Request, id string, body []byte) (*http.Response, error) {
	if id != "" && (h.webhook != nil || req.Header.Get(webhooks.HeaderWebhookID) == "") {
		req.Header.Set(webhooks.HeaderWebhookID, id)
	}
	if h.webhook != nil {
		now := time.Now()
		signature, err := h.webhook.Sign(req.Header.Get(webhooks.HeaderWebhookID), now, body)
		if err != nil {
			return nil, err
		}
		req.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
		req.Header.Set(webhooks.HeaderWebhookSignature, signature)
	}
	if h.auth != nil {
		if err := h.auth.authorize(req, body); err != nil {
			return nil, err
		}
	}
	return h.pool.RoundTrip(req)
}
