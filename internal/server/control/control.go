// Package control serves the /api routes that operate queues and the daemon.
// Package ctl has their types and their client.
package control

import (
	"net/http"

	"github.com/bulkhub/bulkhub/ctl"
	"github.com/bulkhub/bulkhub/internal/engine"
	"github.com/bulkhub/bulkhub/internal/ingest"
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
	// Writer checks what is imported against its queue's settings.
	Writer *ingest.Writer
	// Refusals returns the refused requests to a queue, or with "" all.
	Refusals func(queue string) ctl.Refusals
}

// Routes returns the routes, all of which need server.Control.
func Routes(d Daemon) []server.Route {
	onQueue, onSubqueue := on(d.Engine.Queue), on(d.Engine.Subqueue)
	dead, remove := (*engine.Queue).SelectDead, (*engine.Selected).Remove
	return []server.Route{
		{Pattern: "GET /api/status", Handle: d.status},
		{Pattern: "GET /api/queues", Handle: d.queues},
		{Pattern: "GET /api/queues/{name}", Handle: onQueue(d.queueStatus)},
		{Pattern: "GET /api/queues/{name}/items", Handle: onQueue(list((*engine.Queue).Select))},
		{Pattern: "GET /api/queues/{name}/count", Handle: onQueue(tally((*engine.Queue).Select, (*engine.Selected).Count))},
		{Pattern: "GET /api/queues/{name}/attempts", Handle: onQueue(attempts)},
		{Pattern: "POST /api/queues/{name}/drain", Handle: onQueue(drain)},
		{Pattern: "POST /api/queues/{name}/move", Handle: onQueue(d.move)},
		{Pattern: "POST /api/queues/{name}/remove", Handle: onQueue(take((*engine.Queue).Select, remove))},
		{Pattern: "POST /api/queues/{name}/resend", Handle: onQueue(d.resend)},
		{Pattern: "POST /api/queues/{name}/import", Handle: onQueue(d.importItems)},
		{Pattern: "GET /api/queues/{name}/dead", Handle: onQueue(list(dead))},
		{Pattern: "GET /api/queues/{name}/dead/count", Handle: onQueue(tally(dead, (*engine.Selected).Count))},
		{Pattern: "GET /api/queues/{name}/dead/summary", Handle: onQueue(tally(dead, (*engine.Selected).Summary))},
		{Pattern: "POST /api/queues/{name}/dead/replay", Handle: onQueue(take(dead, (*engine.Selected).Replay))},
		{Pattern: "POST /api/queues/{name}/dead/purge", Handle: onQueue(take(dead, remove))},
		{Pattern: "GET /api/subqueues/{name}", Handle: onSubqueue(d.subqueueDetail)},
		{Pattern: "GET /api/subqueues/{name}/items", Handle: onSubqueue(list((*engine.Subqueue).Select))},
		{Pattern: "POST /api/subqueues/{name}/stop", Handle: onSubqueue(order((*engine.Subqueue).Stop))},
		{Pattern: "POST /api/subqueues/{name}/start", Handle: onSubqueue(order((*engine.Subqueue).Start))},
		{Pattern: "POST /api/subqueues/{name}/start-one", Handle: onSubqueue(order((*engine.Subqueue).StartOne))},
		{Pattern: "POST /api/subqueues/{name}/pop", Handle: onSubqueue(pop)},
		{Pattern: "POST /api/subqueues/{name}/skip", Handle: onSubqueue(skip)},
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
