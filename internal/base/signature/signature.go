// Package signature checks the proof that a vendor puts on a webhook, and signs
// a relayed webhook afresh. Proofs cover the bytes that arrived, and are
// compared in constant time.
package signature

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// tolerance is how far a signed timestamp may be from the clock, either way.
const tolerance = 5 * time.Minute

// Settings choose a scheme and its secrets. Any secret verifies, and the first signs.
type Settings struct {
	Scheme  string
	Secrets []string
	// Header and Prefix are for the schemes hmac and token, Hash and Encoding for hmac, and URL for twilio.
	Header, Hash, Encoding, Prefix, URL string
}

// Request is the parts of a webhook that a scheme may sign.
type Request struct {
	Header http.Header
	// Subpath is the escaped path below the sender's own, such as "/sms". It is usually empty.
	Subpath string
	Query   string
	Body    []byte
	// ID is what Sign uses where the scheme signs an id and the request has none.
	ID string
}

// scheme is one vendor's way of signing.
type scheme interface {
	// check returns nil if one of the keys signed the request. It also returns
	// the signed time, which is zero in a scheme that has none.
	check(r Request, keys [][]byte) (time.Time, error)
	// sign writes the proof into r.Header.
	sign(r Request, key []byte, now time.Time)
}

// Verifier checks one sender's signatures. It is safe for concurrent use.
type Verifier struct {
	scheme scheme
	keys   [][]byte
}

// New returns a Verifier. It checks the secrets, and expects the configuration's schema to have checked the rest.
func New(s Settings) (*Verifier, error) {
	chosen, err := newScheme(s)
	if err != nil {
		return nil, err
	}
	keys, err := keysOf(s)
	if err != nil {
		return nil, err
	}
	return &Verifier{scheme: chosen, keys: keys}, nil
}

// Verify returns a fault.Unauthorized that names the header and says what is wrong, or nil.
func (v *Verifier) Verify(r Request, now time.Time) error {
	signedAt, err := v.scheme.check(r, v.keys)
	if err != nil {
		return err
	}
	if !signedAt.IsZero() && now.Sub(signedAt).Abs() > tolerance {
		return unauthorized("the signature's timestamp is more than %v from this machine's clock; "+
			"check the clocks, or sign the request afresh", tolerance)
	}
	return nil
}

// Genuine reports whether one of the secrets signed the request, however long ago.
func (v *Verifier) Genuine(r Request) bool {
	_, err := v.scheme.check(r, v.keys)
	return err == nil
}

// Sign returns a copy of the request's header, signed with the first secret.
// It signs whatever it is given, so the caller must know that the request is genuine.
func (v *Verifier) Sign(r Request, now time.Time) http.Header {
	r.Header = r.Header.Clone()
	if r.Header == nil {
		r.Header = http.Header{}
	}
	v.scheme.sign(r, v.keys[0], now)
	return r.Header
}

// SecretHeader returns the name of the header that holds the secret itself, or "".
func (v *Verifier) SecretHeader() string {
	if t, ok := v.scheme.(token); ok {
		return t.header
	}
	return ""
}

// VouchesForQuery reports whether only the sender can have chosen a verified request's query.
// In most schemes, whoever has seen one request can repeat it with another query.
func VouchesForQuery(scheme string) bool {
	return scheme == "twilio" || scheme == "token" || scheme == "gitlab"
}

// matchesAny reports whether any presented proof is the one that proof makes with any key.
func matchesAny(presented []string, keys [][]byte, proof func(key []byte) string) bool {
	for _, key := range keys {
		// Hashing first hides the length of a proof that is the secret itself.
		want := sha256.Sum256([]byte(proof(key)))
		for _, text := range presented {
			got := sha256.Sum256([]byte(strings.TrimSpace(text)))
			if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
				return true
			}
		}
	}
	return false
}

func unauthorized(format string, args ...any) error {
	return fault.New(fault.Unauthorized, format, args...)
}

func errMissing(header string) error {
	return unauthorized("the request has no %s header; set a secret in the sender's webhook settings", header)
}

func errMismatch(header string) error {
	return unauthorized("%s does not match the body; "+
		"check that both ends have the same secret, and that no proxy changes the body", header)
}
