package signature

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"strconv"
	"strings"
	"time"
)

func mac(newHash func() hash.Hash, key []byte, prefix string, body []byte) []byte {
	sum := hmac.New(newHash, key)
	sum.Write([]byte(prefix))
	sum.Write(body)
	return sum.Sum(nil)
}

// token is a header that holds the secret itself.
type token struct{ header, prefix string }

func (t token) proof(key []byte) string { return t.prefix + string(key) }

func (t token) check(r Request, keys [][]byte) (time.Time, error) {
	presented := r.Header.Get(t.header)
	if presented == "" {
		return time.Time{}, errMissing(t.header)
	}
	if !matchesAny([]string{presented}, keys, t.proof) {
		return time.Time{}, unauthorized("%s does not hold the secret; check that both ends have the same one", t.header)
	}
	return time.Time{}, nil
}

func (t token) sign(r Request, key []byte, _ time.Time) { r.Header.Set(t.header, t.proof(key)) }

// bodyMAC is a header that holds an HMAC of the body alone, in hex or in base64.
type bodyMAC struct {
	header, prefix string
	hash           func() hash.Hash
	base64         bool
}

func (m bodyMAC) digest(key, body []byte) string {
	sum := mac(m.hash, key, "", body)
	if m.base64 {
		return base64.StdEncoding.EncodeToString(sum)
	}
	return hex.EncodeToString(sum)
}

func (m bodyMAC) check(r Request, keys [][]byte) (time.Time, error) {
	value := r.Header.Get(m.header)
	if value == "" {
		return time.Time{}, errMissing(m.header)
	}
	presented, hasPrefix := strings.CutPrefix(value, m.prefix)
	if !hasPrefix {
		return time.Time{}, unauthorized("%s does not match: it must start with %q", m.header, m.prefix)
	}
	if !m.base64 {
		presented = strings.ToLower(presented)
	}
	if !matchesAny([]string{presented}, keys, func(key []byte) string { return m.digest(key, r.Body) }) {
		return time.Time{}, errMismatch(m.header)
	}
	return time.Time{}, nil
}

func (m bodyMAC) sign(r Request, key []byte, _ time.Time) {
	r.Header.Set(m.header, m.prefix+m.digest(key, r.Body))
}

// github sends two signatures. Only the SHA-256 one is checked, but some receivers still read the other.
type github struct{}

var (
	githubSHA256 = bodyMAC{header: "X-Hub-Signature-256", prefix: "sha256=", hash: sha256.New}
	githubSHA1   = bodyMAC{header: "X-Hub-Signature", prefix: "sha1=", hash: sha1.New}
)

func (github) check(r Request, keys [][]byte) (time.Time, error) { return githubSHA256.check(r, keys) }

func (github) sign(r Request, key []byte, now time.Time) {
	githubSHA256.sign(r, key, now)
	if r.Header.Get(githubSHA1.header) != "" {
		githubSHA1.sign(r, key, now)
	}
}

// timedProof is what a request presents in a scheme that signs the time too.
type timedProof struct {
	header     string
	signatures []string
	// timestamp is in Unix seconds.
	timestamp string
}

func (p timedProof) check(r Request, keys [][]byte, proof func(key []byte) string) (time.Time, error) {
	if r.Header.Get(p.header) == "" {
		return time.Time{}, errMissing(p.header)
	}
	seconds, err := strconv.ParseUint(p.timestamp, 10, 63)
	if err != nil {
		return time.Time{}, unauthorized("the request has no timestamp, in Unix seconds, for its %s", p.header)
	}
	if !matchesAny(p.signatures, keys, proof) {
		return time.Time{}, errMismatch(p.header)
	}
	return time.Unix(int64(seconds), 0), nil
}

func timestampOf(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }

// stripe has the timestamp and the signatures in one header, as "t=…,v1=…,v1=…".
type stripe struct{}

const stripeHeader = "Stripe-Signature"

func (stripe) proof(key []byte, timestamp string, body []byte) string {
	return "v1=" + hex.EncodeToString(mac(sha256.New, key, timestamp+".", body))
}

func (s stripe) check(r Request, keys [][]byte) (time.Time, error) {
	p := timedProof{header: stripeHeader, signatures: strings.Split(r.Header.Get(stripeHeader), ",")}
	for _, field := range p.signatures {
		if timestamp, ok := strings.CutPrefix(strings.TrimSpace(field), "t="); ok {
			p.timestamp = timestamp
			break
		}
	}
	return p.check(r, keys, func(key []byte) string { return s.proof(key, p.timestamp, r.Body) })
}

func (s stripe) sign(r Request, key []byte, now time.Time) {
	timestamp := timestampOf(now)
	r.Header.Set(stripeHeader, "t="+timestamp+","+s.proof(key, timestamp, r.Body))
}

type slack struct{}

const (
	slackHeader    = "X-Slack-Signature"
	slackTimestamp = "X-Slack-Request-Timestamp"
)

func (slack) proof(key []byte, timestamp string, body []byte) string {
	return "v0=" + hex.EncodeToString(mac(sha256.New, key, "v0:"+timestamp+":", body))
}

func (s slack) check(r Request, keys [][]byte) (time.Time, error) {
	p := timedProof{
		header:     slackHeader,
		signatures: []string{r.Header.Get(slackHeader)},
		timestamp:  r.Header.Get(slackTimestamp),
	}
	return p.check(r, keys, func(key []byte) string { return s.proof(key, p.timestamp, r.Body) })
}

func (s slack) sign(r Request, key []byte, now time.Time) {
	timestamp := timestampOf(now)
	r.Header.Set(slackTimestamp, timestamp)
	r.Header.Set(slackHeader, s.proof(key, timestamp, r.Body))
}

// standard is Standard Webhooks. Svix sends the same three headers under another prefix.
type standard struct{}

const (
	standardPrefix = "Webhook-"
	svixPrefix     = "Svix-"
)

func (standard) proof(r Request, prefix string, key []byte) string {
	signed := r.Header.Get(prefix+"Id") + "." + r.Header.Get(prefix+"Timestamp") + "."
	return "v1," + base64.StdEncoding.EncodeToString(mac(sha256.New, key, signed, r.Body))
}

// prefix returns the prefix of the headers that are checked.
func (standard) prefix(r Request) string {
	if r.Header.Get(standardPrefix+"Signature") == "" && r.Header.Get(svixPrefix+"Signature") != "" {
		return svixPrefix
	}
	return standardPrefix
}

func (s standard) check(r Request, keys [][]byte) (time.Time, error) {
	prefix := s.prefix(r)
	p := timedProof{
		header:     prefix + "Signature",
		signatures: strings.Fields(r.Header.Get(prefix + "Signature")),
		timestamp:  r.Header.Get(prefix + "Timestamp"),
	}
	return p.check(r, keys, func(key []byte) string { return s.proof(r, prefix, key) })
}

// sign signs each set of headers that the request came with. Both get the id that was checked.
func (s standard) sign(r Request, key []byte, now time.Time) {
	checked := s.prefix(r)
	id := cmp.Or(r.Header.Get(checked+"Id"), r.ID)
	for _, prefix := range []string{standardPrefix, svixPrefix} {
		if prefix == checked || r.Header.Get(prefix+"Signature") != "" {
			r.Header.Set(prefix+"Id", id)
			r.Header.Set(prefix+"Timestamp", timestampOf(now))
			r.Header.Set(prefix+"Signature", s.proof(r, prefix, key))
		}
	}
}
