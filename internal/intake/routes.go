package intake

import (
	"net/http"
	"strconv"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/schema"
)

// Target returns a queue that may be published to by its id, with its settings.
func Target(e *engine.Engine, id string) (*engine.Queue, *schema.Queue, error) {
	q, err := e.Queue(id)
	if err != nil {
		return nil, nil, err
	}
	config := q.Config()
	if config == nil {
		return nil, nil, fault.New(fault.NotFound, "the queue %q is no longer configured, and takes no events", id)
	}
	return q, config, nil
}

// SplitParam returns the value of ?split=.
func SplitParam(r *http.Request) string {
	if r.URL.RawQuery == "" {
		return ""
	}
	return r.URL.Query().Get("split")
}

var jsonType = []string{"application/json"}

// Routes returns POST /queues/{id}, with or without a final slash.
func Routes(e *engine.Engine, bodies *server.Bodies) []server.Route {
	publish := func(w http.ResponseWriter, r *http.Request) error {
		q, config, err := Target(e, r.PathValue("id"))
		if err != nil {
			return err
		}
		mode, err := split.ModeFor(config, SplitParam(r))
		if err != nil {
			return err
		}
		body, err := bodies.Read(w, r)
		if err != nil {
			return err
		}
		defer body.Release()
		n, err := Events{Body: body.Bytes, Mode: mode, IDs: IDsFor(r, body.Bytes)}.Publish(q)
		if err != nil {
			return err
		}
		w.Header()["Content-Type"] = jsonType
		w.WriteHeader(http.StatusAccepted)
		answer := strconv.AppendInt(append(make([]byte, 0, 32), `{"accepted":`...), int64(n), 10)
		_, _ = w.Write(append(answer, "}\n"...)) // The events are stored whether or not the publisher hears it.
		return nil
	}
	return []server.Route{
		{Pattern: "POST /queues/{id}", Access: server.Publish, Handle: publish},
		{Pattern: "POST /queues/{id}/{$}", Access: server.Publish, Handle: publish},
	}
}
