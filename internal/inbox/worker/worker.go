// Package worker works off an inbox: it gives each record to a function, and
// deletes it once that has succeeded.
package worker

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/backoff"
	"github.com/bulkhub/bulkhub/internal/base/fault"
)

// pollEvery is how often an idle Worker looks for records.
const pollEvery = 200 * time.Millisecond

// reconnect is the wait for a daemon that is away.
var reconnect = backoff.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}

// Inbox is the part of a *ctl.Client that a Worker uses.
type Inbox interface {
	RecordPage(context.Context, ctl.RecordQuery) ([]ctl.Record, error)
	Record(ctx context.Context, id uint64) (ctl.Record, error)
	DeleteRecords(context.Context, ctl.RecordSelection) (uint64, error)
}

// Worker handles one record at a time, oldest first. One that fails waits out a
// back-off of its own while the others go on.
type Worker struct {
	Inbox  Inbox
	Sender string // "" is all of them
	Handle func(ctl.Record) error
	Retry  backoff.Backoff
	// Once tries each record once, and ends when there are no more.
	Once bool
	// Report is told of each try, and Away of each time that the daemon cannot be reached.
	Report func(Outcome)
	Away   func(error)

	after   uint64    // the last id that has had a try
	failed  []failure // by when they are due
	reached bool
}

// Outcome is the result of one try. Without an Err, the record has been deleted.
type Outcome struct {
	ID  uint64
	Err error
	// RetryIn is 0 if no other try follows.
	RetryIn time.Duration
}

type failure struct {
	id    uint64
	count int
	due   time.Time
}

// Run returns nil when ctx ends, after finishing the record in hand.
func (w *Worker) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		var page []ctl.Record
		err := w.persist(ctx, func() (err error) {
			page, err = w.Inbox.RecordPage(ctx, ctl.RecordQuery{Sender: w.Sender, After: w.after})
			return err
		})
		// Each new record is followed by at most one retry, so neither kind starves the other.
		for i := 0; err == nil && ctx.Err() == nil && i < len(page); i++ {
			w.after = page[i].ID
			if err := w.try(ctx, page[i], 0); err != nil {
				return err
			}
			_, err = w.retry(ctx)
		}
		if err == nil && len(page) == 0 {
			if w.Once {
				return nil
			}
			var retried bool
			if retried, err = w.retry(ctx); !retried && err == nil {
				sleep(ctx, pollEvery)
			}
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// retry tries the record that is most overdue, and reports whether there was one.
func (w *Worker) retry(ctx context.Context) (bool, error) {
	if len(w.failed) == 0 || w.failed[0].due.After(time.Now()) || ctx.Err() != nil {
		return false, nil
	}
	f := w.failed[0]
	w.failed = w.failed[1:]
	var r ctl.Record
	err := w.persist(ctx, func() (err error) {
		r, err = w.Inbox.Record(ctx, f.id)
		return err
	})
	switch {
	case fault.Is(err, fault.NotFound): // An operator has deleted it.
		return true, nil
	case err != nil:
		return true, err
	}
	return true, w.try(ctx, r, f.count)
}

func (w *Worker) try(ctx context.Context, r ctl.Record, failures int) error {
	outcome := Outcome{ID: r.ID, Err: w.Handle(r)}
	switch {
	case outcome.Err == nil:
		if err := w.delete(ctx, r.ID); err != nil {
			return err
		}
	case !w.Once && ctx.Err() == nil:
		outcome.RetryIn = w.Retry.After(failures + 1)
		f := failure{r.ID, failures + 1, time.Now().Add(outcome.RetryIn)}
		w.failed = slices.Insert(w.failed, sort.Search(len(w.failed), func(i int) bool { return w.failed[i].due.After(f.due) }), f)
	}
	w.Report(outcome)
	return nil
}

// delete outlasts ctx, or a stop would have the record handled twice.
func (w *Worker) delete(ctx context.Context, id uint64) error {
	err := w.persist(ctx, func() error {
		ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), 30*time.Second, fault.New(fault.Timeout, "hubd did not answer"))
		defer cancel()
		_, err := w.Inbox.DeleteRecords(ctx, ctl.RecordSelection{IDs: []uint64{id}})
		return err
	})
	if err == nil || fault.Is(err, fault.NotFound) {
		return nil
	}
	return fault.New(fault.From(err).Code, "record %d was handled but not deleted, so it will be handled again: %v", id, err)
}

// persist rides out a restart of the daemon. One that was never reached is more likely a wrong address.
func (w *Worker) persist(ctx context.Context, call func() error) error {
	for failures := 1; ; failures++ {
		err := call()
		away := fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Timeout)
		if w.reached = w.reached || err == nil; !away || !w.reached || w.Once || ctx.Err() != nil {
			return err
		}
		if failures == 1 {
			w.Away(err)
		}
		sleep(ctx, reconnect.After(failures))
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
