package httpsink

import (
	"bytes"
	"encoding/json"
	"io"
	"net/url"
	"unicode/utf8"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/queue"
)

// Format is how items are written for one kind of destination. Its methods are called concurrently.
type Format interface {
	// ContentType is sent unless the queue's headers have one.
	ContentType() string
	// WriteBody writes the first items to an empty body, and says how many it took: at least one, and more only
	// within maxBytes. If the first item cannot be sent in this format, misfit says why, and taken is the number of
	// items in a row for which that reason holds.
	WriteBody(body *Body, items []queue.Item, maxBytes int) (taken int, misfit string)
}

// Protocol is a Format whose destination has a path of its own, and answers for each item.
type Protocol interface {
	Format
	// SetPath turns a configured URL into the one that takes batches.
	SetPath(u *url.URL)
	// ReadReply reads the body of a 2xx reply. It returns an outcome for each item sent, or nil if all were
	// delivered. After an error, nothing is known of any item. Every reason passes through clean, which masks
	// secrets and shortens it.
	ReadReply(body io.Reader, sent []queue.Item, clean func(string) string) ([]batcher.Outcome, error)
}

// JSONLine returns the bytes of a raw item as one line of JSON, or says why they are not one.
func JSONLine(data []byte) (line []byte, misfit string) {
	data = bytes.Trim(data, " \t\r\n")
	if bytes.ContainsAny(data, "\r\n") || !utf8.Valid(data) || !json.Valid(data) {
		return nil, "the item is not one line of JSON, so only format: custom can send it"
	}
	return data, ""
}
