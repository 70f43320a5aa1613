// Package otlp takes OpenTelemetry logs over HTTP, in protobuf or JSON, and makes an event of each record.
package otlp

import (
	"context"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhub/bulkhub/internal/base/fault"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
	"github.com/bulkhub/bulkhub/internal/server/bodies"
	"github.com/bulkhub/bulkhub/internal/source/endpoint"
	"github.com/bulkhub/bulkhub/internal/topology"
	"github.com/bulkhub/bulkhub/queue"
)

type source struct {
	*feature.Daemon
	// decoding bounds the memory of decoded requests, which is many times that of their bodies.
	decoding *semaphore.Weighted
}

type handler func(http.ResponseWriter, *http.Request) error

// Routes returns POST /v1/logs under each queue and each endpoint.
func Routes(d *feature.Daemon) feature.Routes {
	s := source{Daemon: d, decoding: semaphore.NewWeighted(maxElements)}
	routes := feature.Routes{
		{Pattern: "POST /queues/{id}/v1/logs", Access: server.Publish, Handle: inOTLPForm(s.exportToQueue)},
		{Pattern: "POST /publish/{id}/v1/logs", AccessFor: endpoint.AccessFor, Handle: inOTLPForm(s.exportToEndpoint)},
	}
	// An SDK that is given one base URL sends these there too.
	for _, signal := range []string{"traces", "metrics"} {
		refuse := inOTLPForm(func(http.ResponseWriter, *http.Request) error {
			return fault.New(fault.NotFound, "hubd takes logs only; send %s elsewhere, or turn their exporter off", signal)
		})
		routes = append(routes,
			server.Route{Pattern: "POST /queues/{id}/v1/" + signal, Access: server.Publish, Handle: refuse},
			server.Route{Pattern: "POST /publish/{id}/v1/" + signal, Access: server.Publish, Handle: refuse})
	}
	return routes
}

// inOTLPForm answers a handler's error as OTLP specifies.
func inOTLPForm(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := handle(w, r); err != nil {
			writeError(w, r, err)
		}
		return nil
	}
}

func (s source) exportToQueue(w http.ResponseWriter, r *http.Request) error {
	write := s.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	route, err := write.Queue(r.PathValue("id"))
	if err != nil {
		return err
	}
	return s.export(w, r, s.Bodies, write, route)
}

func (s source) exportToEndpoint(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	write := s.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	route, err := write.Endpoint(id)
	if err != nil {
		return err
	}
	if !topology.IsSecretID(id) {
		return s.export(w, r, s.Bodies, write, route)
	}
	err = s.export(w, r, s.PublicBodies, write, route)
	if fault.Is(err, fault.Internal) { // It may name the daemon's files, and the caller is a stranger.
		s.Logger.Error("cannot store OTLP logs", "type", route.Topic().Type, "error", err)
		return fault.New(fault.Internal, "the records could not be stored; hubd's log says why")
	}
	return err
}

func (s source) export(
	w http.ResponseWriter, r *http.Request, budget *bodies.Budget, write *ingest.Write, route *ingest.Route,
) error {
	format, err := encodingOf(r)
	if err != nil {
		return err
	}
	body, err := budget.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()
	write.IDs = ingest.RequestIDs(r, body.Bytes)
	add := func(items []queue.Item) error { return write.Add(route, items) }
	if err := s.convert(r.Context(), format, body.Bytes, add); err != nil {
		return err
	}
	if err := write.Commit(); err != nil {
		return err
	}
	writeSuccess(w, format)
	return nil
}

// convert gives add the events of a request, some at a time.
func (s source) convert(ctx context.Context, format *encoding, body []byte, add func([]queue.Item) error) error {
	body, elements, err := format.measure(body)
	if err != nil {
		return err
	}
	if elements > maxElements {
		return fault.New(fault.TooLarge,
			"the request has more than %d records, attributes and array elements; send smaller batches", maxElements)
	}
	if err := s.decoding.Acquire(ctx, int64(elements)); err != nil {
		return fault.New(fault.Unavailable, "the request was cancelled while it waited for memory")
	}
	defer s.decoding.Release(int64(elements))
	logs, err := format.unmarshaler.UnmarshalLogs(body)
	if err != nil {
		return explain(err)
	}
	return writeEvents(logs, add)
}
