package ctl

import "time"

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

// Item is a waiting event or a dead letter.
type Item struct {
	ID string `json:"id"`
	// Time is when the event arrived or, for a dead letter, when it was rejected.
	Time time.Time `json:"time"`
	// Status, Reason and Arrived belong to dead letters. Status is 0 if no server refused it.
	Status  int       `json:"status,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Arrived time.Time `json:"arrived,omitzero"`
	Kind    Kind      `json:"kind"`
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
