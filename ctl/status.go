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
	// Unknown is the state of a subqueue whose holder does not answer.
	Unknown State = "unknown"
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
	URL       string   `json:"url,omitempty"`
	Format    string   `json:"format,omitempty"`
	Dead      uint64   `json:"dead"`
	DiskBytes int64    `json:"disk_bytes"`
	MaxSize   int64    `json:"max_size,omitempty"`
	Counters  Counters `json:"counters"`
	Warning   string   `json:"warning,omitempty"`
	// Unknown says that storage could not be asked, so the figures mean nothing. Warning has the cause.
	Unknown bool `json:"unknown,omitempty"`
	// Retain is the queue's `retain` in seconds. Retained counts the delivered
	// items that are kept, and RetainedBytes is their part of DiskBytes.
	Retain        float64 `json:"retain_seconds,omitempty"`
	Retained      uint64  `json:"retained,omitempty"`
	RetainedBytes int64   `json:"retained_bytes,omitempty"`
	// Nodes are the addresses of a destination that has several.
	Nodes []Node `json:"nodes,omitempty"`
	// Refusals are the requests to this queue that this daemon has refused.
	Refusals Refusals `json:"refusals,omitzero"`
	// Disk is the storage that the queue is on.
	Disk      *Disk      `json:"disk,omitempty"`
	Subqueues []Subqueue `json:"subqueues"`
}

// Daemon is the status that belongs to no one queue.
type Daemon struct {
	// Node is this daemon's name in a cluster.
	Node string `json:"node,omitempty"`
	// Disks has the storage of data_dir first, and then that of each other path.
	Disks []Disk `json:"disks"`
	// Refusals are all the publishers' requests that this daemon has refused, whatever their queue.
	Refusals Refusals `json:"refusals,omitzero"`
	// Warnings each name a problem and its remedy.
	Warnings []string `json:"warnings,omitempty"`
}

// Disk is a file system or, in a cluster, the stream.
type Disk struct {
	Path string `json:"path"`
	// FreeBytes and TotalBytes are both 0 if the size is not known.
	FreeBytes  uint64 `json:"free_bytes"`
	TotalBytes uint64 `json:"total_bytes"`
	// Error says why it takes no events now.
	Error string `json:"error,omitempty"`
}

// Refusals counts refused requests since the daemon started.
type Refusals struct {
	Count uint64 `json:"count"`
	// ByCode splits Count by the code of the error, such as "queue_full".
	ByCode map[string]uint64 `json:"by_code,omitempty"`
	Last   *Refusal          `json:"last,omitempty"`
}

// Refusal is one refused request.
type Refusal struct {
	Time    time.Time `json:"time"`
	Client  string    `json:"client,omitempty"`
	Code    string    `json:"code"`
	Message string    `json:"message"`
}

// NodeState is whether a node of a destination gets requests.
type NodeState string

// The states of a node.
const (
	NodeUp      NodeState = "up"
	NodeResting NodeState = "resting"
)

// Node is one address of a destination.
type Node struct {
	// URL has its secrets masked.
	URL   string    `json:"url"`
	State NodeState `json:"state"`
	// Seconds is how long a resting node has left to rest, and Error is why it rests.
	Seconds float64 `json:"state_seconds,omitempty"`
	Error   string  `json:"error,omitempty"`
}

// Attempt is one request to a destination.
type Attempt struct {
	Time     time.Time `json:"time"`
	Subqueue string    `json:"subqueue"`
	// URL has its secrets masked.
	URL string `json:"url"`
	// Status is 0 if there was no reply.
	Status  int     `json:"status"`
	Seconds float64 `json:"duration_seconds"`
	Items   int     `json:"items"`
	FirstID string  `json:"first_id"`
	// Error is set if the request, or one of its items, failed.
	Error string `json:"error,omitempty"`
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
	// Filtered events did not meet `where`. They were never stored, so they are no part of the sum.
	Filtered uint64 `json:"filtered"`
	// ConditionErrors counts the events that were kept because `where` failed on them.
	ConditionErrors uint64 `json:"condition_errors"`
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
	// ItemsDiverted is the part of ItemsSent that the destination put in a failure store.
	ItemsDiverted uint64 `json:"items_diverted,omitempty"`
	// Dropped counts what the holder's node has dropped from the whole queue. Only its
	// first subqueue has it, so the sum over a queue's subqueues covers a cluster.
	Dropped uint64 `json:"dropped,omitempty"`
	// Deferred is the part of Items that failed on their own account, and are retried apart from the rest.
	Deferred uint64 `json:"deferred,omitempty"`
	// DeferredError is why the last of them failed.
	DeferredError string `json:"deferred_error,omitempty"`
	// FailedHead is the id of the item that a skip would take: the first in line if
	// that has failed, and otherwise the first deferred item.
	FailedHead string `json:"failed_head,omitempty"`
	// HeadFailures is how often the first item has failed on its own account.
	HeadFailures int `json:"head_failures,omitempty"`
	// WaitsFor is the queue's min_items while fewer items than that wait, and nothing else holds them up.
	WaitsFor uint64 `json:"waits_for_min_items,omitempty"`
	// StopReason is set if the daemon stopped the subqueue by itself, as after a 410.
	StopReason string `json:"stop_reason,omitempty"`
	// Hint says what to do about a subqueue that is stuck.
	Hint string `json:"hint,omitempty"`
}

// Failure is a request that did not succeed.
type Failure struct {
	Time time.Time `json:"time"`
	// Status is 0 if there was no reply.
	Status int    `json:"status"`
	Reason string `json:"reason"`
}
