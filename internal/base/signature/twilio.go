package signature

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	twilioHeader = "X-Twilio-Signature"
	// twilioSettings names the algorithm, where it is not HMAC-SHA1.
	twilioSettings = "X-Twilio-Webhooks-Signature-Settings"
)

// twilio signs the URL that it called, followed by the fields of a form. For
// any other body it puts a hash of the body into the URL, as bodySHA256.
type twilio struct {
	// origins are the scheme and the host as they are configured, and then with
	// the port added or left out. Twilio signs either, depending on the product.
	origins     []string
	path, query string
}

func newTwilio(publicURL string) (scheme, error) {
	u, err := url.Parse(publicURL)
	if err != nil {
		return nil, errors.New("verify.url is not a URL")
	}
	origin := u.Scheme + "://" + u.Host // Twilio leaves a user name and a password out.
	other := strings.TrimSuffix(origin, ":"+u.Port())
	if u.Port() == "" {
		other = origin + map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	}
	return twilio{origins: []string{origin, other}, path: u.EscapedPath(), query: u.RawQuery}, nil
}

// signedText returns what Twilio signs after the origin.
func (t twilio) signedText(r Request) ([]byte, error) {
	path := t.path
	if !strings.HasSuffix(path, r.Subpath) {
		path = strings.TrimSuffix(path, "/") + r.Subpath
	}
	text := []byte(path)
	if query := cmp.Or(r.Query, t.query); query != "" {
		text = append(text, "?"+query...)
	}
	parameters, _ := url.ParseQuery(r.Query) // A parameter that cannot be read is signed all the same.
	if parameters.Has("bodySHA256") {
		sum := sha256.Sum256(r.Body)
		if parameters.Get("bodySHA256") != hex.EncodeToString(sum[:]) {
			return nil, errMismatch(twilioHeader)
		}
		return text, nil
	}
	form, err := url.ParseQuery(string(r.Body))
	if err != nil {
		return nil, errMismatch(twilioHeader)
	}
	for _, name := range slices.Sorted(maps.Keys(form)) {
		slices.Sort(form[name])
		for _, value := range slices.Compact(form[name]) {
			text = append(text, name+value...)
		}
	}
	return text, nil
}

func (twilio) proof(r Request, key []byte, origin string, text []byte) string {
	newHash := sha1.New
	if strings.Contains(r.Header.Get(twilioSettings), "algorithm=HMAC_SHA256") {
		newHash = sha256.New
	}
	return base64.StdEncoding.EncodeToString(mac(newHash, key, origin, text))
}

func (t twilio) check(r Request, keys [][]byte) (time.Time, error) {
	presented := r.Header.Get(twilioHeader)
	if presented == "" {
		return time.Time{}, errMissing(twilioHeader)
	}
	text, err := t.signedText(r)
	if err != nil {
		return time.Time{}, err
	}
	for _, origin := range t.origins {
		if matchesAny([]string{presented}, keys, func(key []byte) string { return t.proof(r, key, origin, text) }) {
			return time.Time{}, nil
		}
	}
	return time.Time{}, unauthorized("%s does not match; check that both ends have the same secret, "+
		"and that verify.url is the URL that Twilio calls", twilioHeader)
}

func (t twilio) sign(r Request, key []byte, _ time.Time) {
	// A request that passed another scheme may have a body that this one cannot sign.
	if text, err := t.signedText(r); err == nil {
		r.Header.Set(twilioHeader, t.proof(r, key, t.origins[0], text))
	}
}
