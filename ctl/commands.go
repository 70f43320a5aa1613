package ctl

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// Result is what a count or a command came to, or has come to so far.
type Result struct {
	// Count is how many items were selected, or taken.
	Count uint64 `json:"count"`
	// Examined of about Total items have been looked at. They are set in reports of progress only.
	Examined uint64 `json:"examined,omitempty"`
	Total    uint64 `json:"total,omitempty"`
	// ConditionErrors counts the items that were left out because the condition failed on them.
	ConditionErrors uint64 `json:"condition_errors,omitempty"`
	// Bound is set by a count and a dry run, for the Selection of the command that follows.
	Bound Term `json:"bound,omitempty"`
	// Warning says why the result may be less than the caller expects.
	Warning string `json:"warning,omitempty"`
}

// Progress is told a few times a second how far a command has come. It may be nil.
type Progress func(Result)

// MoveRequest names items to move or resend, and the queue that is to take them.
type MoveRequest struct {
	// To may be empty for a resend, which then goes to the queue itself.
	To string `json:"to,omitempty"`
	Selection
}

// Cause is a group of dead letters that were rejected for the same reason.
type Cause struct {
	// ID is the same for the same Status and Reason, on every node and at any time.
	ID     string `json:"cause"`
	Count  uint64 `json:"count"`
	Status int    `json:"status"`
	// Reason has ids, values and positions taken out.
	Reason string `json:"reason"`
	// First and Last are the times of the earliest and the latest rejection.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// Summary is a queue's dead letters by cause, the largest group first.
type Summary struct {
	Result
	Causes []Cause `json:"causes"`
}

// MaxImportRequest is the most bytes that an ImportRequest may have, and so the largest record.
const MaxImportRequest = 256 << 20

// ImportRequest is a part of a file of Items. If one record is bad, none is stored.
type ImportRequest struct {
	// Records holds whole JSON objects, as export prints them.
	Records []byte
	// File and Line say where Records begins, for the message about a bad record.
	File   string
	Line   int
	DryRun bool
}

func queuePath(id string, segments ...string) string {
	return Path("api", "queues", id) + Path(segments...)
}

// Items streams the selected waiting or retained items of a whole queue, as lines that Decode to Items.
func (c *Client) Items(ctx context.Context, id string, which Selection, page Page) iter.Seq2[[]byte, error] {
	return c.Lines(ctx, queuePath(id, "items")+"?"+page.addTo(which.Query()).Encode())
}

// Dead streams the selected dead letters, oldest first, as lines that Decode to Items.
func (c *Client) Dead(ctx context.Context, id string, which Selection, page Page) iter.Seq2[[]byte, error] {
	return c.Lines(ctx, queuePath(id, "dead")+"?"+page.addTo(which.Query()).Encode())
}

// ItemPage returns one page of Items, and the After of the next page, or "" if this is the last.
func (c *Client) ItemPage(ctx context.Context, id string, which Selection, page Page) ([]Item, string, error) {
	return c.page(ctx, queuePath(id, "items"), which, page)
}

// DeadPage is ItemPage for dead letters.
func (c *Client) DeadPage(ctx context.Context, id string, which Selection, page Page) ([]Item, string, error) {
	return c.page(ctx, queuePath(id, "dead"), which, page)
}

// Count counts the selected waiting or retained items of a whole queue.
func (c *Client) Count(ctx context.Context, id string, which Selection, progress Progress) (Result, error) {
	return follow(ctx, c, http.MethodGet, queuePath(id, "count"), which.Query(), nil, progress)
}

// CountDead counts the selected dead letters.
func (c *Client) CountDead(ctx context.Context, id string, which Selection, progress Progress) (Result, error) {
	return follow(ctx, c, http.MethodGet, queuePath(id, "dead", "count"), which.Query(), nil, progress)
}

// DeadSummary groups the selected dead letters by cause.
func (c *Client) DeadSummary(ctx context.Context, id string, which Selection, progress Progress) (Summary, error) {
	report := func(s Summary) {
		if progress != nil {
			progress(s.Result)
		}
	}
	return follow(ctx, c, http.MethodGet, queuePath(id, "dead", "summary"), which.Query(), nil, report)
}

// Remove removes the selected waiting or retained items. The queue may be running.
func (c *Client) Remove(ctx context.Context, id string, which Selection, progress Progress) (Result, error) {
	return c.command(ctx, queuePath(id, "remove"), which, progress)
}

// MoveItems moves the selected waiting items into another queue. No selection means all.
func (c *Client) MoveItems(ctx context.Context, id string, request MoveRequest, progress Progress) (Result, error) {
	return c.command(ctx, queuePath(id, "move"), request, progress)
}

// Resend queues the selected retained items again, each id once.
func (c *Client) Resend(ctx context.Context, id string, request MoveRequest, progress Progress) (Result, error) {
	return c.command(ctx, queuePath(id, "resend"), request, progress)
}

// ReplayDead puts the selected dead letters back in their queue.
func (c *Client) ReplayDead(ctx context.Context, id string, which Selection, progress Progress) (Result, error) {
	return c.command(ctx, queuePath(id, "dead", "replay"), which, progress)
}

// PurgeDead deletes the selected dead letters.
func (c *Client) PurgeDead(ctx context.Context, id string, which Selection, progress Progress) (Result, error) {
	return c.command(ctx, queuePath(id, "dead", "purge"), which, progress)
}

// Import stores exported items in a queue, with their ids and arrival times.
func (c *Client) Import(ctx context.Context, id string, request ImportRequest) (Result, error) {
	query := url.Values{}
	setText(query, "file", request.File)
	setNumber(query, "line", request.Line)
	if request.DryRun {
		query.Set("dry_run", "true")
	}
	return call[Result](ctx, c, http.MethodPost, queuePath(id, "import")+"?"+query.Encode(), ndjson(request.Records))
}

// Attempts returns a queue's last requests, the oldest first.
func (c *Client) Attempts(ctx context.Context, id string) ([]Attempt, error) {
	return call[[]Attempt](ctx, c, http.MethodGet, queuePath(id, "attempts"), nil)
}

// Skip makes a dead letter of a subqueue's first item, which must have failed, and returns it.
func (c *Client) Skip(ctx context.Context, name string) (Item, error) {
	return call[Item](ctx, c, http.MethodPost, Path("api", "subqueues", name, "skip"), nil)
}

// Daemon returns the status that belongs to no one queue.
func (c *Client) Daemon(ctx context.Context) (Daemon, error) {
	return call[Daemon](ctx, c, http.MethodGet, "/api/status", nil)
}

func (c *Client) command(ctx context.Context, path string, in any, progress Progress) (Result, error) {
	return follow(ctx, c, http.MethodPost, path, url.Values{}, in, progress)
}
