package inbox

import (
	"context"
	"fmt"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/schema"
)

// replay hands records to queues again, a page at a time, as their senders are now configured.
func (in *inbox) replay(ctx context.Context, which ctl.RecordSelection) (done ctl.Replayed, _ error) {
	q := query{Sender: which.Sender, Before: in.store.log.End().Items + 1, Limit: maxLimit}
	for ids := which.IDs; which.All || len(ids) > 0; {
		var records []record
		var err error
		if which.All {
			records, err = in.store.page(ctx, q)
		} else if records, err = in.store.get(ctx, ids...); err == nil {
			ids = ids[len(records):]
		}
		if err == nil && len(records) == 0 {
			break
		}
		if err == nil {
			q.After = records[len(records)-1].number()
			err = in.replayPage(ctx, records, !which.All, &done)
		}
		if err != nil && done.Count > 0 {
			return done, fmt.Errorf("after %d records were replayed: %w", done.Count, err)
		} else if err != nil {
			return done, err
		}
	}
	return done, nil
}

// replayPage makes one Write of the records. With strict, one that no queue takes is an error.
func (in *inbox) replayPage(ctx context.Context, records []record, strict bool, done *ctl.Replayed) error {
	write := in.Writer.Begin(auth.Daemon)
	defer write.Close()
	var taken uint64
	var spent []uint64
	for _, r := range records {
		s := new(routingOf(write, r.sender()))
		// A body that is no event would abort the whole Write, so it is tried alone first.
		trial := in.Writer.Begin(auth.Daemon)
		unfit, err := in.addEvents(trial, s, r)
		published := trial.Queues() > 0
		trial.Close()
		if published {
			err = in.parseInto(write, s, r)
		}
		if err == nil {
			err = in.addForward(write, s, r)
		}
		switch {
		case err != nil:
			return err
		case published || s.Forward != nil:
			if taken++; !s.Keep && unfit == nil {
				spent = append(spent, r.number())
			}
		case strict:
			return errUntaken(s, r, unfit)
		}
	}
	if err := write.Commit(); err != nil {
		return err
	}
	done.Count, done.Skipped = done.Count+taken, done.Skipped+uint64(len(records))-taken
	_, err := in.store.deleteAny(ctx, spent)
	return err
}

func errUntaken(s *schema.Sender, r record, unfit error) error {
	why := fmt.Sprintf("give inbox.senders.%s a `publish` or a `forward`, and reload", r.sender())
	if unfit != nil {
		why = fmt.Sprintf("it cannot be an event: %v", unfit)
	} else if s.Publish != nil {
		why = fmt.Sprintf("nothing subscribes to the type %q with its tags", s.Publish.Type)
	}
	return fault.New(fault.Conflict, "no queue takes record %d: %s", r.number(), why)
}
