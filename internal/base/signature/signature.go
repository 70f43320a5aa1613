// Package signature checks the signatures that vendors put on webhooks. All are
// HMAC-SHA256 over the bytes that arrived, and are compared in constant time.
package signature

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"strconv"
	"strings"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

const (
	// tolerance is how far a signed timestamp may be from the clock, either way.
	tolerance = 5 * time.Minute
	// renewAfter leaves a relayed timestamp most of the tolerance, for the way and the receiver's clock.
	renewAfter = time.Minute
)

// Verifier checks one sender's signatures. It is safe for concurrent use.
type Verifier struct {
	// header holds the signatures, with separator between them if there may be several.
	header, separator string
	// The signed time is in stampHeader, or among the signatures after stampPrefix, or nowhere.
	stampHeader, stampPrefix string
	sign                     func(header http.Header, stamp int64, body []byte) string
}

// New returns the Verifier for github, stripe, slack, shopify or standard.
func New(scheme, secret string) (*Verifier, error) {
	if strings.TrimSpace(secret) == "" {
		return nil, fault.New(fault.Invalid, "the secret is empty, so anyone could sign; use the one that the sender shows")
	}
	key := []byte(secret)
	switch scheme {
	case "github":
		return &Verifier{header: "X-Hub-Signature-256", sign: func(_ http.Header, _ int64, body []byte) string {
			return "sha256=" + hex.EncodeToString(mac(key, "", body))
		}}, nil
	case "shopify":
		return &Verifier{header: "X-Shopify-Hmac-Sha256", sign: func(_ http.Header, _ int64, body []byte) string {
			return base64.StdEncoding.EncodeToString(mac(key, "", body))
		}}, nil
	case "stripe":
		return &Verifier{header: "Stripe-Signature", separator: ",", stampPrefix: "t=", sign: func(_ http.Header, stamp int64, body []byte) string {
			return "v1=" + hex.EncodeToString(mac(key, strconv.FormatInt(stamp, 10)+".", body))
		}}, nil
	case "slack":
		return &Verifier{header: "X-Slack-Signature", stampHeader: "X-Slack-Request-Timestamp", sign: func(_ http.Header, stamp int64, body []byte) string {
			return "v0=" + hex.EncodeToString(mac(key, "v0:"+strconv.FormatInt(stamp, 10)+":", body))
		}}, nil
	case "standard":
		return standard(secret)
	}
	return nil, fault.New(fault.Invalid, "there is no signature scheme %q", scheme)
}

func standard(secret string) (*Verifier, error) {
	signer, err := webhooks.NewWebhook(secret)
	if err != nil {
		return nil, fault.New(fault.Invalid, "the secret must be whsec_ and then base64, as the sender gave it")
	}
	return &Verifier{header: "Webhook-Signature", separator: " ", stampHeader: "Webhook-Timestamp", sign: func(header http.Header, stamp int64, body []byte) string {
		signature, _ := signer.Sign(header.Get("Webhook-Id"), time.Unix(stamp, 0), body) // It never fails.
		return signature
	}}, nil
}

func mac(key []byte, prefix string, body []byte) []byte {
	sum := hmac.New(sha256.New, key)
	sum.Write([]byte(prefix))
	sum.Write(body)
	return sum.Sum(nil)
}

// Verify returns a fault.Unauthorized that says what is wrong, or nil.
func (v *Verifier) Verify(header http.Header, body []byte, now time.Time) error {
	stamp, err := v.authenticate(header, body)
	if err == nil && v.stamped() && now.Sub(time.Unix(stamp, 0)).Abs() > tolerance {
		return fault.New(fault.Unauthorized, "the signature's timestamp is more than %v from this machine's clock; check the clocks, or sign the request afresh", tolerance)
	}
	return err
}

// Renew returns the header to relay now. A receiver would refuse a timestamp
// that grew old in a queue, so a genuine one is replaced, in a copy, and signed again.
func (v *Verifier) Renew(header http.Header, body []byte, now time.Time) http.Header {
	if stamp, ok := v.stamp(header); !ok || now.Sub(time.Unix(stamp, 0)) < renewAfter {
		return header
	}
	if _, err := v.authenticate(header, body); err != nil {
		return header
	}
	renewed := header.Clone()
	stamp, signature := strconv.FormatInt(now.Unix(), 10), v.sign(header, now.Unix(), body)
	if v.stampHeader != "" {
		renewed.Set(v.stampHeader, stamp)
	} else {
		signature = v.stampPrefix + stamp + v.separator + signature
	}
	renewed.Set(v.header, signature)
	return renewed
}

// authenticate returns the signed time, whatever its age, if any signature matches.
func (v *Verifier) authenticate(header http.Header, body []byte) (int64, error) {
	if header.Get(v.header) == "" {
		return 0, fault.New(fault.Unauthorized, "the request has no %s header; set a secret in the sender's webhook settings", v.header)
	}
	stamp, ok := v.stamp(header)
	if v.stamped() && !ok {
		return 0, fault.New(fault.Unauthorized, "the request has no timestamp, in Unix seconds, for its %s", v.header)
	}
	want := []byte(v.sign(header, stamp, body))
	for _, presented := range v.fields(header) {
		if hmac.Equal([]byte(presented), want) {
			return stamp, nil
		}
	}
	return 0, fault.New(fault.Unauthorized, "%s does not match the body; check that both ends have the same secret, and that no proxy changes the body", v.header)
}

func (v *Verifier) fields(header http.Header) []string {
	if v.separator == "" {
		return []string{header.Get(v.header)}
	}
	fields := strings.Split(header.Get(v.header), v.separator)
	for i, field := range fields {
		fields[i] = strings.TrimSpace(field)
	}
	return fields
}

func (v *Verifier) stamped() bool { return v.stampHeader != "" || v.stampPrefix != "" }

func (v *Verifier) stamp(header http.Header) (int64, bool) {
	text := header.Get(v.stampHeader)
	if v.stampPrefix != "" {
		for _, field := range v.fields(header) {
			if rest, ok := strings.CutPrefix(field, v.stampPrefix); ok {
				text = rest
				break
			}
		}
	}
	stamp, err := strconv.ParseInt(text, 10, 64)
	return stamp, err == nil
}
