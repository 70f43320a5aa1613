package inbox

import (
	"context"
	"fmt"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/inbox/store"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/internal/server/control"
	"github.com/bulkhub/bulkhub/schema"
)

// replaySelected publishes and forwards records again, as their senders are now configured.
func (in *inbox) replaySelected(w http.ResponseWriter, r *http.Request) error {
	c, err := in.readCommand(w, r)
	if err != nil {
		return server.Explain(err)
	}
	c.query.Limit = maxLimit
	return control.Follow(w, r, func(progress ctl.Progress) (done ctl.Replayed, err error) {
		done.Result, err = c.eachPage(r.Context(), progress, func(page []store.Record) (uint64, error) {
			taken, err := c.replayPage(r.Context(), page)
			done.Skipped += uint64(len(page)) - taken
			return taken, err
		})
		if c.dryRun {
			return done, err
		}
		return done, withCount(err, done.Count, "replayed")
	})
}

// replayPage makes one Write of the records, and returns how many of them a queue
// took. A record that was named by its id and that no queue takes is an error.
func (c *command) replayPage(ctx context.Context, records []store.Record) (taken uint64, _ error) {
	write := c.in.Writer.Begin(auth.Daemon)
	defer write.Close()
	var notKept []store.Record
	for _, r := range records {
		s := routingOf(write, r.Meta.Sender)
		outcome, err := c.in.addAgain(write, &s, &r)
		if err != nil {
			return 0, err
		}
		if !outcome.taken {
			if c.query.IDs != nil {
				return 0, errNotTaken(&s, &r, outcome.noEvent)
			}
			continue
		}
		taken++
		if !s.Keep && outcome.noEvent == nil && !c.query.Retained {
			notKept = append(notKept, r)
		}
	}
	if c.dryRun {
		return taken, nil
	}
	if err := write.Commit(); err != nil {
		return 0, err
	}
	_, err := c.in.deleteRecords(ctx, notKept, false)
	return taken, err
}

type replayOutcome struct {
	// taken says that a queue got the record, as an event or as a forward.
	taken bool
	// noEvent is why it cannot be an event.
	noEvent error
}

func (in *inbox) addAgain(write *ingest.Write, s *schema.Sender, r *store.Record) (replayOutcome, error) {
	// A body that is no event would fail the whole Write, so it is tried alone first.
	trial := in.Writer.Begin(auth.Daemon)
	noEvent, err := in.tryEvents(trial, s, &r.Item)
	subscribed := trial.Queues() > 0
	trial.Close()
	if err == nil && subscribed {
		err = in.addEvents(write, s, &r.Item)
	}
	if err == nil {
		err = addForward(write, s, &r.Item)
	}
	return replayOutcome{taken: subscribed || s.Forward != nil, noEvent: noEvent}, err
}

func errNotTaken(s *schema.Sender, r *store.Record, noEvent error) error {
	why := fmt.Sprintf("give inbox.senders.%s a `publish` or a `forward`, and reload", r.Meta.Sender)
	if noEvent != nil {
		why = fmt.Sprintf("it cannot be an event: %v", noEvent)
	} else if s.Publish != nil {
		why = fmt.Sprintf("nothing subscribes to the type %q with its tags, or `where` leaves it out", s.Publish.Type)
	}
	return fault.New(fault.Conflict, "no queue takes record %d: %s", r.Number, why)
}
