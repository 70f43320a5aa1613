package inbox

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/control"
	"github.com/bulkhub/bulkhub/queue"
)

func (in *inbox) deleteOne(w http.ResponseWriter, r *http.Request) error {
	s, _, err := in.readOne(w, r, deleteParameters)
	if err != nil {
		return err
	}
	if err := in.deleteByID(r.Context(), s); err != nil {
		return server.Explain(err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// deleteByID reads the record only if it must know the sender.
func (in *inbox) deleteByID(ctx context.Context, s *selector) error {
	q := s.query
	if q.Visible == nil && in.onDelete == nil {
		_, err := in.store.Delete(ctx, store.Deletion{IDs: q.IDs, Retained: q.Retained, Strict: true})
		return err
	}
	record, err := s.one(ctx)
	if err != nil {
		return err
	}
	_, err = in.deleteRecords(ctx, []store.Record{record}, q.Retained)
	return err
}

func (in *inbox) deleteSelected(w http.ResponseWriter, r *http.Request) error {
	c, err := in.readCommand(w, r)
	if err != nil {
		return server.Explain(err)
	}
	return control.Follow(w, r, func(progress ctl.Progress) (ctl.Result, error) {
		ctx := r.Context()
		c.query.NumbersOnly = c.dryRun || c.query.Retained || in.onDelete == nil
		result, err := c.eachPage(ctx, progress, func(page []store.Record) (uint64, error) {
			if c.dryRun {
				return uint64(len(page)), nil
			}
			return in.deleteRecords(ctx, page, c.query.Retained)
		})
		if c.dryRun {
			return result, err
		}
		if c.query.IDs == nil {
			in.store.Reclaim(ctx)
			in.Logger.Info("records of the inbox were deleted", "caller", server.CallerOf(w).Name,
				"sender", c.query.Sender, "records", result.Count, "error", err)
		}
		return result, withCount(err, result.Count, "deleted")
	})
}

// deleteRecords deletes those of the records that still exist, and returns how many.
// The events of on_delete are stored first, so no deletion lacks its event. After
// a failure in between, the next try at the deletion repeats the event, with the same id.
func (in *inbox) deleteRecords(ctx context.Context, records []store.Record, retained bool) (uint64, error) {
	if in.onDelete != nil && !retained && len(records) > 0 {
		if err := in.publishDeletions(records); err != nil {
			return 0, fmt.Errorf("inbox.on_delete cannot be published, so the records stay: %w", err)
		}
		ctx = context.WithoutCancel(ctx) // The events have announced the deletion.
	}
	return in.store.Delete(ctx, store.Deletion{IDs: store.Numbers(records), Retained: retained})
}

// deletionEvent is what on_delete publishes.
type deletionEvent struct {
	ID     uint64 `json:"id"`
	Sender string `json:"sender"`
}

func (in *inbox) publishDeletions(records []store.Record) error {
	write := in.Writer.Begin(auth.Daemon)
	defer write.Close()
	route, err := write.Topic(*in.onDelete)
	if err != nil {
		return err
	}
	events := make([]queue.Item, len(records))
	for i, r := range records {
		data, _ := json.Marshal(deletionEvent{r.Number, r.Meta.Sender}) // A number and a string always encode.
		events[i] = queue.Item{Kind: queue.JSON, Data: data}
		write.IDs = ingest.DerivedIDs(r.ID.Append(nil), data)
		write.Stamp(events[i : i+1])
	}
	if err := write.Add(route, events); err != nil {
		return err
	}
	return write.Commit()
}
