package ctl

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/bulkhub/bulkhub/schema"
)

// Record is a request that the inbox has stored.
type Record struct {
	// ID rises with each record, and is never used again.
	ID     uint64 `json:"id"`
	Sender string `json:"sender"`
	Method string `json:"method"`
	// Path and Query are escaped, as they arrived.
	Path      string      `json:"path"`
	Query     string      `json:"query"`
	Headers   http.Header `json:"headers"`
	Referrer  string      `json:"referrer"`
	Timestamp time.Time   `json:"timestamp"`
	// Size is the length of the whole body, also where a preview cuts it.
	Size int `json:"size"`
	// Text holds the body if it is UTF-8, and Binary if it is not.
	Text   *string `json:"body,omitempty"`
	Binary []byte  `json:"body_base64,omitempty"`
	// Verified says that its signature was checked when it arrived.
	Verified bool `json:"verified,omitempty"`
	// ClaimedUntil is set while a worker has claimed the record, and Deleted if it is retained.
	ClaimedUntil time.Time `json:"claimed_until,omitzero"`
	Deleted      time.Time `json:"deleted,omitzero"`
}

// Body returns the body's exact bytes.
func (r *Record) Body() string {
	if r.Text != nil {
		return *r.Text
	}
	return string(r.Binary)
}

// RecordQuery selects a page of records. The zero value is the oldest ones.
type RecordQuery struct {
	Sender string
	Filter
	// After and Before, if set, bound the ids, and are not included.
	After, Before uint64
	// Limit is the most records. A page of large ones is shorter, so only an empty page is the end.
	Limit  int
	Newest bool
	// Preview, if set, cuts each body to that many bytes.
	Preview int
}

func (q RecordQuery) encode() string {
	query := q.Query()
	setText(query, "sender", q.Sender)
	setNumber(query, "limit", q.Limit)
	setNumber(query, "preview", q.Preview)
	for name, id := range map[string]uint64{"after": q.After, "before": q.Before} {
		if id > 0 {
			query.Set(name, strconv.FormatUint(id, 10))
		}
	}
	if q.Newest {
		query.Set("order", "newest")
	}
	return query.Encode()
}

// RecordSelection names the records that a command is for.
type RecordSelection struct {
	IDs    []uint64 `json:"ids,omitempty"`
	All    bool     `json:"all,omitempty"`
	Sender string   `json:"sender,omitempty"`
	Filter
	// Bound comes from a dry run, and leaves out the records that arrived after that.
	Bound Term `json:"bound,omitempty"`
	// DryRun makes the command count what it would take, and change nothing.
	DryRun bool `json:"dry_run,omitempty"`
}

// Valid reports whether the selection has ids, or else a term or All. Only the last two go with a Sender.
func (s RecordSelection) Valid() bool {
	if len(s.IDs) > 0 {
		return !s.All && s.Sender == ""
	}
	return s.IDs == nil && s.Narrows() || s.All
}

// InboxSummary says how much the inbox holds.
type InboxSummary struct {
	// Records counts those that were asked about.
	Records   uint64 `json:"records"`
	DiskBytes int64  `json:"disk_bytes"`
	MaxSize   int64  `json:"max_size"`
	// Retain is how long deleted records are kept.
	Retain schema.Duration `json:"retain,omitempty"`
	// Senders are the configured ones. With none, any name is taken.
	Senders []string `json:"senders"`
}

// Replayed counts the records that a queue took again, and as Skipped those that none did.
type Replayed struct {
	Result
	Skipped uint64 `json:"skipped"`
}

// DefaultLease is how long a claim lasts if it does not say.
const DefaultLease = 30 * time.Second

// Claim asks for the oldest records that nobody has claimed. Every field is optional.
type Claim struct {
	Sender string `json:"sender,omitempty"`
	// Limit is 1 by default.
	Limit int              `json:"limit,omitempty"`
	Lease *schema.Duration `json:"lease,omitempty"`
	// After leaves out the records up to this id.
	After uint64 `json:"after,omitempty"`
}

// Renewal moves the end of a claim to a Lease from now. A Lease of 0 gives the record up.
type Renewal struct {
	// ClaimedUntil is the end of the claim so far, which shows whose claim it is.
	ClaimedUntil time.Time        `json:"claimed_until"`
	Lease        *schema.Duration `json:"lease,omitempty"`
}

// Renewed has the new end of a claim.
type Renewed struct {
	ClaimedUntil time.Time `json:"claimed_until"`
}

// InboxSummary counts the records that q selects.
func (c *Client) InboxSummary(ctx context.Context, q RecordQuery) (InboxSummary, error) {
	return call[InboxSummary](ctx, c, http.MethodGet, "/api/inbox/summary?"+q.encode(), nil)
}

// RecordPage returns one page of records.
func (c *Client) RecordPage(ctx context.Context, q RecordQuery) ([]Record, error) {
	return call[[]Record](ctx, c, http.MethodGet, "/api/inbox?"+q.encode(), nil)
}

// Records yields every record that q selects, page after page, up to q.Limit if that is set.
func (c *Client) Records(ctx context.Context, q RecordQuery) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for q := q; ; {
			page, err := c.RecordPage(ctx, q)
			if err != nil {
				yield(Record{}, err)
			}
			if len(page) == 0 {
				return
			}
			for _, r := range page {
				if !yield(r, nil) || q.Limit == 1 {
					return
				}
				q.resumeAfter(r.ID)
			}
		}
	}
}

// resumeAfter makes q select what follows a record that it has selected.
func (q *RecordQuery) resumeAfter(id uint64) {
	q.Limit = max(0, q.Limit-1)
	if q.Newest {
		q.Before = id
	} else {
		q.After = id
	}
}

func recordPath(id uint64) string { return "/api/inbox/" + strconv.FormatUint(id, 10) }

// Record returns one waiting record, or with delivered a retained one.
func (c *Client) Record(ctx context.Context, id uint64, delivered bool) (Record, error) {
	return call[Record](ctx, c, http.MethodGet, recordPath(id)+"?"+Filter{Delivered: delivered}.Query().Encode(), nil)
}

// ClaimRecords returns records that no other claim gets until their ClaimedUntil.
func (c *Client) ClaimRecords(ctx context.Context, claim Claim) ([]Record, error) {
	return call[[]Record](ctx, c, http.MethodPost, "/api/inbox/claim", claim)
}

// RenewClaim fails with a conflict if another claim has got the record since.
func (c *Client) RenewClaim(ctx context.Context, id uint64, renewal Renewal) (Renewed, error) {
	return call[Renewed](ctx, c, http.MethodPost, recordPath(id)+"/renew", renewal)
}

// DeleteRecord deletes one record durably.
func (c *Client) DeleteRecord(ctx context.Context, id uint64) error {
	return c.Call(ctx, http.MethodDelete, recordPath(id), nil, nil)
}

// DeleteRecords deletes records durably. An unknown id changes nothing.
func (c *Client) DeleteRecords(ctx context.Context, which RecordSelection, progress Progress) (Result, error) {
	return c.command(ctx, "/api/inbox/delete", which, progress)
}

// ReplayRecords publishes and forwards records again, as their senders are now configured.
func (c *Client) ReplayRecords(ctx context.Context, which RecordSelection, progress Progress) (Replayed, error) {
	report := func(sofar Replayed) {
		if progress != nil {
			progress(sofar.Result)
		}
	}
	return follow(ctx, c, http.MethodPost, "/api/inbox/replay", url.Values{}, which, report)
}
