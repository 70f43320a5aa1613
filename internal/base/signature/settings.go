package signature

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"hash"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var hashes = map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}

func newScheme(s Settings) (scheme, error) {
	switch s.Scheme {
	case "github":
		return github{}, nil
	case "shopify":
		return bodyMAC{header: "X-Shopify-Hmac-Sha256", hash: sha256.New, base64: true}, nil
	case "stripe":
		return stripe{}, nil
	case "slack":
		return slack{}, nil
	case "standard":
		return standard{}, nil
	case "gitlab":
		return token{header: "X-Gitlab-Token"}, nil
	case "token":
		return token{header: http.CanonicalHeaderKey(s.Header), prefix: s.Prefix}, nil
	case "hmac":
		chosen := hashes[cmp.Or(s.Hash, "sha256")]
		return bodyMAC{header: s.Header, prefix: s.Prefix, hash: chosen, base64: s.Encoding == "base64"}, nil
	case "twilio":
		return newTwilio(s.URL)
	}
	return nil, errors.New("there is no such signature scheme")
}

// keysOf returns the bytes that each secret stands for.
func keysOf(s Settings) ([][]byte, error) {
	errEmpty := errors.New("the secret is empty, so anyone could sign; use the one that the sender shows")
	if len(s.Secrets) == 0 {
		return nil, errEmpty
	}
	var keys [][]byte
	for _, secret := range s.Secrets {
		if strings.TrimSpace(secret) == "" {
			return nil, errEmpty
		}
		key, err := keyOf(s.Scheme, secret)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func keyOf(scheme, secret string) ([]byte, error) {
	switch scheme {
	case "standard":
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(key) == 0 {
			return nil, errors.New("the secret must be whsec_ and then base64, as the sender gave it")
		}
		return key, nil
	case "token", "gitlab":
		if secret != strings.TrimSpace(secret) || !httpguts.ValidHeaderFieldValue(secret) {
			return nil, errors.New("no header can hold this secret; remove its line break or outer spaces")
		}
	}
	return []byte(secret), nil
}
