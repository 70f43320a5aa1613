package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/bulkhub/bulkhub/batcher"
	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/queue"
)

// keptAttempts is how many requests a subqueue remembers.
const keptAttempts = 50

// attemptRecord is one request. It is small, since ten thousand queues may each keep fifty.
type attemptRecord struct {
	began         int64
	took          time.Duration
	firstID       queue.ID
	url           string
	reason        unique.Handle[string] // Many queues fail for the same one.
	items, status int32
}

// recentAttempts is a ring of a subqueue's last requests.
type recentAttempts struct {
	mu      sync.Mutex
	records []attemptRecord
	oldest  int
}

func (r *recentAttempts) add(record attemptRecord) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.records); n > 0 && r.records[n-1].url == record.url {
		record.url = r.records[n-1].url // The records share one copy, although the sender may have been made anew.
	}
	if len(r.records) < keptAttempts {
		r.records = append(r.records, record)
		return
	}
	r.records[r.oldest] = record
	r.oldest = (r.oldest + 1) % keptAttempts
}

// attempts returns the subqueue's last requests, oldest first.
func (w *worker) attempts() []ctl.Attempt {
	r := &w.recent
	r.mu.Lock()
	records := slices.Concat(r.records[r.oldest:], r.records[:r.oldest])
	r.mu.Unlock()

	attempts := make([]ctl.Attempt, len(records))
	for i, record := range records {
		attempts[i] = ctl.Attempt{
			Time: time.Unix(0, record.began).UTC(), Subqueue: w.sub.name, URL: record.url,
			Status: int(record.status), Seconds: record.took.Seconds(),
			Items: int(record.items), FirstID: record.firstID.String(), Error: record.reason.Value(),
		}
	}
	return attempts
}

// recordingSender records each batch's requests, and reports how long it takes.
type recordingSender struct {
	batcher.Sender
	worker *worker
}

// Send implements batcher.Sender.
func (s recordingSender) Send(ctx context.Context, items []queue.Item) batcher.Result {
	began := time.Now()
	result := s.Sender.Send(ctx, items)
	q := s.worker.queue
	if report := q.engine.Sent; report != nil {
		report(q.id, time.Since(began))
	}
	for _, request := range result.Requests {
		s.worker.recent.add(attemptRecord{
			began: request.Began.UnixNano(), took: request.Took, firstID: items[0].ID,
			url: request.URL, reason: unique.Make(request.Reason),
			items: int32(cmp.Or(result.Taken, len(items))), status: int32(request.Status),
		})
	}
	return result
}
