package control

import (
	"cmp"
	"context"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/selection"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
)

// selector picks items in a queue or a subqueue.
type selector[T any] func(T, ctl.Selection) (*engine.Selected, error)

// action does something with the items that were picked.
type action[R any] func(*engine.Selected, context.Context, ctl.Progress) (R, error)

// selectByQuery picks the items that a request's query selects.
func selectByQuery[T any](r *http.Request, pick selector[T], in T) (*engine.Selected, error) {
	query, err := server.Query(r, "where", "match", "since", "until", "cause", "delivered", "bound", "id",
		"limit", "after", "preview", "progress")
	if err != nil {
		return nil, err
	}
	which, err := selection.FromQuery(query)
	if err != nil {
		return nil, err
	}
	return pick(in, which)
}

// list serves a stream of items.
func list[T any](pick selector[T]) handler[T] {
	return func(w http.ResponseWriter, r *http.Request, in T) error {
		selected, err := selectByQuery(r, pick, in)
		if err != nil {
			return err
		}
		query := r.URL.Query()
		var next func() string
		if query.Has("after") {
			next = selected.After
		}
		items := selected.Items(r.Context(), query.Get("after"))
		if auth.FromDashboard(r) {
			items = allMasked(items)
		}
		return streamItems(w, query, items, next)
	}
}

// tally serves a count or a summary.
func tally[R any](pick selector[*engine.Queue], count action[R]) handler[*engine.Queue] {
	return func(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
		selected, err := selectByQuery(r, pick, q)
		if err != nil {
			return err
		}
		return Follow(w, r, func(report ctl.Progress) (R, error) { return count(selected, r.Context(), report) })
	}
}

// take serves a command whose body is a selection.
func take(pick selector[*engine.Queue], do action[ctl.Result]) handler[*engine.Queue] {
	return func(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
		var which ctl.Selection
		if err := server.ReadJSON(r, maxRequest, &which); err != nil {
			return err
		}
		if err := requireSelection(which); err != nil {
			return err
		}
		selected, err := pick(q, which)
		if err != nil {
			return err
		}
		return runCommand(w, r, selected, do)
	}
}

func requireSelection(which ctl.Selection) error {
	if which.All && len(which.IDs) > 0 || !which.All && !which.Narrows() {
		return fault.New(fault.Invalid, `give either {"ids":[…]} or {"all":true}, or a selection such as {"where":"…"}`)
	}
	return nil
}

func (d Daemon) move(w http.ResponseWriter, r *http.Request, from *engine.Queue) error {
	var request ctl.MoveRequest
	if err := server.ReadJSON(r, maxRequest, &request); err != nil {
		return err
	}
	if request.IDs != nil && len(request.IDs) == 0 {
		return fault.New(fault.Invalid, "the list of ids is empty; leave it out to move every item")
	}
	return d.transfer(w, r, from, request, (*engine.Selected).MoveTo)
}

func (d Daemon) resend(w http.ResponseWriter, r *http.Request, from *engine.Queue) error {
	var request ctl.MoveRequest
	if err := server.ReadJSON(r, maxRequest, &request); err != nil {
		return err
	}
	if err := requireSelection(request.Selection); err != nil {
		return err
	}
	request.To, request.Delivered = cmp.Or(request.To, from.ID()), true
	return d.transfer(w, r, from, request, (*engine.Selected).Resend)
}

// transfer serves a command that stores items of one queue in another.
func (d Daemon) transfer(
	w http.ResponseWriter, r *http.Request, from *engine.Queue, request ctl.MoveRequest,
	do func(*engine.Selected, context.Context, *engine.Queue, ctl.Progress) (ctl.Result, error),
) error {
	to, err := d.Engine.Queue(request.To)
	if err != nil {
		return err
	}
	selected, err := from.Select(request.Selection)
	if err != nil {
		return err
	}
	selected.CheckRequeue = d.Writer.CheckRequeue
	doTo := func(s *engine.Selected, ctx context.Context, report ctl.Progress) (ctl.Result, error) {
		return do(s, ctx, to, report)
	}
	return runCommand(w, r, selected, doTo)
}

func runCommand(w http.ResponseWriter, r *http.Request, selected *engine.Selected, do action[ctl.Result]) error {
	return Follow(w, r, func(report ctl.Progress) (ctl.Result, error) {
		result, err := do(selected, r.Context(), report)
		return result, withCount(err, result.Count, selected.IsDryRun())
	})
}

// withCount adds to the error of a command that failed half way how far it had come, or would come. err may be nil.
func withCount(err error, done uint64, dryRun bool) error {
	if err == nil || done == 0 {
		return err
	}
	err = server.Explain(err)
	if dryRun {
		return fault.New(fault.From(err).Code, "%v (%d would be done before that)", err, done)
	}
	return fault.New(fault.From(err).Code, "%v (%d done before that)", err, done)
}
