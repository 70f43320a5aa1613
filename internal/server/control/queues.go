package control

import (
	"context"
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server"
)

func (d Daemon) queues(w http.ResponseWriter, r *http.Request) error {
	return server.Reply(w, d.Engine.Statuses(r.Context()), r.Context().Err())
}

func queueStatus(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	status, err := q.Status(r.Context())
	return server.Reply(w, status, err)
}

func export(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	return streamItems(w, r, q.Export(r.Context()))
}

func drain(w http.ResponseWriter, r *http.Request, q *engine.Queue) error {
	return server.Reply(w, struct{}{}, q.Drain(r.Context()))
}

func (d Daemon) move(w http.ResponseWriter, r *http.Request, from *engine.Queue) error {
	var request ctl.MoveRequest
	if err := server.ReadJSON(r, maxRequest, &request); err != nil {
		return err
	}
	to, err := d.Engine.Queue(request.To)
	if err != nil {
		return err
	}
	n, err := from.MoveTo(r.Context(), to)
	return replyCount(w, n, err)
}

// replyCount answers an order that takes items out, which can fail half way.
func replyCount(w http.ResponseWriter, n uint64, err error) error {
	if err = server.Explain(err); err != nil && n > 0 {
		return fault.New(fault.From(err).Code, "%v (%d done before that)", err, n)
	}
	return server.Reply(w, ctl.Count{Count: n}, err)
}

func subqueueDetail(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	status, err := s.Queue().Status(r.Context())
	if err != nil {
		return err
	}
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

func head(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	return streamItems(w, r, s.Items(r.Context()))
}

func pop(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	item, err := s.Pop(r.Context())
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(appendItem(nil, &item)) // The caller has gone.
	return nil
}

func clearItems(w http.ResponseWriter, r *http.Request, s *engine.Subqueue) error {
	n, err := s.Clear(r.Context())
	return replyCount(w, n, err)
}
