package httpsink

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"strings"
)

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
	// Body is sent without a copy, so it must never change, even after Do returns.
	Body []byte
	// ID is sent as webhook-id, and must be the same for each retry. A webhook-id
	// in Header is kept, unless the queue has a sign_secret.
	ID string
}

var (
	defaultUserAgent  = []string{"bulkhub"}
	connectionHeaders = []string{
		"Host", "Content-Length", "Connection", "Keep-Alive", "Transfer-Encoding", "Te", "Trailer",
		"Upgrade", "Expect", "Proxy-Authorization", "Proxy-Connection",
	}
)

// newRequest returns the request for one node, complete with its body and
// credentials. After an error it returns as much of one as it had made, or nil.
func (s *Sender) newRequest(ctx context.Context, n *node, m *message) (*http.Request, error) {
	if n.url == nil {
		return nil, errors.New("url: an empty text is not an http or https URL")
	}
	u := *n.url // The AWS signer rewrites the query.
	u.RawQuery = joinQuery(u.RawQuery, m.Query)

	header := make(http.Header, len(m.Header)+len(s.header)+2)
	header["User-Agent"] = defaultUserAgent
	for name, values := range m.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	for _, name := range connectionHeaders {
		delete(header, name)
	}
	req := (&http.Request{
		Method: cmp.Or(m.Method, http.MethodPost), URL: &u, Header: header, Host: s.header.Get("Host"),
		Close: tooManyConnections(),
	}).WithContext(ctx)
	if u.User != nil {
		password, _ := u.User.Password()
		req.SetBasicAuth(u.User.Username(), password)
	}
	maps.Copy(header, s.header)
	// net/http writes these itself, and they must not be signed twice.
	delete(header, "Host")
	delete(header, "Content-Length")

	if m.encoded != m.payload {
		markGzipped(header, m.encoded)
	}
	s.signer.sign(header, m.ID, m.payload)
	if s.auth != nil {
		if err := s.auth.authorize(req, m.encoded); err != nil {
			return req, err
		}
	}
	m.encoded.attach(req)
	return req, nil
}

// joinQuery appends b to a. A space, as in ClickHouse's ?query=INSERT INTO t, would end the request line.
func joinQuery(a, b string) string {
	if a != "" && b != "" {
		a += "&"
	}
	return a + strings.ReplaceAll(b, " ", "%20")
}

func markGzipped(header http.Header, encoded *Body) {
	header.Set("Content-Encoding", "gzip")
	if header.Get("Content-Md5") != "" { // It covers the body as encoded.
		header.Set("Content-Md5", base64.StdEncoding.EncodeToString(encoded.sum(md5.New())))
	}
}
