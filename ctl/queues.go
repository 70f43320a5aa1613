package ctl

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"strconv"
)

// SubqueueDetail is a subqueue's status, with what it shares with its queue.
type SubqueueDetail struct {
	Subqueue
	Queue string `json:"queue"`
	// Dead counts the dead letters of the whole queue.
	Dead    uint64 `json:"dead"`
	Warning string `json:"warning,omitempty"`
	// These are the whole queue's too. Refused counts requests, and Filtered events.
	Refused  uint64 `json:"refused,omitempty"`
	Filtered uint64 `json:"filtered,omitempty"`
	Retained uint64 `json:"retained,omitempty"`
	Nodes    []Node `json:"nodes,omitempty"`
	Disk     *Disk  `json:"disk,omitempty"`
	// Subqueues names all the subqueues of the queue, this one included.
	Subqueues []string `json:"subqueues"`
}

// Details returns the detail of each subqueue.
func (q *Queue) Details() []SubqueueDetail {
	names := make([]string, len(q.Subqueues))
	details := make([]SubqueueDetail, len(q.Subqueues))
	for i, s := range q.Subqueues {
		names[i] = s.Name
		details[i] = SubqueueDetail{
			Subqueue: s, Queue: q.ID, Dead: q.Dead, Warning: q.Warning,
			Refused: q.Refusals.Count, Filtered: q.Counters.Filtered,
			Retained: q.Retained, Nodes: q.Nodes, Disk: q.Disk, Subqueues: names,
		}
	}
	return details
}

// Order changes whether and how a subqueue sends.
type Order string

// The orders.
const (
	Start    Order = "start"
	StartOne Order = "start-one"
	Stop     Order = "stop"
)

// Count is the reply to an order that takes items out: how many it took.
type Count struct {
	Count uint64 `json:"count"`
}

// Token is the reply that carries the admin token.
type Token struct {
	Token string `json:"token"`
}

// Queues returns the status of every queue.
func (c *Client) Queues(ctx context.Context) ([]Queue, error) {
	return call[[]Queue](ctx, c, http.MethodGet, "/api/queues", nil)
}

// Queue returns the status of one queue.
func (c *Client) Queue(ctx context.Context, id string) (Queue, error) {
	return call[Queue](ctx, c, http.MethodGet, Path("api", "queues", id), nil)
}

// Subqueue returns the status of one subqueue.
func (c *Client) Subqueue(ctx context.Context, name string) (SubqueueDetail, error) {
	return call[SubqueueDetail](ctx, c, http.MethodGet, Path("api", "subqueues", name), nil)
}

// Order returns a subqueue's status once the order has taken effect: for Stop,
// once nothing is in flight.
func (c *Client) Order(ctx context.Context, name string, order Order) (Subqueue, error) {
	return call[Subqueue](ctx, c, http.MethodPost, Path("api", "subqueues", name, string(order)), nil)
}

// Head streams the first n items of a subqueue, as lines that Decode to Items.
func (c *Client) Head(ctx context.Context, name string, n int) iter.Seq2[[]byte, error] {
	return c.Lines(ctx, Path("api", "subqueues", name, "items")+"?limit="+strconv.Itoa(n))
}

// Pop removes the first item of a stopped subqueue, and returns it as an Item's JSON.
func (c *Client) Pop(ctx context.Context, name string) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, http.MethodPost, Path("api", "subqueues", name, "pop"), nil)
}

// Clear removes every item of a stopped or orphaned subqueue.
func (c *Client) Clear(ctx context.Context, name string) (uint64, error) {
	return c.count(ctx, Path("api", "subqueues", name, "clear"), nil)
}

// Drain sends what waits in a queue, and returns when it is empty.
func (c *Client) Drain(ctx context.Context, id string) error {
	return c.Call(ctx, http.MethodPost, Path("api", "queues", id, "drain"), nil, new(struct{}))
}

// Export streams a whole queue, as lines that Decode to Items.
func (c *Client) Export(ctx context.Context, id string) iter.Seq2[[]byte, error] {
	return c.Items(ctx, id, Selection{}, Page{})
}

// Move moves every waiting item of one queue into another.
func (c *Client) Move(ctx context.Context, from, to string) (uint64, error) {
	return c.count(ctx, Path("api", "queues", from, "move"), MoveRequest{To: to})
}

// DeadLetters streams a queue's dead letters, oldest first, as lines that
// Decode to Items. No ids means all of them, and a limit of 0 means none is set.
func (c *Client) DeadLetters(ctx context.Context, id string, ids []string, limit int) iter.Seq2[[]byte, error] {
	return c.Dead(ctx, id, Selection{IDs: ids}, Page{Limit: limit})
}

// Replay puts dead letters back in their queue.
func (c *Client) Replay(ctx context.Context, id string, which Selection) (uint64, error) {
	return c.count(ctx, Path("api", "queues", id, "dead", "replay"), which)
}

// Purge deletes dead letters.
func (c *Client) Purge(ctx context.Context, id string, which Selection) (uint64, error) {
	return c.count(ctx, Path("api", "queues", id, "dead", "purge"), which)
}

// Reload makes the daemon apply its file. After an error it keeps the old configuration.
func (c *Client) Reload(ctx context.Context) error {
	return c.Call(ctx, http.MethodPost, "/api/reload", nil, new(struct{}))
}

// AdminToken returns the daemon's admin token.
func (c *Client) AdminToken(ctx context.Context) (string, error) {
	reply, err := call[Token](ctx, c, http.MethodGet, "/api/token", nil)
	return reply.Token, err
}

func (c *Client) count(ctx context.Context, path string, in any) (uint64, error) {
	reply, err := call[Count](ctx, c, http.MethodPost, path, in)
	return reply.Count, err
}
