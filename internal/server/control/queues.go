package control

import (
	"context"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/auth"
	"github.com/bulkhub/bulkhub/queue"
)

func (d Daemon) status(w http.ResponseWriter, _ *http.Request) error {
	status := d.Engine.Daemon()
	status.Refusals = d.Refusals("")
	return server.Reply(w, status, nil)
}

func (d Daemon) queues(w http.ResponseWriter, r *http.Request) error {
	all := d.Engine.Statuses(r.Context())
	if err := r.Context().Err(); err != nil {
		return err
	}
	for i := range all {
		all[i].Refusals = d.Refusals(all[i].ID)
	}
	return server.Reply(w, all, nil)
}

func (d Daemon) queueStatus(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	status, err := q.Status(r.Context())
	status.Refusals = d.Refusals(q.ID())
	return server.Reply(w, status, err)
}

func drain(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	return server.Reply(w, struct{}{}, q.Drain(r.Context()))
}

func (d Daemon) subqueueDetail(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	status, err := s.Queue().Status(r.Context())
	if err != nil {
		return err
	}
	status.Refusals = d.Refusals(status.ID)
	for _, detail := range status.Details() {
		if detail.Name == s.Name() {
			return server.Reply(w, detail, nil)
		}
	}
	return fault.New(fault.NotFound, "subqueue %s has just gone; see `hubctl status`", s.Name())
}

func order(give func(*engine.Subqueue, context.Context) error) handler[*engine.Subqueue] {
	return func(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
		if err := give(s, r.Context()); err != nil {
			return err
		}
		status, err := s.Status(r.Context())
		return server.Reply(w, status, err)
	}
}

func attempts(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	recent, err := q.Attempts(r.Context())
	return server.Reply(w, recent, err)
}

func pop(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	if _, err := server.Query(r); err != nil {
		return err
	}
	item, err := s.Pop(r.Context())
	return replyItem(w, r, item, err)
}

// skip takes ?id, the item that the caller has seen at the head.
func skip(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	query, err := server.Query(r, "id")
	if err != nil {
		return err
	}
	var only *queue.ID
	if query.Has("id") {
		id, err := queue.ParseID(query.Get("id"))
		if err != nil {
			return fault.New(fault.Invalid, "%v", err)
		}
		only = &id
	}
	item, err := s.Skip(r.Context(), only)
	return replyItem(w, r, item, err)
}

func replyItem(w http.ResponseWriter, r *http.Request, item queue.Item, err error) error {
	if err != nil {
		return err
	}
	if auth.FromDashboard(r) {
		item = masked(item)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(appendItem(nil, &item)) // The caller has gone.
	return nil
}

func clearItems(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	if _, err := server.Query(r); err != nil {
		return err
	}
	n, err := s.Clear(r.Context())
	return server.Reply(w, ctl.Count{Count: n}, withCount(err, n, false))
}
