// Package form turns a form or a query into an event: one JSON object of strings,
// with its fields in the order of their first appearance. A repeated name gives
// an array, a[b] nests, and a[] appends to an array. A name with unmatched
// brackets is taken as it is. A file becomes {filename, content_type, base64}.
package form

import (
	"bytes"
	"net/http"
	"net/url"
	"strings"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/event/split"
)

const (
	// maxSize is lower than the limit for JSON, since a form is copied on its way to becoming that.
	maxSize = 32 << 20

	urlEncodedType = "application/x-www-form-urlencoded"
	multipartType  = "multipart/form-data"
	byteOrderMark  = "\ufeff"
)

// Is reports whether a body is a form. It does not take the Content-Type's word
// for a URL-encoded one, because curl -d labels JSON as that too.
func Is(header http.Header, body []byte) bool {
	if hasType(header, multipartType) {
		return true
	}
	if !hasType(header, urlEncodedType) {
		return false
	}
	body = bytes.TrimLeft(body, byteOrderMark+" \t\r\n")
	return len(body) == 0 || body[0] != '{' && body[0] != '['
}

func hasType(header http.Header, mediaType string) bool {
	label := header.Get("Content-Type")
	return len(label) >= len(mediaType) && strings.EqualFold(label[:len(mediaType)], mediaType)
}

// Body returns the event for a body that Is a form. The event shares no memory with it.
func Body(header http.Header, body []byte) ([]byte, error) {
	if len(body) > maxSize {
		return nil, fault.New(fault.TooLarge, "a form may be %d MiB at most; send JSON instead", maxSize>>20)
	}
	if hasType(header, multipartType) {
		return multipartEvent(header.Get("Content-Type"), body)
	}
	return Query(string(bytes.TrimRight(body, "\r\n")))
}

// Query returns the event for a query or a URL-encoded form.
func Query(encoded string) ([]byte, error) {
	if advice := split.Misencoded([]byte(encoded[:min(len(encoded), split.MarkSize)])); advice != "" {
		return nil, fault.New(fault.Invalid, "%s", advice)
	}
	var event object
	for pair := range strings.SplitSeq(strings.TrimPrefix(encoded, byteOrderMark), "&") {
		if pair == "" {
			continue
		}
		rawName, rawValue, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(rawValue)
		if nameErr != nil || valueErr != nil {
			return nil, fieldError(rawName, "has a bad escape: write a percent sign as %25")
		}
		if err := event.addText(name, value); err != nil {
			return nil, err
		}
	}
	return event.encode(len(encoded)), nil
}

func fieldError(name, cause string) error {
	return fault.New(fault.Invalid, "form field %.60q %s", name, cause)
}
