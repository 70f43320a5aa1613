package ctl

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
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
	// After and Before, if set, bound the ids, and are not included.
	After, Before uint64
	// Limit is the most records. A page of large ones is shorter, so only an empty page is the end.
	Limit  int
	Newest bool
	// Preview, if set, cuts each body to that many bytes.
	Preview int
}

func (q RecordQuery) encode() string {
	values := url.Values{}
	for name, n := range map[string]uint64{"after": q.After, "before": q.Before, "limit": uint64(q.Limit), "preview": uint64(q.Preview)} {
		if n > 0 {
			values.Set(name, strconv.FormatUint(n, 10))
		}
	}
	if q.Sender != "" {
		values.Set("sender", q.Sender)
	}
	if q.Newest {
		values.Set("order", "newest")
	}
	return values.Encode()
}

// RecordSelection names records: by their ids, or All, which Sender may narrow.
type RecordSelection struct {
	IDs    []uint64 `json:"ids,omitempty"`
	All    bool     `json:"all,omitempty"`
	Sender string   `json:"sender,omitempty"`
}

// InboxSummary says how much the inbox holds.
type InboxSummary struct {
	// Records counts those of the sender that was asked about, or all.
	Records   uint64 `json:"records"`
	DiskBytes int64  `json:"disk_bytes"`
	MaxSize   int64  `json:"max_size"`
	// Senders are the configured ones. With none, any name is taken.
	Senders []string `json:"senders"`
}

// Replayed counts the records that a queue took again, and those that none did.
type Replayed struct {
	Count   uint64 `json:"count"`
	Skipped uint64 `json:"skipped"`
}

// InboxSummary counts a sender's records, or with "" all.
func (c *Client) InboxSummary(ctx context.Context, sender string) (InboxSummary, error) {
	return call[InboxSummary](ctx, c, http.MethodGet, "/api/inbox/summary?"+RecordQuery{Sender: sender}.encode(), nil)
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
				if q.Limit = max(0, q.Limit-1); q.Newest {
					q.Before = r.ID
				} else {
					q.After = r.ID
				}
			}
		}
	}
}

func recordPath(id uint64) string { return "/api/inbox/" + strconv.FormatUint(id, 10) }

// Record returns one record.
func (c *Client) Record(ctx context.Context, id uint64) (Record, error) {
	return call[Record](ctx, c, http.MethodGet, recordPath(id), nil)
}

// DeleteRecords deletes records durably, and returns how many. An unknown id changes nothing.
func (c *Client) DeleteRecords(ctx context.Context, which RecordSelection) (uint64, error) {
	n, err := call[Count](ctx, c, http.MethodPost, "/api/inbox/delete", which)
	return n.Count, err
}

// ReplayRecords publishes and forwards records again, as their senders are now configured.
func (c *Client) ReplayRecords(ctx context.Context, which RecordSelection) (Replayed, error) {
	return call[Replayed](ctx, c, http.MethodPost, "/api/inbox/replay", which)
}
