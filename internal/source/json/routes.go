package jsonsource

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/bulkhub/bulkhub/internal/event/split"
	"github.com/bulkhub/bulkhub/internal/feature"
	"github.com/bulkhub/bulkhub/internal/ingest"
	"github.com/bulkhub/bulkhub/internal/server"
)

type source struct{ *feature.Daemon }

// Routes returns POST /queues/{id}, with or without a final slash, and the _batch route that package client calls.
func Routes(d *feature.Daemon) feature.Routes {
	s := source{d}
	return feature.Routes{
		{Pattern: "POST /queues/{id}", Access: server.Publish, Handle: s.publish},
		{Pattern: "POST /queues/{id}/{$}", Access: server.Publish, Handle: s.publish},
		{Pattern: "POST /queues/{id}/_batch", Access: server.Publish, Handle: s.publishBatch},
	}
}

// SplitParam returns the value of ?split=.
func SplitParam(r *http.Request) string {
	if raw := r.URL.RawQuery; !strings.Contains(raw, "split") && !strings.Contains(raw, "%") { // Parsing is slow.
		return ""
	}
	return r.URL.Query().Get("split")
}

var jsonType = []string{"application/json"}

func (s source) publish(w http.ResponseWriter, r *http.Request) error {
	write := s.Writer.Begin(server.CallerOf(w))
	defer write.Close()
	route, err := write.Queue(r.PathValue("id"))
	if err != nil {
		return err
	}
	mode, err := modeFor(route, SplitParam(r))
	if err != nil {
		return err
	}
	body, err := s.Bodies.Read(w, r)
	if err != nil {
		return err
	}
	defer body.Release()

	err = refuseMisdirected(r.PathValue("id"), route.Input().Format, r.Header.Get("Content-Type"), body.Bytes)
	if err != nil {
		return err
	}
	write.IDs = ingest.RequestIDs(r, body.Bytes)
	accepted, err := Add(write, route, mode, body.Bytes)
	if err != nil {
		return err
	}
	body.Copied()
	if err := write.Commit(); err != nil {
		return err
	}
	w.Header()["Content-Type"] = jsonType
	w.WriteHeader(http.StatusAccepted)
	answer := strconv.AppendInt(append(make([]byte, 0, 32), `{"accepted":`...), int64(accepted), 10)
	_, _ = w.Write(append(answer, "}\n"...)) // The events are stored whether or not the publisher hears it.
	return nil
}

func modeFor(route *ingest.Route, splitParam string) (split.Mode, error) {
	return route.Input().SplitMode(splitParam)
}
