package ctl

import (
	"net/http"
	"time"
)

// Kind says what an item's bytes are.
type Kind string

// The kinds.
const (
	// Raw is any bytes.
	Raw Kind = "raw"
	// JSON is one value on one line.
	JSON Kind = "json"
	// Action is a _bulk action line, with its source line if it has one.
	Action Kind = "action"
)

// Item is a waiting event, a retained one or a dead letter.
type Item struct {
	ID string `json:"id"`
	// Time is when the event arrived or, for a dead letter, when it was rejected.
	Time time.Time `json:"time"`
	// Status, Reason and Arrived belong to dead letters. Status is 0 if no server refused it.
	Status  int       `json:"status,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Arrived time.Time `json:"arrived,omitzero"`
	Kind    Kind      `json:"kind"`
	// Delivered belongs to retained items.
	Delivered time.Time `json:"delivered,omitzero"`
	// Type and Tags are what the event was published with.
	Type string   `json:"type,omitempty"`
	Tags []string `json:"tags,omitempty"`
	// Hops and Fanout say through how many handlers the event came, and how far they multiplied it.
	Hops   int `json:"hops,omitempty"`
	Fanout int `json:"fanout,omitempty"`
	// Method, Path, Query and Headers describe a request that is relayed.
	Method  string      `json:"method,omitempty"`
	Path    string      `json:"path,omitempty"`
	Query   string      `json:"query,omitempty"`
	Headers http.Header `json:"headers,omitempty"`
	// Sender is the inbox's name for where the request came from, and Verified says that its signature was checked.
	Sender   string `json:"sender,omitempty"`
	Verified bool   `json:"verified,omitzero"`
	// Topic belongs to a WebSub update.
	Topic string `json:"topic,omitempty"`
	// Size is the length of the whole body. It is set only where a preview has cut the body.
	Size int `json:"size,omitempty"`
	// Text holds the bytes if they are UTF-8, and Binary if they are not.
	Text   string `json:"body,omitempty"`
	Binary []byte `json:"body_base64,omitempty"`
}

// Body returns the item's exact bytes.
func (it *Item) Body() string {
	if it.Binary != nil {
		return string(it.Binary)
	}
	return it.Text
}
