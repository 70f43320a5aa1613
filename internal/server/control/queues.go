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

// takeFirst serves a command that takes a subqueue's first item out, and answers with that item.
func takeFirst(take func(*engine.Subqueue, context.Context) (queue.Item, error)) handler[*engine.Subqueue] {
	return func(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
		item, err := take(s, r.Context())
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
}

func clearItems(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	n, err := s.Clear(r.Context())
	return server.Reply(w, ctl.Count{Count: n}, withCount(err, n))
}
