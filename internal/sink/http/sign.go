package httpsink

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhub/bulkhub/queue"
)

// The headers of the Standard Webhooks specification.
const (
	idHeader        = "Webhook-Id"
	timestampHeader = "Webhook-Timestamp"
	signatureHeader = "Webhook-Signature"
)

// signer has the keys of a queue's sign_secret. It signs as Standard Webhooks
// says, but not through its library, which would copy each body.
type signer [][]byte

func newSigner(secrets []string) (signer, error) {
	var keys signer
	for _, secret := range secrets {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(key) == 0 {
			return nil, errors.New("sign_secret: write whsec_ and then the key in base64")
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// sign sets a request's id and, if there are keys, a signature of the payload by each of them.
func (keys signer) sign(header http.Header, id string, payload *Body) {
	if id != "" && (keys != nil || header.Get(idHeader) == "") {
		header.Set(idHeader, id)
	}
	if keys == nil {
		return
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	signatures := make([]string, len(keys))
	for i, key := range keys {
		mac := hmac.New(sha256.New, key)
		_, _ = io.WriteString(mac, header.Get(idHeader)+"."+timestamp+".") // A hash takes every write.
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(payload.sum(mac))
	}
	header.Set(timestampHeader, timestamp)
	header.Set(signatureHeader, strings.Join(signatures, " "))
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
