// Package control serves the /api routes that operate queues and the daemon.
// Package ctl has their types and their client.
package control

import (
	"net/http"
	"strconv"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/server"
)

// maxRequest has room for more ids than a command line does.
const maxRequest = 4 << 20

// Daemon is what the routes operate.
type Daemon struct {
	Engine *engine.Engine
	// Reload applies the configuration file.
	Reload     func() error
	AdminToken func() string
}

// Routes returns the routes, all of which need server.Control.
func Routes(d Daemon) []server.Route {
	onQueue, onSubqueue := on(d.Engine.Queue), on(d.Engine.Subqueue)
	return []server.Route{
		{Pattern: "GET /api/queues", Handle: d.queues},
		{Pattern: "GET /api/queues/{name}", Handle: onQueue(queueStatus)},
		{Pattern: "GET /api/queues/{name}/items", Handle: onQueue(export)},
		{Pattern: "POST /api/queues/{name}/drain", Handle: onQueue(drain)},
		{Pattern: "POST /api/queues/{name}/move", Handle: onQueue(d.move)},
		{Pattern: "GET /api/queues/{name}/dead", Handle: onQueue(deadLetters)},
		{Pattern: "POST /api/queues/{name}/dead/replay", Handle: onQueue(removeDead(engine.DeadLetters.Replay))},
		{Pattern: "POST /api/queues/{name}/dead/purge", Handle: onQueue(removeDead(engine.DeadLetters.Purge))},
		{Pattern: "GET /api/subqueues/{name}", Handle: onSubqueue(subqueueDetail)},
		{Pattern: "GET /api/subqueues/{name}/items", Handle: onSubqueue(head)},
		{Pattern: "POST /api/subqueues/{name}/stop", Handle: onSubqueue(order((*engine.Subqueue).Stop))},
		{Pattern: "POST /api/subqueues/{name}/start", Handle: onSubqueue(order((*engine.Subqueue).Start))},
		{Pattern: "POST /api/subqueues/{name}/start-one", Handle: onSubqueue(order((*engine.Subqueue).StartOne))},
		{Pattern: "POST /api/subqueues/{name}/pop", Handle: onSubqueue(pop)},
		{Pattern: "POST /api/subqueues/{name}/clear", Handle: onSubqueue(clearItems)},
		{Pattern: "POST /api/reload", Handle: d.reload},
		{Pattern: "GET /api/token", Handle: d.token},
	}
}

// handler serves a request about the queue or subqueue in its path.
type handler[T any] func(http.ResponseWriter, *http.Request, T) error

func on[T any](find func(name string) (T, error)) func(handler[T]) func(http.ResponseWriter, *http.Request) error {
	return func(handle handler[T]) func(http.ResponseWriter, *http.Request) error {
		return func(w http.ResponseWriter, r *http.Request) error {
			found, err := find(r.PathValue("name"))
			if err != nil {
				return err
			}
			return server.Explain(handle(w, r, found))
		}
	}
}

func (d Daemon) reload(w http.ResponseWriter, _ *http.Request) error {
	return server.Reply(w, struct{}{}, d.Reload())
}

func (d Daemon) token(w http.ResponseWriter, _ *http.Request) error {
	return server.Reply(w, ctl.Token{Token: d.AdminToken()}, nil)
}

// limitOf returns ?limit, or 0 if there is none.
func limitOf(r *http.Request) (uint64, error) {
	query := r.URL.Query()
	if !query.Has("limit") {
		return 0, nil
	}
	limit, err := strconv.ParseUint(query.Get("limit"), 10, 64)
	if err != nil || limit == 0 {
		return 0, fault.New(fault.Invalid, "limit must be a whole number, 1 or more")
	}
	return limit, nil
}
