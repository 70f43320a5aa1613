// Package ctl is the control API of hubd: its types and its one client.
package ctl

import "time"

// State is whether a subqueue may send.
type State string

// The states.
const (
	Running  State = "running"
	Stopping State = "stopping"
	Stopped  State = "stopped"
	Orphaned State = "orphaned"
)

// Activity is what a subqueue is doing.
type Activity string

// The activities.
const (
	Idle     Activity = "idle"
	Sending  Activity = "sending"
	Retrying Activity = "retrying"
)

// Queue is the status of a whole queue.
type Queue struct {
	ID string `json:"id"`
	// URL has its secrets masked.
	URL       string     `json:"url,omitempty"`
	Format    string     `json:"format,omitempty"`
	Dead      uint64     `json:"dead"`
	DiskBytes int64      `json:"disk_bytes"`
	MaxSize   int64      `json:"max_size,omitempty"`
	Counters  Counters   `json:"counters"`
	Warning   string     `json:"warning,omitempty"`
	Subqueues []Subqueue `json:"subqueues"`
}

// Counters count items since this node opened the queue. What was waiting
// then, plus Published and Replayed, equals what waits now plus the rest.
type Counters struct {
	Published uint64 `json:"published"`
	Replayed  uint64 `json:"replayed"`
	Delivered uint64 `json:"delivered"`
	// Rejected items became dead letters.
	Rejected uint64 `json:"rejected"`
	// Removed items were popped, cleared or moved.
	Removed uint64 `json:"removed"`
	// Dropped items made room under when_full: drop_oldest.
	Dropped uint64 `json:"dropped"`
	Damaged uint64 `json:"damaged"`
}

// Subqueue is the status of one subqueue.
type Subqueue struct {
	Name string `json:"name"`
	// Node holds the subqueue's lease, in a cluster.
	Node     string   `json:"node,omitempty"`
	State    State    `json:"state"`
	OneByOne bool     `json:"one_by_one,omitempty"`
	Activity Activity `json:"status"`
	// Seconds is how long it has been sending, or how long until it retries.
	Seconds float64 `json:"status_seconds,omitempty"`
	// Error is set while it is failing.
	Error          string   `json:"error,omitempty"`
	LastError      *Failure `json:"last_error,omitempty"`
	RequestsSent   uint64   `json:"requests_sent"`
	RequestsFailed uint64   `json:"requests_failed"`
	ItemsSent      uint64   `json:"item_sent"`
	Items          uint64   `json:"items"`
	Bytes          uint64   `json:"bytes"`
	// Oldest is the arrival time of the first waiting item.
	Oldest time.Time `json:"oldest,omitzero"`
}

// Failure is a request that did not succeed.
type Failure struct {
	Time time.Time `json:"time"`
	// Status is 0 if there was no reply.
	Status int    `json:"status"`
	Reason string `json:"reason"`
}
